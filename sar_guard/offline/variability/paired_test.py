"""From the paired differences of one system to a conclusion. The self-check runs these same rules on simulated data."""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from sar_guard.core.evidence import Floats

POWER = 0.8

_ROUNDING = 1e-9
_PERMUTATIONS = 20_000
_FEWEST_FOR_A_CONSTANT = 3  # Two equal differences are common by chance.


class Tested(NamedTuple):
    """Each array has a value for each row of differences."""

    pairs: int
    mean: Floats
    deviation: Floats
    p_value: Floats
    """Of the two-tailed paired t-test. Where all differences are equal, its limit: 0, or 1 if they are zero."""

    @property
    def error(self) -> Floats:
        return self.deviation / math.sqrt(self.pairs)


def differences_of(values: Floats, baseline: Floats) -> Floats:
    """Without the dust of binary fractions, by which 0.3 - 0.2 is not 0.2 - 0.1."""
    scale = max(np.abs(values).max(initial=0), np.abs(baseline).max(initial=0))
    digits = 13 - math.ceil(math.log10(scale)) if scale else 0
    return np.array([round(difference, digits) + 0.0 for difference in (values - baseline).tolist()])


def t_test(differences: Floats) -> Tested:
    pairs, mean = differences.shape[-1], differences.mean(axis=-1)
    spread = np.ptp(differences, axis=-1) > _ROUNDING * np.abs(mean)
    return _tested(pairs, mean, np.where(spread, differences.std(axis=-1, ddof=1), 0.0))


def shifted(tested: Tested, shift: float) -> Tested:
    """The same test, had every difference been larger by so much."""
    return _tested(tested.pairs, tested.mean + shift, tested.deviation)


def equivalence_p(tested: Tested, margin: float) -> Floats:
    """Of two one-sided t-tests, that the true difference lies inside the margin on both sides."""
    spread = tested.deviation > 0
    t = (margin - np.abs(tested.mean)) / np.where(spread, tested.error, 1)
    is_inside = ~_reaches(tested, margin) & (tested.pairs >= _FEWEST_FOR_A_CONSTANT)
    return np.where(spread, stats.t.sf(t, tested.pairs - 1), 1.0 - is_inside)


def conclusions(tested: Tested, is_significant: Any, margin: float, alpha: float) -> NDArray[np.str_]:
    rules = {
        "identical": (tested.mean == 0) & (tested.deviation == 0),
        "different": is_significant & _reaches(tested, margin),
        "equivalent": equivalence_p(tested, margin) < alpha,
    }
    return np.select(list(rules.values()), list(rules), "inconclusive")


def interval(tested: Tested, alpha: float) -> tuple[float, float]:
    half = stats.t.isf(alpha / 2, tested.pairs - 1) * tested.error
    return float(tested.mean - half), float(tested.mean + half)


def permutation_p(differences: Floats) -> float:
    """How often the sum is as far from zero when each prompt's two values may change places. Exact for few prompts."""
    sizes, counts = np.unique(np.abs(differences[differences != 0]), return_counts=True)
    if not len(sizes):
        return 1.0
    observed = abs(differences.sum()) - _ROUNDING * sizes.max()
    # Differences of one size differ only in how many of them are positive.
    if math.prod(count + 1 for count in counts.tolist()) <= _PERMUTATIONS:
        positive = np.array(list(product(*(range(count + 1) for count in counts))))
        chances = stats.binom.pmf(positive, counts, 0.5).prod(axis=1)
        return min(1.0, float(chances[np.abs((2 * positive - counts) @ sizes) >= observed].sum()))
    generator, sums = np.random.default_rng(0), np.zeros(_PERMUTATIONS)
    for size, count in zip(sizes, counts, strict=True):
        sums += size * (2 * generator.binomial(count, 0.5, _PERMUTATIONS) - count)
    return float((1 + (np.abs(sums) >= observed).sum()) / (1 + _PERMUTATIONS))


def holm(p_values: Floats) -> Floats:
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return np.asarray(adjusted[np.argsort(order)])


def prompts_needed(tested: Tested, margin: float, alpha: float) -> int:
    """To find our difference, or the margin if that is larger. If there are that many, to tell the two apart."""
    z, mean = float(stats.norm.isf(alpha / 2)), abs(float(tested.mean))

    def to_see(gap: float) -> int:
        # The second term allows for a t-test's estimated spread (Guenther 1981).
        return math.ceil(min(1e9, (z + float(stats.norm.ppf(POWER))) * float(tested.deviation) / gap) ** 2 + z**2 / 2)

    needed = to_see(max(margin, mean) or float(tested.deviation))
    if needed <= tested.pairs and margin:
        needed = to_see(max(abs(margin - mean), margin / 4))
    return max(needed, tested.pairs + 1)


def _tested(pairs: int, mean: Floats, deviation: Floats) -> Tested:
    t = np.abs(mean) * math.sqrt(pairs) / np.where(deviation > 0, deviation, 1)
    is_shift = (mean != 0) & (pairs >= _FEWEST_FOR_A_CONSTANT)
    return Tested(pairs, mean, deviation, np.where(deviation > 0, 2 * stats.t.sf(t, pairs - 1), 1.0 - is_shift))


def _reaches(tested: Tested, margin: float) -> NDArray[np.bool_]:
    return np.asarray(np.abs(tested.mean) >= margin * (1 - _ROUNDING))
