"""From what the user wants, and labelled answers, to an estimator and its thresholds.

Where several estimators compete, each gets an equal part of the allowed risk, so choosing voids no promise.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import NamedTuple

import numpy as np

from sar_guard.offline.calibration import learn_then_test, p_correct_curve
from sar_guard.offline.calibration.learn_then_test import certified
from sar_guard.offline.calibration.outcomes import Outcomes
from sar_guard.policy.thresholds import thresholds_at

COSTS = ("wrong", "abstain", "reroute", "reroute_fixes")

_MOST_TIMES_THE_LABELS = 100
_FINE_SHARES = np.arange(1, 401) / 400


class CannotCertifyError(Exception):
    """The labels do not show that any threshold keeps the promise.

    Attributes:
        best_max_error: The lowest bound on the error that these labels certify, if any does.
        more_labels: About how many more would do, if the shares seen so far held. None if none would.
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

    def __post_init__(self) -> None:
        shares = {name: value for name, value in vars(self).items() if name != "costs" and value is not None}
        if len(shares.keys() - {"confidence_level"}) + bool(self.costs) != 1:
            raise ValueError("give exactly one goal: a max error, a coverage, a reroute budget, or costs")
        for name, value in (shares | {"confidence_level": self.confidence_level}).items():
            if not _is_number(value) or not 0 < value < 1:
                raise ValueError(f"{name} must be a share between 0 and 1, such as 0.1 for 10%, not {value!r}")
        if self.costs:
            if set(self.costs) - set(COSTS) or not {"wrong", "abstain"} <= set(self.costs):
                raise ValueError("costs needs wrong and abstain, and may have reroute with reroute_fixes")
            if not all(_is_number(cost) and cost >= 0 for cost in self.costs.values()) or not self.costs["wrong"]:
                raise ValueError("each cost must be a number of 0 or more, and that of a wrong answer above 0")
            if self.costs.get("reroute_fixes", 0) > ("reroute" in self.costs):
                raise ValueError("reroute_fixes is a share from 0 to 1, and needs the cost of a reroute")

    @property
    def stated(self) -> dict[str, float]:
        if self.costs:
            return {name if name == "reroute_fixes" else f"cost_{name}": cost for name, cost in self.costs.items()}
        return {name: value for name, value in vars(self).items() if _is_number(value)}

    def choose(self, candidates: Sequence[Outcomes]) -> Choice:
        risk, sure = (1 - self.confidence_level) / len(candidates), f"With {_percent(self.confidence_level)} confidence"
        if self.max_error is not None:
            promise = f"{sure}, at most {_percent(self.max_error)} of the answers that pass are wrong"
            return _within_error(candidates, self.max_error, risk, promise)
        if self.coverage is not None:
            promise = f"{sure}, at least {_percent(self.coverage)} of the answers pass"
            return _with_coverage(candidates, self.coverage, risk, promise)
        if self.reroute_budget is not None:
            promise = f"{sure}, at most {_percent(self.reroute_budget)} of the answers are rerouted"
            return _with_coverage(candidates, 1 - self.reroute_budget, risk, promise)
        return min((_cheapest(outcomes, self.costs) for outcomes in candidates), key=lambda found: found[0])[1]


def _within_error(candidates: Sequence[Outcomes], max_error: float, risk: float, promise: str) -> Choice:
    found = [(each, outcomes) for outcomes in candidates for each in certified(outcomes, max_error, risk)]
    if not found:
        raise _refusal(candidates, max_error, risk)
    best, outcomes = max(found, key=lambda pair: (pair[0].served, -pair[0].wrong))
    return Choice(outcomes, best.threshold, promise)


def _refusal(candidates: Sequence[Outcomes], max_error: float, risk: float) -> CannotCertifyError:
    def most_served(bound: float, times: float = 1) -> int:
        return max((each.served for one in candidates for each in certified(one, bound, risk, times)), default=0)

    labels = len(candidates[0].correct)
    bounds = (step / 100 for step in range(math.floor(max_error * 100) + 1, 100))
    best = next(filter(most_served, bounds), None)
    growths = np.geomspace(1.1, _MOST_TIMES_THE_LABELS, 50)
    more = next((_about(labels * (times - 1)) for times in growths if most_served(max_error, times)), None)
    said = f"cannot certify an error of at most {_percent(max_error)} from {labels:,} labels. "
    said += (
        f"They certify at most {_percent(best)}, serving {most_served(best) / labels:.0%} of the answers. "
        if best
        else ""
    )
    if more:
        said += f"About {more:,} more labels would do, if the surest answers stay as right as these."
    elif all(
        not outcomes.correct[np.argsort(-outcomes.confidences)[: max(20, labels // 100)]].all()
        for outcomes in candidates
    ):
        said += "More labels are unlikely to help: even the surest answers are wrong too often."
    else:
        said += f"It would take over {_MOST_TIMES_THE_LABELS} times as many labels."
    return CannotCertifyError(said, best, more)


def _with_coverage(candidates: Sequence[Outcomes], coverage: float, risk: float, promise: str) -> Choice:
    """One fixed sequence, from the lowest threshold up."""
    found, labels = [], len(candidates[0].correct)
    for outcomes in candidates:
        thresholds = np.unique([0.0, *thresholds_at(outcomes.confidences, _FINE_SHARES)])
        served, wrong = outcomes.served_and_wrong(thresholds)
        if passed := int(np.cumprod(learn_then_test.serves_at_least(served, labels, coverage, risk)).sum()):
            found.append((wrong[passed - 1] / served[passed - 1], Choice(outcomes, thresholds[passed - 1], promise)))
    if found:
        return min(found, key=lambda each: each[0])[1]
    scored = max(float(np.mean(outcomes.confidences >= 0)) for outcomes in candidates)
    sizes = np.unique(np.geomspace(labels, max(labels, 100) * _MOST_TIMES_THE_LABELS, 200).astype(int))
    enough = (size for size in sizes if learn_then_test.serves_at_least(np.floor(size * scored), size, coverage, risk))
    more = next((_about(size - labels) for size in enough), None)
    cure = f"About {more:,} more labels would do." if more else f"Only {scored:.0%} of the answers could be scored."
    said = f"cannot certify that {_percent(coverage)} of the answers pass from {labels:,} labels. {cure}"
    raise CannotCertifyError(said, more_labels=more)


def _cheapest(outcomes: Outcomes, costs: Mapping[str, float]) -> tuple[float, Choice]:
    """Each answer gets the action with the least expected cost, by its fitted probability of being wrong."""
    scored = outcomes.confidences >= 0
    confidences = np.unique(outcomes.confidences[scored])
    curve = p_correct_curve.fit(outcomes.confidences[scored], outcomes.correct[scored]).curve

    def expected(wrong: np.ndarray) -> np.ndarray:
        rerouted = costs.get("reroute", np.inf) + wrong * (1 - costs.get("reroute_fixes", 1)) * costs["wrong"]
        return np.array([wrong * costs["wrong"], rerouted, np.full(len(wrong), costs["abstain"])])

    best = expected(1 - curve(confidences)).argmin(axis=0)  # 0 passes, 1 reroutes and 2 abstains.

    if confidences[-1] == 1 and best[-1]:
        raise CannotCertifyError(
            "cannot set bands: at these costs no answer should pass, but one of confidence 1 always does."
        )

    def above(acts: np.ndarray) -> float:
        share = np.mean(confidences > confidences[acts].max()) if acts.any() else 1.0
        return float(thresholds_at(confidences, np.array([share]))[0]) if share else 1.0

    threshold, lower = above(best > 0), above(best == 2)
    as_run = outcomes.as_run([threshold, lower] if lower else [threshold])
    actions = (as_run < threshold).astype(int) + (as_run < lower)
    if "reroute" not in costs:
        actions[actions == 1] = 2
    cost = float(expected((~outcomes.correct).astype(float))[actions, np.arange(len(actions))].mean())
    promise = f"These bands have the least expected cost, about {cost:.3g} an answer. That is an estimate, not a bound"
    return cost, Choice(outcomes, threshold, promise, lower if lower and "reroute" in costs else None)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def _about(count: float) -> int:
    step = 10 ** max(0, math.floor(math.log10(max(count, 1))) - 1)
    return int(max(1, math.ceil(count / step) * step))
