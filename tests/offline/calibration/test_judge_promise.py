"""The promises that rest on a judge, on several tries or on a reroute target, in seeded simulations."""

import itertools

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks.promises import CHECKED, JUDGES, WORLDS, simulated, with_retries
from sar_guard.offline.calibration.judge_correction import Count, Tally, p_value
from sar_guard.offline.calibration.tries import share_of_the_risk

DRAWS = 1000
AT_THE_EDGE = WORLDS["a useless score, just over the bound"]


@pytest.mark.parametrize("judge", ["right on 95%", "misses half the errors"])
def test_the_bound_survives_the_judge(judge):
    assert simulated(AT_THE_EDGE, DRAWS, CHECKED, JUDGES[judge])[1] <= 0.1


def test_the_corrected_test_is_exact():
    """Every outcome of a small study is weighed, at points of the bound that the test's own grid does not have."""
    doubted, accepted, unchecked, bound, level = 3, 16, 40, 0.3, 0.1
    counts = np.array(list(itertools.product(range(doubted + 1), range(accepted + 1), range(unchecked + 1))))
    counts = counts[counts[:, 1] <= 5]  # More errors than that are over the bound anyway.
    sizes = [doubted, accepted, unchecked]
    passing = counts[[p_value(Tally(*map(Count, each, sizes)), bound, level) <= level for each in counts.tolist()]]
    chances = [
        binom.pmf(passing, sizes, [a, (bound - q * a) / (1 - q), q]).prod(axis=1).sum()
        for q, a in np.random.default_rng(0).random((400, 2))
        if 0 <= bound - q * a <= 1 - q
    ]
    assert 0.7 * level < max(chances) <= level


def test_a_good_judge_doubles_the_labels_and_a_bad_one_costs_little():
    world = WORLDS["wrong on 50%, bound 30%"]
    alone, doubled = (simulated(world, 60, count)[0] for count in (CHECKED, 2 * CHECKED))

    assert simulated(world, 60, CHECKED, JUDGES["right on 95%"])[0] > 0.97 * doubled > 1.1 * alone
    for judge in ("useless", "accepts all"):
        assert simulated(world, 60, CHECKED, JUDGES[judge])[0] > 0.9 * alone


def test_a_bound_on_all_that_is_served():
    assert simulated(WORLDS["a cascade, just over the bound"], DRAWS, 300)[1] <= 0.1
    passed, broken = simulated(WORLDS["a cascade, bound 20%"], 200, 300)
    assert (passed > 0.35, broken <= 0.1) == (True, True)


def test_adding_labels_until_it_certifies_keeps_the_promise_only_if_the_tries_are_counted():
    sizes = [50, 100, 200, 400, 800]

    assert with_retries(AT_THE_EDGE, DRAWS, sizes)[1] <= 0.1
    assert with_retries(AT_THE_EDGE, 200, sizes, counts_them=False)[1] > 0.15
    assert sum(map(share_of_the_risk, range(1, 1001))) < 1
