"""When a log drifted from a profile, and which kinds of reply did."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sar_guard.policy.profile import Profile
from sar_guard.policy.spread import Spread
from sar_guard.telemetry.drift import Change, DriftWatch
from sar_guard.telemetry.log_reader import NO_KIND, OUTCOMES, Log

_CALLS_A_LOOK = 20  # Asking what has changed takes longer than seeing a call.
_WORDS = {
    "confidence": "their confidence differed",
    "length": "their length differed",
    "commoner": "they were commoner",
    "rarer": "they were rarer",
}


class Drift(NamedTuple):
    is_alarming: bool
    said: str
    by_kind: Mapping[str, "Drift"] = {}


def drift_in(log: Log, order: Any, profile: Profile | None, when: Callable[[int], str]) -> Drift | None:
    """`order` has the rows in time. Without a profile, this is what the guard itself logged."""
    by_kind: dict[str, Drift] = {}
    if profile:
        is_watched = np.zeros(len(log), dtype=bool)
        is_watched[np.asarray(log.groups["estimator"].get(profile.estimator, []), dtype=int)] = True
        is_watched &= ~np.isnan(log.confidences) & (np.asarray(log.barred) == 0)
        if not len(rows := order[is_watched[order]]):
            return Drift(True, f"No record has a confidence of {profile.estimator}, the profile's estimator.")
        kinds = np.full(len(log), None)
        for name, own in log.groups["kind"].items():
            kinds[np.asarray(own)] = None if name == NO_KIND else name
        drifting, spans = _watch(log, rows, kinds[rows].tolist(), profile.spread)
        if profile.spread.kinds and (seen := set(kinds[rows]) - {None}):
            names = sorted(seen | profile.spread.kinds.keys())
            by_kind = {name: _of_a_kind(name, spans, profile.spread, int(rows[-1]), when) for name in names}
    else:
        logged = np.asarray(log.drifting)[order]
        rows, drifting = order[logged >= 0], logged[logged >= 0] > 0
    if not len(rows):
        return None
    if not drifting.any():
        return Drift(False, f"No drift from the profile was found in {len(rows):,} records.", by_kind)
    first, last = (when(int(row)) for row in rows[drifting][[0, -1]])
    state = "and it still does" if drifting[-1] else f"and last at {last}"
    drifted = ", ".join(name for name, each in by_kind.items() if each.is_alarming)
    named = f" The kinds that drifted: {drifted:.200}." if drifted else ""
    said = f"The traffic first differed from the profile's at {first}, {state}.{named} Label a new sample."
    return Drift(True, said, by_kind)


def _watch(log: Log, rows: Any, kinds: list[str | None], spread: Spread) -> tuple[Any, dict[Change, tuple[int, int]]]:
    """Whether the alarm is on at each row, and the first and the last row at which each change was seen."""
    watch, states = DriftWatch(spread), []
    spans: dict[Change, tuple[int, int]] = {}
    # A trimmed or marked reply is logged with its new length. Leaving out only those would skew the rest.
    is_edited = (np.asarray(log.outcomes)[rows] == OUTCOMES.index("other")).any()
    lengths = np.where(is_edited, np.nan, np.asarray(log.lengths)[rows]).data
    confidences = np.asarray(log.confidences)[rows].data
    for left, confidence, kind, length in zip(range(len(rows), 0, -1), confidences, kinds, lengths, strict=True):
        is_raised = watch.see(confidence, kind, None if math.isnan(length) else length)
        states.append(watch.is_drifting)
        if is_raised or (watch.is_drifting and left % _CALLS_A_LOOK == 1):
            row = int(rows[-left])
            spans |= {change: (spans.get(change, (row,))[0], row) for change in watch.changes}
    return np.array(states), spans


def _of_a_kind(
    name: str, spans: Mapping[Change, tuple[int, int]], spread: Spread, end: int, when: Callable[[int], str]
) -> Drift:
    found = [
        f"{_WORDS[change.what].capitalize()} from {when(first)} {'on' if last == end else f'to {when(last)}'}."
        for change, (first, last) in spans.items()
        if change.kind == name
    ]
    if name not in spread.kinds:
        note = ["The profile has none of this kind."]
    else:
        note = [] if spread.kinds[name].cuts else ["With so few in the profile, only their share is watched."]
    return Drift(bool(found), " ".join([*(found or ["None found."]), *note]))
