"""The upper quantiles of beta laws. scipy has them too, but would be a third of a plain install."""

import math

import numpy as np

from sar_guard.core.evidence import Floats

_log_gamma = np.vectorize(math.lgamma, otypes=[float])
_LEAST_CHANCE = 1e-300
_MOST_STEPS = 50


def upper_quantile(a: Floats, b: Floats, chance: Floats) -> Floats:
    """The x that a beta law exceeds with that chance, which is under a tenth. `a` and `b` are whole, and at least 1.

    That is the chance of fewer than `a` successes in `a + b - 1` tries. Its logarithm is concave in the log-odds
    of x, so Newton's method finds x from any start above the mean.
    """
    ways = _log_gamma(a + b) - _log_gamma(a) - _log_gamma(b + 1)
    # Above the mean, the terms for fewer successes are lost in rounding within nine standard deviations.
    fewer = np.arange(30 + 9 * np.sqrt(a * b / (a + b)).max(initial=0))
    ratios = np.maximum(a[:, None] - 1 - fewer, 0) / (b[:, None] + 1 + fewer)
    wanted = np.log(np.maximum(chance, _LEAST_CHANCE))
    log_odds = np.log(a / b) + 3 * np.sqrt(1 / a + 1 / b)
    for _ in range(_MOST_STEPS):
        log_x, log_rest = -np.logaddexp(0, -log_odds), -np.logaddexp(0, log_odds)
        terms = 1 + np.cumprod(ratios * np.exp(-log_odds)[:, None], axis=1).sum(axis=1)
        step = (ways + (a - 1) * log_x + b * log_rest + np.log(terms) - wanted) * terms / (b * np.exp(log_x))
        log_odds += step
        if np.abs(step).max(initial=0) < 1e-6:  # The next step would be its square.
            break
    quantiles: Floats = np.exp(-np.logaddexp(0, -log_odds))
    return quantiles
