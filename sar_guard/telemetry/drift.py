"""Watches whether confidences still fall as the profile's did, by a test that may be looked at after every call.

For each of some ranges of confidence, a gambler bets that it comes up more often than the profile allows. A small
stake is added at every call, so a late change is caught too, and all stakes together are 1. While nothing has changed
the bets are at best fair, so the chance that the wealth ever reaches 1 / a is at most a (Ville's inequality).
"""

import math
import threading
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
from scipy.stats import beta

from sar_guard.core.evidence import Floats
from sar_guard.policy.spread import Spread
from sar_guard.policy.thresholds import thresholds_at

_CUTS_AT = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
_NEAR = 0.02
# A false alarm needs a labelled set that was far from typical, or a lucky gambler.
_UNTYPICAL_SET = 0.035
_LUCKY_GAMBLER = 0.015
_ODDS_RATIOS = (1.7, 3.0)
_EARLY_CALLS = 1000  # The stakes fall off after so many.
_MOST_WEALTH = 1e3 / _LUCKY_GAMBLER  # So that an alarm ends soon after the change does.


def spread_of(confidences: Floats, kinds: Sequence[str | None] | None = None) -> Spread:
    cuts = [cut for cut in np.unique(thresholds_at(confidences, _CUTS_AT)).tolist() if cut > 0]
    if not cuts:  # Nearly all are the lowest, so what matters is whether they stay there.
        cuts = [cut for side in (-1, 1) if 0 < (cut := round(float(confidences.min()) + side * _NEAR, 4)) < 1]
    counts = np.bincount(np.searchsorted(cuts, confidences, side="right"), minlength=len(cuts) + 1)
    return Spread(cuts=cuts, counts=counts.tolist())


class DriftWatch:
    def __init__(self, spread: Spread) -> None:
        self._cuts, counts = spread.cuts, np.array(spread.counts)
        bins = np.arange(len(counts))
        ranges = [bins < cut for cut in bins[1:]]
        ranges += [(bins >= cut) & (bins < len(bins) - cut) for cut in range(1, (len(bins) + 1) // 2)]
        events = np.array([*ranges, *np.logical_not(ranges)], dtype=bool).reshape(-1, len(bins))
        seen = events @ counts
        allowed = beta.isf(_UNTYPICAL_SET / max(1, len(events)), seen + 1, np.maximum(counts.sum() - seen, 1e-9))
        # By bin, what each bet pays: a likelihood ratio of a larger share against the largest that is allowed.
        self._pays = np.hstack([np.where(events.T, odds, 1) / (1 + allowed * (odds - 1)) for odds in _ODDS_RATIOS])
        self._wealth = np.zeros(self._pays.shape[1])
        self._calls = 0
        self._lock = threading.Lock()
        self.is_drifting = False

    def see(self, confidence: float, kind: str | None = None) -> bool:
        """True for the call that raises the alarm."""
        with self._lock:
            at, wealth = _EARLY_CALLS + self._calls, self._wealth
            self._calls += 1
            wealth += math.log(_EARLY_CALLS) * (1 / math.log(at) - 1 / math.log(at + 1)) / max(1, len(wealth))
            wealth *= self._pays[bisect_right(self._cuts, confidence)]
            if (total := float(wealth.sum())) > _MOST_WEALTH:
                wealth *= _MOST_WEALTH / total
            was_drifting = self.is_drifting
            self.is_drifting = total >= (0.01 if was_drifting else 1 / _LUCKY_GAMBLER)
            return self.is_drifting and not was_drifting
