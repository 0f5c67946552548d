"""Learn-then-Test (Angelopoulos et al. 2021): which thresholds keep a bound, by exact binomial tests."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom, nbinom

from sar_guard.core.evidence import Floats
from sar_guard.offline.calibration.outcomes import Outcomes
from sar_guard.policy.thresholds import thresholds_at

Counts = NDArray[Any]

_TESTS = 45
# The main sequence of tests has most of the allowed risk, as an even split serves less in the mean. Others start at
# these shares of the answers: for a model that is right on a sliver only, or whose surest answers are not its best.
_OTHER_STARTS = (0.01, 0.4, 1.0)
_RISK_OF_EACH_OTHER = 0.005
_RISK_OF_MAIN = 1 - len(_OTHER_STARTS) * _RISK_OF_EACH_OTHER


class Certified(NamedTuple):
    threshold: float
    served: int
    wrong: int


def certified(outcomes: Outcomes, max_error: float, risk: float, times: float = 1) -> list[Certified]:
    """The thresholds that keep the bound. All hold together, but for `risk`. `times` pretends to more labels.

    This is the fallback procedure (Wiens 2003). A test that passes hands its level on to the next, so sequences
    that meet add their levels up, and one that fails costs only what it had gathered.
    """
    main = _sharpest_shares(round(len(outcomes.correct) * times), max_error, risk * _RISK_OF_MAIN)
    shares = np.unique([*np.geomspace(_OTHER_STARTS[0], main[0], 5, endpoint=False), *main])
    levels = risk * _RISK_OF_EACH_OTHER * np.bincount(shares.searchsorted(_OTHER_STARTS))
    levels[shares.searchsorted(main[0])] += risk * _RISK_OF_MAIN
    # Among ties, several shares have one threshold, which is one test.
    negated, test_of = np.unique(-thresholds_at(outcomes.confidences, shares), return_inverse=True)
    served, wrong = outcomes.served_and_wrong(-negated)
    p_values = binom.cdf(np.round(wrong * times), np.round(served * times), max_error)
    found, level = [], 0.0
    for index, own in enumerate(np.bincount(test_of, levels).tolist()):
        level += own
        if level and served[index] and p_values[index] <= level:
            found.append(Certified(float(-negated[index]), int(served[index]), int(wrong[index])))
        else:
            level = 0.0
    return found


@lru_cache(maxsize=16)
def _sharpest_shares(labels: int, max_error: float, level: float) -> Floats:
    """Errors are whole numbers, so a test uses all of its level only at the smallest size that allows so many."""
    # From the surest down. Few answers keep a tight bound, so then it starts higher. No label has a say in this.
    wanted = np.linspace(min(0.04 + 0.3 * max_error, 0.13), 1, _TESTS) * labels
    errors = (binom.ppf(level, np.ceil(wanted), max_error) - [[0], [1]]).clip(min=0)
    near = errors + 1 + nbinom.isf(level, errors + 1, max_error)
    sizes = np.take_along_axis(near, np.abs(near - wanted).argmin(axis=0)[None], axis=0)[0]
    return np.asarray(np.unique([*sizes[sizes < labels], labels]) / labels)


def serves_at_least(served: Counts, total: int, coverage: float, risk: float) -> NDArray[np.bool_]:
    return np.asarray(binom.sf(served - 1, total, coverage) <= risk)
