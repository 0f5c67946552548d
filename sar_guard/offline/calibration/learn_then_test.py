"""Learn-then-Test (Angelopoulos et al. 2021): which thresholds keep a bound, by exact tests."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr
from scipy.stats import binom, nbinom

from sar_guard.core.evidence import Floats
from sar_guard.offline.calibration import judge_correction, judge_use
from sar_guard.offline.calibration.outcomes import Flags, Outcomes, Served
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
    passed: float
    error: float
    """Among the labelled answers that the promise is about."""


def certified(outcomes: Outcomes, max_error: float, risk: float, times: float = 1) -> list[Certified]:
    """The thresholds that keep the bound. All hold together, but for `risk`. `times` pretends to more labels.

    This is the fallback procedure (Wiens 2003). A test that passes hands its level on to the next, so sequences
    that meet add their levels up, and one that fails costs only what it had gathered.
    """
    labelled, scouts = outcomes.is_labelled, judge_use.scouts_in(outcomes)
    if outcomes.covers_reroutes:  # Every test has all the labels, and the first reroutes everything.
        shares = main = np.linspace(0, 1, _TESTS)
    else:
        main = _sharpest_shares(round(labelled.sum() * times), max_error, risk * _RISK_OF_MAIN)
        shares = np.unique([*np.geomspace(_OTHER_STARTS[0], main[0], 5, endpoint=False), *main])
        main = main[judge_use.best_start(outcomes, main, max_error) :]
    levels = risk * _RISK_OF_EACH_OTHER * np.bincount(shares.searchsorted(_OTHER_STARTS))
    levels[shares.searchsorted(main[0])] += risk * _RISK_OF_MAIN
    # Among ties, several shares have one threshold, which is one test.
    negated, test_of = np.unique(-thresholds_at(outcomes.confidences[labelled], shares), return_inverse=True)
    found, level = [], 0.0
    for threshold, own in zip((-negated).tolist(), np.bincount(test_of, levels).tolist(), strict=True):
        level += own
        if level and _p_value(served := outcomes.at(threshold), scouts, max_error, level, times) <= level:
            error = 1 - served.correct[served.counts & labelled].mean()
            found.append(Certified(threshold, float(served.passes.mean()), float(error)))
        else:
            level = 0.0
    return found


def _p_value(served: Served, scouts: Flags, max_error: float, level: float, times: float) -> float:
    if tally := judge_use.tally_of(served, scouts, max_error, times):
        return judge_correction.p_value(tally, max_error, level)
    wrong, of = judge_use.count(served.correct == 0, served.counts & ~np.isnan(served.correct), times)
    return float(bdtr(wrong, of, max_error)) if of else 1.0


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
