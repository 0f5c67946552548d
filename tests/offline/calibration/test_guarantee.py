"""The promises, in seeded simulations where the truth is known."""

import numpy as np
import pytest
from scipy.stats import binom

from sar_guard import CannotCertifyError
from sar_guard.offline.calibration import learn_then_test, p_correct_curve
from sar_guard.offline.calibration.goals import Goal
from sar_guard.offline.calibration.outcomes import Outcomes

RUNS, LABELS, BOUND = 1000, 300, 0.2
MOST_BROKEN = 0.1 * RUNS
GRID = (np.arange(10_000) + 0.5) / 10_000

# From a hidden number, even over 0..1, to the confidence and to the chance of being wrong.
WORLDS = {
    "a good score": (lambda x: x, lambda x: 1 - x),
    "a weak score": (lambda x: x, lambda x: 0.3 - 0.14 * x),
    "a useless score, just over the bound": (lambda x: x, lambda x: np.full_like(x, 0.201)),
    "tied scores": (lambda x: np.ceil(4 * x) / 4, lambda x: np.where(x > 0.75, 0.1, 0.305)),
    "one score for all": (lambda x: np.full_like(x, 0.5), lambda x: np.full_like(x, 0.201)),
    "the surest are often wrong": (lambda x: x, lambda x: np.where(x > 0.8, 0.45, 0.12)),
    "a third is not scored": (lambda x: np.where(x < 1 / 3, -1, x), lambda x: 0.41 - 0.21 * x),
}


def labelled(world, chance, count=LABELS):
    confidence, error = WORLDS[world]
    hidden = chance.random(count)
    return Outcomes("pe", chance.random(count) >= error(hidden), confidence(hidden))


def truth(world, threshold):
    """The share that passes, and its error."""
    confidence, error = WORLDS[world]
    passes = confidence(GRID) >= threshold
    return passes.mean(), error(GRID)[passes].mean() if passes.any() else 0


def threshold_for(goal, *candidates):
    try:
        return goal.choose(candidates).threshold
    except CannotCertifyError:
        return None


@pytest.fixture(autouse=True)
def no_advice(monkeypatch):
    """Working out what could be certified instead takes a hundred times as long."""
    monkeypatch.setattr("sar_guard.offline.calibration.goals._refusal", lambda *_: CannotCertifyError(""))


@pytest.mark.parametrize("world", WORLDS)
def test_the_bound_breaks_no_more_often_than_promised(world):
    chance = np.random.default_rng(0)
    found = [threshold_for(Goal(max_error=BOUND), labelled(world, chance)) for _ in range(RUNS)]

    assert sum(threshold is not None and truth(world, threshold)[1] > BOUND for threshold in found) <= MOST_BROKEN


def test_the_cut_that_just_fits_the_labels_would_fail_that_test():
    chance, broken = np.random.default_rng(0), 0
    for _ in range(200):
        outcomes = labelled("a good score", chance)
        thresholds = learn_then_test.thresholds_at(outcomes.confidences, np.arange(1, 41) / 40)
        served, wrong = outcomes.served_and_wrong(thresholds)
        broken += truth("a good score", thresholds[wrong <= BOUND * served].min(initial=1))[1] > BOUND
    assert broken > 0.3 * 200


def test_choosing_among_useless_estimators_keeps_the_promise():
    chance, world, certified = np.random.default_rng(0), "a useless score, just over the bound", 0
    for _ in range(RUNS):
        correct = labelled(world, chance).correct
        candidates = [Outcomes(str(index), correct, chance.random(LABELS)) for index in range(4)]
        certified += threshold_for(Goal(max_error=BOUND), *candidates) is not None
    assert certified <= MOST_BROKEN


def test_many_labels_serve_nearly_all_that_the_bound_allows():
    threshold = threshold_for(Goal(max_error=BOUND), labelled("a good score", np.random.default_rng(0), 20_000))
    assert 0.35 <= truth("a good score", threshold)[0] <= 0.4


def test_a_later_start_serves_where_the_first_sequence_stops():
    outcomes = labelled("the surest are often wrong", np.random.default_rng(0), 20_000)
    found = learn_then_test.certified(outcomes, BOUND, 0.1)

    assert [each.threshold for each in found] == [0]
    assert binom.cdf(round(20_000 * found[0].error), 20_000, BOUND) <= 0.1


def test_coverage_is_kept_and_not_by_much():
    chance = np.random.default_rng(0)
    goal = Goal(coverage=0.8)
    shares = np.array([1 - threshold_for(goal, labelled("a good score", chance)) for _ in range(300)])

    assert np.mean(shares < 0.8) <= 0.1
    assert shares.mean() < 0.84


@pytest.mark.parametrize(
    "right", [lambda x: x, lambda x: x**4, lambda x: np.where(x > 0.5, 0.9, 0.2), lambda x: 0.6 + 0 * x]
)
def test_p_correct_is_calibrated_with_800_labels(right):
    chance = np.random.default_rng(0)
    confidences = chance.random(800)
    fit = p_correct_curve.fit(confidences, chance.random(800) < right(confidences))

    assert fit.error < 0.06
    assert np.abs(fit.curve(GRID) - right(GRID)).mean() < 0.06
    assert (np.diff(fit.curve(GRID)) >= -1e-12).all()
