"""An exact test of the error, from a judge's labels on many answers and a person's on a random part of them.

This is prediction-powered inference (Angelopoulos et al. 2023) for yes-or-no labels. The judge doubts a share q of
the answers. Of those a share a is truly wrong, and of the others a share b, so the error is q·a + (1 - q)·b. The
judge's many labels pin down q, and the person's few need only measure a and b, which a good judge keeps near 1 and 0.

The counts are ranked by an upper limit on the error (Zou and Donner 2008). The p-value is the largest chance of so low
a rank over all q, a and b at which the error is the bound, as in Barnard's test. It assumes nothing of the judge, and
no normal approximation. Values that the counts all but rule out are left aside, at a price (Berger and Boos 1994).
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, betaincinv, gammaln, ndtri, xlog1py, xlogy

from sar_guard.core.evidence import Floats

_SET_ASIDE = 0.02
"""The part of the level that pays for the values which are not searched."""
_Q_POINTS, _A_POINTS = 7, 24
_STEPS_AROUND = 9


class Count(NamedTuple):
    wrong: int
    of: int


class Tally(NamedTuple):
    doubted: Count
    """By the person, among the answers that the judge doubted."""
    accepted: Count
    """By the person, among those that it accepted."""
    unchecked: Count
    """By the judge, among those that no person labelled."""


def p_value(tally: Tally, bound: float, level: float) -> float:
    """For "the error is at least `bound`". It is valid at any level, and sharpest near `level`."""
    doubted, accepted, unchecked = tally
    among_doubted, among_accepted, share = (each.wrong / max(1, each.of) for each in tally)
    if share * among_doubted + (1 - share) * among_accepted >= bound:
        return 1.0  # The counts themselves are over the bound, which saves the search.
    aside = _SET_ASIDE * level
    q, a, b = _at_the_bound(tally, bound, aside)
    if not len(q):
        return aside
    edges, shares, seen = _steps_of(unchecked)
    most = _most_wrong_among_accepted(tally, shares, seen, level)
    of_step = np.diff(np.where(edges < 0, 0, bdtr(edges.clip(0), unchecked.of, q[::_A_POINTS, None])), axis=1)
    of_step = np.repeat(of_step, _A_POINTS, axis=0)
    up_to = np.cumsum(np.pad(_binomial(accepted.of, b, most.max() + 1), ((0, 0), (1, 0))), axis=1)
    by_step = np.einsum("px,psx->ps", _binomial(doubted.of, a, most.shape[1]), up_to.take(most + 1, axis=1))
    ranked_as_low = (of_step * by_step).sum(axis=1)
    return float((ranked_as_low + 1 - of_step.sum(axis=1)).max()) + aside


def _at_the_bound(tally: Tally, bound: float, aside: float) -> tuple[Floats, Floats, Floats]:
    """A grid of q, a and b. A higher error only makes a low rank rarer, so it need not be searched."""
    doubted, accepted, (k, m) = tally
    most_a, most_b, most_q = (float(_upper(*each, aside / 4)) for each in (doubted, accepted, (k, m)))
    qs = np.linspace(1 - _upper(m - k, m, aside / 4), most_q, _Q_POINTS).clip(1e-9, 1 - 1e-9)
    low, high = ((bound - (1 - qs) * most_b) / qs).clip(0), np.minimum(bound / qs, most_a)
    # Denser towards the ends, where counts are small and the chance is least smooth.
    along = np.sin(np.linspace(0, np.pi / 2, _A_POINTS)) ** 2
    a = (low[:, None] + (high - low)[:, None] * along)[low <= high].ravel()
    q = np.repeat(qs[low <= high], _A_POINTS)
    return q, a, ((bound - q * a) / (1 - q)).clip(0, 1)


def _steps_of(unchecked: Count) -> tuple[NDArray[np.int64], Floats, int]:
    """The judge's count, in steps of a standard deviation: their edges, their middles, and the one that was seen."""
    k, m = unchecked
    width = 0.5 / np.sqrt(m)
    angles = (np.floor(np.arcsin(np.sqrt(k / m)) / width) + np.arange(-_STEPS_AROUND, _STEPS_AROUND + 2)) * width
    edges = np.unique(np.where(angles < 0, -1, np.floor(m * np.sin(angles.clip(0, np.pi / 2)) ** 2)).astype(int))
    return edges, (edges[:-1] + 1 + edges[1:]) / (2 * m), int(edges.searchsorted(k)) - 1


def _most_wrong_among_accepted(tally: Tally, shares: Floats, seen: int, level: float) -> NDArray[np.int64]:
    """By the judge's step and the errors among the doubted: how many still rank as low as what was seen, or -1."""
    doubted, accepted, unchecked = tally
    (a, above_a), (b, above_b) = (_estimates(each.of, level) for each in (doubted, accepted))
    q = shares[:, None]
    of_q = ndtri(level) ** 2 * q * (1 - q) / unchecked.of

    def limit(wrong: Any) -> Floats:
        spread = (q * above_a) ** 2 + ((1 - q) * above_b[wrong]) ** 2 + (a - b[wrong]) ** 2 * of_q
        return np.asarray(q * a + (1 - q) * b[wrong] + np.sqrt(spread))

    as_seen = limit(accepted.wrong)[seen, doubted.wrong] + 1e-12
    most = np.full((len(q), len(a)), -1)
    for step in 2 ** np.arange((accepted.of + 1).bit_length())[::-1]:
        tried = np.minimum(most + step, accepted.of)
        most = np.where(limit(tried) <= as_seen, tried, most)
    most = np.maximum.accumulate(most[:, ::-1], axis=1)[:, ::-1]  # Fewer errors never rank higher.
    return most[:, (most >= 0).any(axis=0)]


@lru_cache(maxsize=1024)
def _estimates(of: int, level: float) -> tuple[Floats, Floats]:
    """For each count of errors, their share, and how far above it the upper limit lies."""
    wrong = np.arange(of + 1)
    share = wrong / of if of else np.ones(1)
    return share, _upper(wrong, of, level) - share


def _upper(wrong: Any, of: int, level: float) -> Floats:
    """Clopper and Pearson's."""
    return np.where(wrong < of, betaincinv(wrong + 1, np.maximum(of - wrong, 1), 1 - level), 1)


def _binomial(of: int, chances: Floats, fewer_than: int) -> Floats:
    wrong, chance = np.arange(fewer_than), chances[:, None]
    ways = gammaln(of + 1) - gammaln(wrong + 1) - gammaln(of - wrong + 1)
    return np.asarray(np.exp(ways + xlogy(wrong, chance) + xlog1py(of - wrong, -chance)))
