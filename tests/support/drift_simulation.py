"""Runs many watches for drift side by side, which takes a fraction of the time that `DriftWatch.see` would."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sar_guard.telemetry.drift import ALARM_AT, DriftWatch, spread_of
from sar_guard.telemetry.gambler import LEARNS_AT, Gambler, stake_at

_SIDE_BY_SIDE = 50  # More would not fit the processor's cache.


class Traffic(NamedTuple):
    """A kind that is not known is empty, and such a length is NaN."""

    confidences: np.ndarray
    kinds: np.ndarray
    lengths: np.ndarray

    def rows(self, rows: np.ndarray) -> "Traffic":
        return Traffic(*(column[rows] for column in self))

    def draw(self, count: int, chance: np.random.Generator) -> "Traffic":
        return self.rows(chance.integers(len(self.confidences), size=count))

    def then(self, other: "Traffic") -> "Traffic":
        return Traffic(*map(np.concatenate, zip(self, other, strict=True)))

    def watch(self) -> DriftWatch:
        return DriftWatch(spread_of(self.confidences, self.kinds.tolist(), self.lengths.tolist()))

    def first_alarm(self, watch: DriftWatch) -> float:
        calls = enumerate(zip(*(column.tolist() for column in self), strict=True), 1)
        alarms = (at for at, (*call, length) in calls if watch.see(*call, None if np.isnan(length) else length))
        return next(alarms, np.inf)


def first_alarms(draws: Iterator[tuple[DriftWatch, Traffic]]) -> np.ndarray:
    """What `first_alarm` would give for each new watch and its calls. All have equally many calls."""
    found = []
    while batch := [draw for _, draw in zip(range(_SIDE_BY_SIDE), draws, strict=False)]:
        wealth = np.zeros((len(batch), len(batch[0][1].confidences)))
        tables: dict[object, list] = {}
        for at, draw in enumerate(batch):
            for name, *turns in _turns(*draw):
                tables.setdefault(name, []).append((at, *turns))
        for table in tables.values():
            places, gamblers, plays, bins = zip(*table, strict=True)
            for at, does_play, by_turn in zip(places, plays, _wealth_by_turn(gamblers, bins), strict=True):
                wealth[at] += by_turn[np.cumsum(does_play)]
        is_alarmed = wealth >= ALARM_AT
        found += np.where(is_alarmed.any(axis=1), is_alarmed.argmax(axis=1) + 1, np.inf).tolist()
    return np.array(found)


def _turns(watch: DriftWatch, calls: Traffic) -> Iterator[tuple[object, Gambler, np.ndarray, np.ndarray]]:
    """For each gambler, the calls at which it plays, and their bins."""
    for (kind, measure), (cuts, gambler) in watch.ranges.items():
        values = calls.confidences if measure == "confidence" else calls.lengths
        plays = ~np.isnan(values) & (kind is None or calls.kinds == kind)
        yield (kind, measure), gambler, plays, np.searchsorted(cuts, values[plays], side="right")
    if watch.mix:
        plays = calls.kinds != ""
        is_kind = [calls.kinds[plays] == kind for kind in watch.kinds]
        yield "mix", watch.mix, plays, np.select(is_kind, list(watch.kinds.values()), len(watch.kinds))


def _wealth_by_turn(gamblers: Sequence[Gambler], bins: Sequence[np.ndarray]) -> np.ndarray:
    """Before the first turn, and after each."""
    most_bins, most_bets = np.max([each.pays.shape for each in gamblers], axis=0)
    turns = max(map(len, bins))
    rows = np.array([np.pad(own, (0, turns - len(own))) + at * most_bins for at, own in enumerate(bins)]).T.copy()
    weights = np.array([np.pad(each.weights, (0, most_bets - len(each.weights))) for each in gamblers], np.float32)
    pays = np.zeros((len(gamblers), most_bins, most_bets), np.float32)
    bets, wealth = np.zeros_like(weights), np.zeros((turns + 1, len(gamblers)))
    with np.errstate(over="ignore", invalid="ignore"):  # Only after an alarm, or past a gambler's last turn.
        for turn in range(turns):
            if turn in (0, *LEARNS_AT):
                for table, gambler, own in zip(pays, gamblers, bins, strict=True):
                    if 0 < turn <= len(own):
                        gambler.learn(np.bincount(own[:turn], minlength=len(gambler.pays)))
                    table[: len(gambler.pays), : len(gambler.weights)] = gambler.pays
            bets += stake_at(turn)
            bets *= pays.reshape(-1, most_bets).take(rows[turn], axis=0)
            wealth[turn + 1] = np.einsum("ij,ij->i", bets, weights)
    return wealth.T
