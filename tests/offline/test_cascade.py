import numpy as np
import pytest

from sar_guard.offline.reports.cascade import Cascade


def cascade(*rows):
    confidences, small, large, *costs = np.array(rows, dtype=float).T
    return Cascade(confidences, small > 0, large > 0, *costs)


# The confidence; whether the small and the large model are right; the costs of the draft, the guard and the target.
CALLS = cascade(
    (0.9, 1, 1, 1, 1, 20),
    (0.6, 1, 0, 1, 1, 20),
    (0.2, 0, 1, 1, 1, 10),
    (0.2, 0, 1, 1, 1, 30),
    (np.inf, 1, 1, 1, 0, 20),  # Skipped.
    (-1, 0, 1, 1, 1, 20),  # Cut off.
    (np.nan, 1, 1, 1, 2, 20),  # Not scored.
    (0.7, 0, 1, 1, 1, 20),
)


def test_the_figures_are_those_worked_out_by_hand():
    found = CALLS.at(0.5)

    assert (CALLS.always_small, CALLS.always_large) == ((1, 4 / 8), (20, 7 / 8))
    assert (found.rerouted, found.cascade) == (3 / 8, ((8 + 8 + 60) / 8, 6 / 8))
    assert found.gain == pytest.approx(6 / 8 - (4 / 8 + (9.5 - 1) / (20 - 1) * 3 / 8))
    assert found.low < found.gain < found.high


def test_the_curve_has_one_point_for_each_threshold_that_matters():
    costs, accuracies = CALLS.curve()

    assert (8 * costs).tolist() == [36, 76, 96, 116, 136]
    assert (8 * accuracies).tolist() == [4, 6, 5, 6, 6]
    assert CALLS.at(1).cascade == (costs[-1], accuracies[-1])


@pytest.mark.parametrize("large_cost", [0.5, 1, 2])
def test_random_routing_buys_no_more_than_always_large(large_cost):
    found = cascade((0.9, 1, 0, 1, 5, large_cost), (0.1, 0, 1, 1, 5, large_cost), (0.1, 0, 1, 1, 5, large_cost)).at(0.5)

    assert found.gain == pytest.approx(1 - 2 / 3)


def test_the_interval_holds_the_gain_of_a_guard_that_knows_nothing():
    chance, covered = np.random.default_rng(0), 0
    for _ in range(100):
        confidences, small, large = chance.random((3, 100))
        found = Cascade(confidences, small < 0.4, large < 0.8, np.zeros(100), np.zeros(100), np.ones(100)).at(0.4)
        covered += found.low <= 0 <= found.high

    assert 89 <= covered < 100
