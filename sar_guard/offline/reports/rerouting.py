"""Makes a cascade of the labelled calls on which shadow mode asked both models."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sar_guard.core.evidence import SECOND_OPINION, Floats
from sar_guard.core.records import Usage
from sar_guard.offline.reports.cascade import Cascade, Comparison
from sar_guard.offline.reports.labelled_log import LABELLERS, BothAnswers, LabelledCall, LabelledLog, Labeller
from sar_guard.offline.reports.prices import Price, PriceError
from sar_guard.policy.thresholds import thresholds_at

_FEWEST_CALLS = 30
_ENOUGH_OF_A_PERSON = 100
_SHARES_REROUTED = np.array([0.1, 0.25, 0.5])  # Fixed beforehand: the best of all thresholds would flatter.
_UNKNOWN = "(unknown)"


class Rerouting(NamedTuple):
    cascade: Cascade
    comparisons: list[Comparison]
    is_at_the_profile: bool
    labeller: Labeller
    is_priced: bool
    """Else the cost is the share of the calls that go to the large model."""
    notes: list[str]


class _Pair(NamedTuple):
    row: int
    both: BothAnswers
    small_is_right: bool
    large_is_right: bool


def rerouting_in(labelled: LabelledLog, prices: Mapping[str, Price]) -> Rerouting | str | None:
    """Or why there is no telling, if the log or the prices suggest that somebody wants to know."""
    if not labelled.targets_asked:
        why = "Whether rerouting pays cannot be told: on no call did shadow mode ask the reroute target too."
        return why if prices else None
    calls, profile = [call for call in labelled.calls if call.both], labelled.profile
    groups = labelled.log.groups["estimator"]
    is_of = {name: np.isin([call.row for call in calls], rows) for name, rows in groups.items()}
    estimator = profile.estimator if profile else max(is_of, key=lambda name: is_of[name].sum())
    if estimator not in is_of:
        return f"Whether rerouting pays cannot be told: no record is of {estimator}, the profile's estimator."
    on_its_scale = [call for call, is_own in zip(calls, is_of[estimator], strict=True) if is_own]
    by_labeller = {labeller: _pairs(on_its_scale, labeller) for labeller in LABELLERS}
    is_enough = len(by_labeller["person"]) >= min(_ENOUGH_OF_A_PERSON, len(by_labeller["judge"]))
    labeller: Labeller = "person" if is_enough else "judge"
    if len(pairs := by_labeller[labeller]) < _FEWEST_CALLS:
        return (
            f"Whether rerouting pays cannot be told yet: shadow mode asked both models on {labelled.targets_asked:,}"
            f" calls, and {len(pairs)} have labels for both answers, where {_FEWEST_CALLS} are needed."
            " Have a judge label them with `sar-guard label`, or fill in `correct` and `reroute_correct` in a sheet."
        )

    notes = list(_notes(pairs, len(calls) - len(on_its_scale)))
    if profile and profile.abstain_below:
        notes.append(f"The profile abstains below {profile.abstain_below:g}, but here those calls count as rerouted.")
    costs = _costs([pair.both for pair in pairs], prices, notes) if prices else None
    confidences = labelled.confidences()[[pair.row for pair in pairs]]
    cascade = Cascade(
        confidences,
        np.array([pair.small_is_right for pair in pairs]),
        np.array([pair.large_is_right for pair in pairs]),
        *(costs or (np.zeros(len(pairs)), np.zeros(len(pairs)), np.ones(len(pairs)))),
    )
    thresholds = [profile.threshold] if profile else _at_fixed_shares(confidences)
    comparisons = [cascade.at(threshold) for threshold in thresholds]
    return Rerouting(cascade, comparisons, profile is not None, labeller, costs is not None, notes)


def _pairs(calls: Sequence[LabelledCall], labeller: Labeller) -> list[_Pair]:
    answered, unanswered, labelled_drafts = [], [], 0
    for call in calls:
        small, large = call.said_by(labeller)
        if call.both is None or small is None:
            continue
        if call.both.target_gave_none:
            unanswered.append(_Pair(call.row, call.both, small, False))
            continue
        labelled_drafts += 1
        if large is not None:
            answered.append(_Pair(call.row, call.both, small, large))
    # No answer needs no label. So that these do not outweigh the rest, as large a share of them counts.
    count = math.ceil(len(unanswered) * len(answered) / labelled_drafts) if labelled_drafts else len(unanswered)
    return answered + [unanswered[index * len(unanswered) // count] for index in range(count)]


def _at_fixed_shares(confidences: Floats) -> list[float]:
    ranked = np.nan_to_num(confidences, nan=1, posinf=1)  # Neither is ever rerouted.
    return sorted(set(thresholds_at(ranked, 1 - _SHARES_REROUTED).tolist()))


def _notes(pairs: Sequence[_Pair], of_other_estimators: int) -> Iterator[str]:
    if unanswered := sum(pair.both.target_gave_none for pair in pairs):
        yield f"The large model gave no answer to {unanswered:,} of the calls, and counts as wrong there."
    if of_other_estimators:
        yield f"Another estimator scored {of_other_estimators:,} of the labelled calls, and those are left out."
    routes = Counter((pair.both.model, pair.both.reroute.model) for pair in pairs if not pair.both.target_gave_none)
    if len(routes) > 1:
        yield f"The calls are of {len(routes)} pairs of models, and the figures are those of their mix."


def _costs(
    calls: Sequence[BothAnswers], prices: Mapping[str, Price], notes: list[str]
) -> tuple[Floats, Floats, Floats] | None:
    """Of the draft, the guard and the target, for a million such calls."""

    def cost(model: str | None, usage: Usage | None) -> float:
        if usage is None or not (usage.input_tokens or usage.output_tokens):
            return math.nan
        if (name := model or _UNKNOWN) not in prices:
            raise PriceError(f"the model {name!r:.200} has no price; add --price '{name:.200}=X'")
        return prices[name].of_a_million(usage)

    def of_the_guard(call: BothAnswers) -> float:
        if not (call.samples or (call.usage and call.usage != Usage())):
            return 0
        whole, second = cost(call.model, call.usage), call.second_opinion
        return whole - cost(call.model, second.usage) + cost(second.model, second.usage) if second else whole

    def of_the_target(call: BothAnswers) -> float:
        found = cost(call.reroute.model, call.reroute.usage)
        return 0 if math.isnan(found) and call.target_gave_none else found

    columns = np.array(
        [(cost(each.model, each.answer_usage), of_the_guard(each), of_the_target(each)) for each in calls]
    )
    is_unknown = np.isnan(columns)
    for whose, column, lacks in zip(("small model", "guard", "large model"), columns.T, is_unknown.T, strict=True):
        if lacks.any() and not column[~lacks].any():
            notes.append(f"The prices could not be used, since the log does not have the tokens of the {whose}.")
            return None
    if lacking := int(is_unknown.any(axis=1).sum()):
        notes.append(f"In {lacking:,} of the calls a count of tokens is missing, and the others' mean stands in.")
    if any(SECOND_OPINION in call.evidence and not call.second_opinion for call in calls):
        notes.append("Without the log's texts, a second opinion's tokens have the small model's price: too little.")
    small, guard, large = np.where(is_unknown, np.nanmean(columns, axis=0), columns).T
    return small, guard, large
