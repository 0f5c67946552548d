"""Watches whether replies still fall as the profile's did, by a test that may be looked at after every call.

One gambler bets on the ranges of all confidences, one on the kinds of reply, and for each kind one on its confidences
and one on its lengths. All their stakes together are 1. While nothing has changed the bets are at best fair, so the
chance that their wealth ever reaches 1 / a is at most a (Ville's inequality).
"""

import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np

from sar_guard.core.evidence import Floats
from sar_guard.policy.spread import Histogram, KindSpread, Spread
from sar_guard.policy.thresholds import thresholds_at
from sar_guard.telemetry.gambler import UNTYPICAL_CALLS, UNTYPICAL_PROFILE, Gambler

# A false alarm needs a sample that was far from typical, or lucky gamblers.
_FALSE_ALARMS = 0.049
ALARM_AT = 1 / (_FALSE_ALARMS - UNTYPICAL_PROFILE - UNTYPICAL_CALLS)
_ALL_CLEAR_AT = 0.05
_NAMED_AT = 10

_FEW_CUTS = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
_MANY_CUTS = np.array([0.05, *np.arange(1, 10) / 10, 0.95])
_VALUES_FOR_CUTS, _VALUES_FOR_MANY_CUTS = 30, 300
_NEAR = 0.02
_MOST_KINDS = 100
# How the stakes are shared, among those that the profile has.
_OF_ALL, _OF_THE_MIX, _OF_CONFIDENCES, _OF_LENGTHS = 0.45, 0.15, 0.3, 0.1

Measure = Literal["confidence", "length"]


class Change(NamedTuple):
    kind: str | None
    """None for all replies together."""
    what: Literal[Measure, "commoner", "rarer"]


class Watched(NamedTuple):
    cuts: list[float]
    gambler: Gambler


def spread_of(
    confidences: Floats, kinds: Sequence[str | None] | None = None, lengths: Sequence[float | None] | None = None
) -> Spread:
    """`kinds` and `lengths` have a value or None for each confidence. A length counts only beside a kind."""
    if any(given is not None and len(given) != len(confidences) for given in (kinds, lengths)):
        raise ValueError("there must be one kind and one length for each confidence")
    names = np.array([None] * len(confidences) if kinds is None else kinds, dtype=object)
    sizes = np.array([None] * len(confidences) if lengths is None else lengths, dtype=float)
    commonest = Counter(filter(None, names)).most_common(_MOST_KINDS)
    by_kind = {name: _of_a_kind(confidences[names == name], sizes[names == name]) for name, _ in sorted(commonest)}
    return Spread(**_of_confidences(confidences), kinds=by_kind)


def _of_a_kind(confidences: Floats, lengths: Floats) -> KindSpread:
    if len(confidences) < _VALUES_FOR_CUTS:
        return KindSpread(cuts=[], counts=[len(confidences)])
    if len(lengths := lengths[~np.isnan(lengths)]) < _VALUES_FOR_CUTS:
        return KindSpread(**_of_confidences(confidences))
    of_lengths = _binned(lengths, _FEW_CUTS, [float(lengths.min()) / 2, float(lengths.min()) * 2 + 1])
    return KindSpread(**_of_confidences(confidences), lengths=Histogram(**of_lengths))


def _of_confidences(confidences: Floats) -> dict[str, Any]:
    near = [cut for side in (-1, 1) if 0 < (cut := round(float(confidences.min()) + side * _NEAR, 4)) < 1]
    return _binned(confidences, _MANY_CUTS if len(confidences) >= _VALUES_FOR_MANY_CUTS else _FEW_CUTS, near)


def _binned(values: Floats, shares: Floats, near_the_lowest: list[float]) -> dict[str, Any]:
    """Where nearly all are the lowest, what matters is whether they stay there."""
    cuts = [cut for cut in np.unique(thresholds_at(values, shares)).tolist() if cut > 0] or near_the_lowest
    counts = np.bincount(np.searchsorted(cuts, values, side="right"), minlength=len(cuts) + 1)
    return {"cuts": cuts, "counts": counts.tolist()}


class DriftWatch:
    def __init__(self, spread: Spread) -> None:
        of_confidences = {name: own for name, own in spread.kinds.items() if own.cuts}
        of_lengths = {name: own.lengths for name, own in spread.kinds.items() if own.lengths and own.lengths.cuts}
        whole = _OF_ALL + _OF_THE_MIX * bool(spread.kinds)
        whole += _OF_CONFIDENCES * bool(of_confidences) + _OF_LENGTHS * bool(of_lengths)
        self.ranges: dict[tuple[str | None, Measure], Watched] = {
            (None, "confidence"): _on_ranges(spread, _OF_ALL / whole)
        }
        for name, own in of_confidences.items():
            self.ranges[name, "confidence"] = _on_ranges(own, _OF_CONFIDENCES / whole / len(of_confidences))
        for name, lengths in of_lengths.items():
            self.ranges[name, "length"] = _on_ranges(lengths, _OF_LENGTHS / whole / len(of_lengths))
        self.kinds = {name: index for index, name in enumerate(spread.kinds)}
        """The bins of the mix. One more holds the kinds that the profile never saw."""
        self.mix = _on_the_mix(spread, _OF_THE_MIX / whole) if spread.kinds else None
        self._gamblers = [each.gambler for each in self.ranges.values()] + ([self.mix] if self.mix else [])
        self._new_kinds: Counter[str] = Counter()
        self._may_learn = True
        self._lock = threading.Lock()
        self.is_drifting = False

    def see(self, confidence: float, kind: str | None = None, length: float | None = None) -> bool:
        """True for the call that raises the alarm."""
        with self._lock:
            self._play(None, "confidence", confidence)
            if kind and self.mix:
                self.mix.play(self.kinds.get(kind, len(self.kinds)), may_learn=self._may_learn)
                if kind in self.kinds:
                    self._play(kind, "confidence", confidence)
                    if length is not None:
                        self._play(kind, "length", length)
                elif kind in self._new_kinds or len(self._new_kinds) < _MOST_KINDS:
                    self._new_kinds[kind] += 1
            wealth, was_drifting = sum([each.wealth for each in self._gamblers]), self.is_drifting
            self.is_drifting = wealth >= (_ALL_CLEAR_AT if was_drifting else ALARM_AT)
            # Calls that have drifted are no sample of the profile's traffic.
            self._may_learn = self._may_learn and not self.is_drifting
            return self.is_drifting and not was_drifting

    @property
    def changes(self) -> list[Change]:
        """What the alarm rests on, as far as that is clear. Nothing while there is none."""
        with self._lock:
            if not self.is_drifting:
                return []
            found = [Change(*key) for key, each in self.ranges.items() if each.gambler.wealth >= _NAMED_AT]
            if self.mix:
                (*commoner, new), (*rarer, _) = self.mix.wealth_by_event().reshape(2, -1) >= _NAMED_AT
                found += [Change(name, "commoner") for name, at in self.kinds.items() if commoner[at]]
                found += [Change(name, "rarer") for name, at in self.kinds.items() if rarer[at]]
                least = max(self._new_kinds.values(), default=0) / 4  # Not a stray one.
                found += [Change(name, "commoner") for name, count in self._new_kinds.items() if new and count >= least]
            return found

    @property
    def drifting_kinds(self) -> list[str]:
        return sorted({change.kind for change in self.changes if change.kind})

    def _play(self, kind: str | None, measure: Measure, value: float) -> None:
        if watched := self.ranges.get((kind, measure)):
            watched.gambler.play(bisect_right(watched.cuts, value), may_learn=self._may_learn)


def _on_ranges(histogram: Histogram, share: float) -> Watched:
    """On each range between two cuts and on all outside it; and with as much, on each side of each cut."""
    step = max(1, -(-len(histogram.cuts) // len(_MANY_CUTS)))  # The bets grow with the square of the cuts.
    cuts = histogram.cuts[step - 1 :: step]
    counts = np.add.reduceat(histogram.counts, np.arange(len(cuts) + 1) * step)
    bins = np.arange(len(counts))
    sides = [bins < cut for cut in bins[1:]]
    between = [(low <= bins) & (bins < high) for low, high in combinations(bins[1:], 2)]
    ranges = np.array([*sides, *between], dtype=bool).reshape(-1, len(bins))
    shares = np.array([1 / len(group) for group in (sides, between) for _ in group] * 2)
    events = np.vstack([ranges, ~ranges])
    return Watched(cuts, Gambler(events, share * shares / (shares.sum() or 1), counts, np.diff(events).sum(axis=1)))


def _on_the_mix(spread: Spread, share: float) -> Gambler:
    counts = np.array([*(sum(own.counts) for own in spread.kinds.values()), 0])
    each = np.eye(len(counts), dtype=bool)
    events = np.vstack([each, ~each])
    return Gambler(events, np.full(len(events), share / len(events)), counts, np.ones(len(events)))
