"""How many labels a bound on the error will take, found by labelling and calibrating in simulation."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sar_guard.core.evidence import Floats
from sar_guard.offline.calibration import p_correct_curve
from sar_guard.offline.calibration.learn_then_test import certified
from sar_guard.offline.calibration.outcomes import Marks, Outcomes, Target
from sar_guard.policy.thresholds import thresholds_at

SIZES = (50, 100, 150, 200, 300, 500, 750, 1000, 2000, 5000)
LIKELY = 0.8

_DRAWS = 200


class Forecast(NamedTuple):
    labels: int
    chance: float
    """That any threshold is certified."""
    passed: float
    """The median share of the answers that passes, where one is."""


class LabelPlan(NamedTuple):
    forecasts: list[Forecast]
    most_passed: float
    """With endless labels."""
    least_error: float
    """At any threshold."""

    @property
    def needed(self) -> Forecast | None:
        return next((each for each in self.forecasts if each.chance >= LIKELY), None)


def fewest_labels(max_error: float, risk: float) -> int:
    """If all of them are right."""
    return math.ceil(math.log(risk) / math.log(1 - max_error))


def plan_labels(outcomes: Outcomes, max_error: float, risk: float) -> LabelPlan:
    """With no labels at all, each confidence is taken for the chance of being right."""
    right = _chance_of_being_right(outcomes, outcomes.correct)
    target = _chance_of_being_right(outcomes, outcomes.target.correct) if outcomes.target else right
    if outcomes.target:
        target[outcomes.target.is_unreachable] = 0
    expected = replace(outcomes, correct=right, judged=None, target=Target(target, None, np.zeros(len(right), bool)))
    served = map(expected.at, thresholds_at(outcomes.confidences, np.arange(1, 101) / 100))
    points = [(each.passes.mean(), 1 - each.correct[each.counts].mean()) for each in served if each.counts.any()]
    most_passed = max((float(passed) for passed, error in points if error <= max_error), default=0)
    if (least_error := min((float(error) for _, error in points), default=1)) > max_error:
        return LabelPlan([], 0, least_error)  # All that labels could certify here would be false.

    chance, forecasts = np.random.default_rng(0), []
    for size in SIZES:
        passed = []
        for _ in range(_DRAWS):
            drawn = expected.of_rows(chance.integers(len(right), size=size))
            assert drawn.target
            correct, rerouted = (chance.random(size) < each for each in (drawn.correct, drawn.target.correct))
            drawn = replace(drawn, correct=correct, target=drawn.target._replace(correct=rerouted))
            if found := certified(drawn, max_error, risk):
                passed.append(max(each.passed for each in found))
        forecasts.append(Forecast(size, len(passed) / _DRAWS, float(np.median(passed or 0))))
        if forecasts[-1].chance >= LIKELY and forecasts[-1].passed >= 0.9 * most_passed:
            break
    return LabelPlan(forecasts, most_passed, least_error)


def _chance_of_being_right(outcomes: Outcomes, marks: Marks) -> Floats:
    labelled, scored = ~np.isnan(marks), (outcomes.confidences >= 0) & ~outcomes.is_skipped
    if not (labelled & scored).any():
        return outcomes.confidences.clip(0)
    curve = p_correct_curve.fit(outcomes.confidences[labelled & scored], marks[labelled & scored] == 1).curve
    found: Floats = curve(outcomes.confidences)
    if (skipped := labelled & outcomes.is_skipped).any():
        found[outcomes.is_skipped] = marks[skipped].mean()
    return found
