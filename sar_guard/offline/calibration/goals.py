"""From what the user wants, and labelled answers, to an estimator and its thresholds.

Where several estimators compete, each gets an equal part of the allowed risk, so choosing voids no promise.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from sar_guard.core.limits import check_count
from sar_guard.offline.calibration import learn_then_test
from sar_guard.offline.calibration.costs import cheapest
from sar_guard.offline.calibration.learn_then_test import certified
from sar_guard.offline.calibration.outcomes import Outcomes
from sar_guard.offline.calibration.tries import share_of_the_risk
from sar_guard.policy.thresholds import thresholds_at

COSTS = ("wrong", "abstain", "reroute", "reroute_fixes")

_SHARES = ("max_error", "max_served_error", "coverage", "reroute_budget")
_MOST_TIMES_THE_LABELS = 100
_FINE_SHARES = np.arange(1, 401) / 400


class CannotCertifyError(Exception):
    """Raised by `calibrate` if the labels do not show that any threshold keeps the promise.

    Attributes:
        best_max_error (float | None): The lowest bound on the error that these labels certify, if there is one.
        more_labels (int | None): About how many more labels the next try would need, if they turn out like those so
            far. It is None if no number would do.
    """

    def __init__(self, message: str, best_max_error: float | None = None, more_labels: int | None = None) -> None:
        super().__init__(message)
        self.best_max_error, self.more_labels = best_max_error, more_labels


class Choice(NamedTuple):
    outcomes: Outcomes
    threshold: float
    promise: str
    abstain_below: float | None = None


@dataclass(frozen=True)
class Goal:
    max_error: float | None = None
    coverage: float | None = None
    reroute_budget: float | None = None
    costs: Mapping[str, float] = field(default_factory=dict)
    confidence_level: float = 0.9
    max_served_error: float | None = None
    attempt: int = 1

    def __post_init__(self) -> None:
        if len(self._shares) + bool(self.costs) != 1:
            raise ValueError(
                "give exactly one goal: a max error, a max served error, a coverage, a reroute budget, or costs"
            )
        for name, value in (self._shares | {"confidence_level": self.confidence_level}).items():
            if not _is_number(value) or not 0 < value < 1:
                raise ValueError(f"{name} must be a share between 0 and 1, such as 0.1 for 10%, not {value!r}")
        check_count("attempt", self.attempt, 1, 1000)
        if self.costs:
            if set(self.costs) - set(COSTS) or not {"wrong", "abstain"} <= set(self.costs):
                raise ValueError("costs needs wrong and abstain, and may have reroute with reroute_fixes")
            if not all(_is_number(cost) and cost >= 0 for cost in self.costs.values()) or not self.costs["wrong"]:
                raise ValueError("each cost must be a number of 0 or more, and that of a wrong answer above 0")
            if self.costs.get("reroute_fixes", 0) > ("reroute" in self.costs):
                raise ValueError("reroute_fixes is a share from 0 to 1, and needs the cost of a reroute")

    @property
    def _shares(self) -> dict[str, float]:
        return {name: value for name in _SHARES if (value := getattr(self, name)) is not None}

    @property
    def stated(self) -> dict[str, float]:
        if self.costs:
            return {name if name == "reroute_fixes" else f"cost_{name}": cost for name, cost in self.costs.items()}
        return self._shares | {"confidence_level": self.confidence_level}

    @property
    def bound(self) -> float | None:
        """On the error."""
        return self.max_error or self.max_served_error

    @property
    def needs_labels(self) -> bool:
        return bool(self.bound or self.costs)

    @property
    def covers_reroutes(self) -> bool:
        return self.max_served_error is not None

    def risk(self, candidates: int = 1) -> float:
        """That one estimator may take at this try."""
        return (1 - self.confidence_level) / candidates * (share_of_the_risk(self.attempt) if self.bound else 1)

    def choose(self, candidates: Sequence[Outcomes], judge: str | None = None) -> Choice:
        """`judge` is the model whose labels these are, if they are no person's."""
        risk, sure = self.risk(len(candidates)), f"With {_percent(self.confidence_level)} confidence"
        if bound := self.bound:
            candidates = [replace(each, covers_reroutes=self.covers_reroutes) for each in candidates]
            answers = "all answers served, rerouted ones included," if self.covers_reroutes else "the answers that pass"
            wrong = f"are wrong in the view of the judge {judge}, which no person has checked" if judge else "are wrong"
            found = [(each, outcomes) for outcomes in candidates for each in certified(outcomes, bound, risk)]
            if not found:
                raise _refusal(candidates, bound, self, judge)
            best, outcomes = max(found, key=lambda pair: (pair[0].passed, -pair[0].error))
            return Choice(outcomes, best.threshold, f"{sure}, at most {_percent(bound)} of {answers} {wrong}")
        if self.coverage is not None:
            return _with_coverage(candidates, self.coverage, risk, sure, _enough_pass)
        if self.reroute_budget is not None:
            return _with_coverage(candidates, 1 - self.reroute_budget, risk, sure, _few_are_rerouted)
        return _at_the_least_cost(candidates, self.costs, judge)


def _refusal(candidates: Sequence[Outcomes], max_error: float, goal: Goal, judge: str | None) -> CannotCertifyError:
    def most_passed(bound: float, goal: Goal = goal, times: float = 1) -> float | None:
        found = (each for one in candidates for each in certified(one, bound, goal.risk(len(candidates)), times))
        return max((each.passed for each in found), default=None)

    labels = int(candidates[0].is_labelled.sum())
    bounds = (step / 100 for step in range(math.floor(max_error * 100) + 1, 100))
    best = next((bound for bound in bounds if most_passed(bound) is not None), None)
    growths, next_try = np.geomspace(1.1, _MOST_TIMES_THE_LABELS, 50), replace(goal, attempt=goal.attempt + 1)
    enough = (times for times in growths if most_passed(max_error, next_try, times) is not None)
    more = next((_about(labels * (times - 1)) for times in enough), None)
    whose = " by the judge, and none by a person" if judge else ""
    said = f"cannot certify an error of at most {_percent(max_error)} from {labels:,} labels{whose}. "
    if best:
        said += f"They certify at most {_percent(best)}, where {most_passed(best):.0%} of the answers pass. "
    if more:
        said += (
            f"About {more:,} more labels would do, if they are like these. Add them, and calibrate again as attempt"
            f" {next_try.attempt}."
        )
    elif goal.covers_reroutes:
        said += "More labels are unlikely to help: the reroute target is wrong too often."
    elif all(_has_errors_at_the_top(each) for each in candidates):
        said += "More labels are unlikely to help: even the surest answers are wrong too often."
    else:
        said += f"It would take over {_MOST_TIMES_THE_LABELS} times as many labels."
    return CannotCertifyError(said, best, more)


def _has_errors_at_the_top(outcomes: Outcomes) -> bool:
    ranked = outcomes.correct[np.argsort(-outcomes.confidences)]
    labelled = ranked[~np.isnan(ranked)]
    return not labelled[: max(20, len(labelled) // 100)].all()


def _enough_pass(coverage: float) -> str:
    return f"at least {_percent(coverage)} of the answers pass"


def _few_are_rerouted(coverage: float) -> str:
    return f"at most {_percent(1 - coverage)} of the answers are rerouted"


def _with_coverage(
    candidates: Sequence[Outcomes], coverage: float, risk: float, sure: str, claim: Callable[[float], str]
) -> Choice:
    """One fixed sequence, from the lowest threshold up. It reads no label."""
    found, answers, promise = [], len(candidates[0].correct), f"{sure}, {claim(coverage)}"
    for outcomes in candidates:
        thresholds = np.unique([0.0, *thresholds_at(outcomes.confidences, _FINE_SHARES)])
        served = np.array([outcomes.passes(threshold).sum() for threshold in thresholds])
        if passed := int(np.cumprod(learn_then_test.serves_at_least(served, answers, coverage, risk)).sum()):
            [labelled], [wrong] = outcomes.served_and_wrong(thresholds[passed - 1 : passed])
            found.append((wrong / max(1, labelled), Choice(outcomes, thresholds[passed - 1], promise)))
    if found:
        return min(found, key=lambda each: each[0])[1]
    can_pass = max(int(outcomes.passes(0).sum()) for outcomes in candidates)
    raise _coverage_refusal(can_pass, answers, coverage, risk, claim)


def best_coverage(passed: int, answers: int, risk: float) -> float | None:
    """In whole percent."""
    return next((step / 100 for step in range(99, 0, -1) if _shows(step / 100, passed, answers, risk)), None)


def _shows(coverage: float, passed: int, answers: int, risk: float) -> bool:
    return bool(learn_then_test.serves_at_least(np.array(passed), answers, coverage, risk))


def _coverage_refusal(
    can_pass: int, answers: int, coverage: float, risk: float, claim: Callable[[float], str]
) -> CannotCertifyError:
    said = f"cannot certify from {answers:,} answers that {claim(coverage)}."
    if can_pass < answers:
        said += (
            f" Only {can_pass:,} of them can pass any threshold. The others were cut off, could not be scored, or say"
            " that the model does not know."
        )
    if best := best_coverage(can_pass, answers, risk):
        said += f" The most that they certify is that {claim(best)}."
    sizes = np.geomspace(answers, max(answers, 100) * _MOST_TIMES_THE_LABELS, 200).astype(int)
    enough = (size for size in sizes if _shows(coverage, size * can_pass // answers, size, risk))
    if more := next((_about(size - answers) for size in enough), None):
        said += f" About {more:,} more answers would do for your goal."
    return CannotCertifyError(said, more_labels=more)


def _at_the_least_cost(candidates: Sequence[Outcomes], costs: Mapping[str, float], judge: str | None) -> Choice:
    found = [(bands, outcomes) for outcomes in candidates if (bands := cheapest(outcomes, costs))]
    if not found:
        raise CannotCertifyError(
            "cannot set bands: at these costs no answer should pass, but one of confidence 1 always does."
        )
    bands, outcomes = min(found, key=lambda pair: pair[0].cost)
    by = f", by the labels of the judge {judge}" if judge else ""
    promise = f"These bands have the least expected cost, about {bands.cost:.3g} an answer{by}."
    return Choice(
        outcomes, bands.threshold, f"{promise} That is an estimate, not a bound{bands.basis}", bands.abstain_below
    )


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def _about(count: float) -> int:
    step = 10 ** max(0, math.floor(math.log10(max(count, 1))) - 1)
    return int(max(1, math.ceil(count / step) * step))
