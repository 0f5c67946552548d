"""Bets that some set of bins comes up more often than a sample of them allows.

A small stake is added at every turn, so a late change is caught too, and all stakes together are the gambler's share.
While no set is commoner than is allowed, the bets are at best fair.
"""

import math

import numpy as np
from numpy.typing import NDArray

from sar_guard.core.evidence import Floats
from sar_guard.telemetry.beta import upper_quantile

# The chances that what is allowed is too little, over all gamblers.
UNTYPICAL_PROFILE = 0.025
UNTYPICAL_CALLS = 0.005
LEARNS_AT = tuple(500 * 2**doublings for doublings in range(8))

_ODDS_RATIOS = (1.5, 2.3, 5.0)
_TOLERANCE = 0.01  # A profile of thousands could else tell changes that matter to nobody.
_EARLY_TURNS = 1000  # The stakes fall off after so many.
_SCALE = math.log(_EARLY_TURNS)
_MOST_WEALTH = 5e4  # So that an alarm ends soon after the change does.


def stake_at(turn: int) -> float:
    """Those of all turns, from 0 on, add up to 1."""
    return _SCALE * (1 / math.log(_EARLY_TURNS + turn) - 1 / math.log(_EARLY_TURNS + turn + 1))


class Gambler:
    def __init__(self, events: NDArray[np.bool_], shares: Floats, counts: Floats, borders: Floats) -> None:
        """Each row of `events` is a set of bins, with a share of all stakes and of all chances to err.

        `counts` are the sample's, by bin. Each of a set's `borders` lies in a gap between its values.
        """
        self._events, self._shares = events, shares
        seen, total = events @ counts, counts.sum()
        self._least = np.minimum(seen / max(1, total) + _TOLERANCE, 1)
        self._allowed = np.ones(len(events))
        self._allow(seen + borders, total + 1, UNTYPICAL_PROFILE)
        self.weights = np.tile(shares, len(_ODDS_RATIOS)) / len(_ODDS_RATIOS)
        self.wealth = 0.0
        self._bets = np.zeros(len(self.weights))
        self._counts, self._turns = [0] * len(counts), 0

    def play(self, bin_: int, *, may_learn: bool) -> None:
        bets = self._bets
        bets += stake_at(self._turns)
        bets *= self.pays[bin_]
        self.wealth = float(bets.dot(self.weights))
        if self.wealth > _MOST_WEALTH:
            bets *= _MOST_WEALTH / self.wealth
        self._turns += 1
        self._counts[bin_] += 1
        if may_learn and self._turns in LEARNS_AT:
            self.learn(np.array(self._counts))

    def learn(self, counts: Floats) -> None:
        """If nothing has changed, the calls so far are a sample of the same traffic, and soon the larger one."""
        self._allow(self._events @ counts + 1, counts.sum() + 1, UNTYPICAL_CALLS / len(LEARNS_AT))

    def wealth_by_event(self) -> Floats:
        by_event: Floats = (self._bets * self.weights).reshape(len(_ODDS_RATIOS), -1).sum(axis=0)
        return by_event

    def _allow(self, gaps: Floats, of: float, chance: float) -> None:
        """n values cut their distribution into n + 1 gaps, and the mass of some of those follows a beta law."""
        most = np.where(gaps < of, upper_quantile(gaps, np.maximum(of - gaps, 1), chance * self._shares), 1)
        self._allowed = allowed = np.clip(most, self._least, self._allowed)
        # By bin, what each bet pays: a likelihood ratio of a larger share against the largest that is allowed.
        self.pays = np.hstack([np.where(self._events.T, odds, 1) / (1 + allowed * (odds - 1)) for odds in _ODDS_RATIOS])
