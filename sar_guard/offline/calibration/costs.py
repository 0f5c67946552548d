"""The bands with the least expected cost."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sar_guard.core.errors import logger
from sar_guard.core.evidence import Floats
from sar_guard.offline.calibration import p_correct_curve
from sar_guard.offline.calibration.outcomes import Outcomes
from sar_guard.policy.thresholds import thresholds_at

_PASS, _REROUTE, _ABSTAIN = range(3)
_FEWEST_OF_THE_TARGET = 20


class Bands(NamedTuple):
    cost: float
    threshold: float
    abstain_below: float | None
    basis: str
    """What is taken to be true of the reroute target, as the end of a sentence."""


def cheapest(outcomes: Outcomes, costs: Mapping[str, float]) -> Bands | None:
    """Each answer gets the action with the least expected cost. None if not even a confidence of 1 should pass."""
    scored = (outcomes.confidences >= 0) & outcomes.is_labelled
    confidences = np.unique(outcomes.confidences[scored])
    curve = p_correct_curve.fit(outcomes.confidences[scored], outcomes.correct[scored] == 1).curve
    of_the_target = None if "reroute_fixes" in costs else _curve_of_the_target(outcomes)

    def expected(wrong: Floats, at: Floats) -> Floats:
        left = 1 - of_the_target.curve(at) if of_the_target else wrong * (1 - costs.get("reroute_fixes", 1))
        rerouted = costs.get("reroute", np.inf) + left * costs["wrong"]
        return np.array([wrong * costs["wrong"], rerouted, np.full(len(wrong), costs["abstain"])])

    best = expected(1 - curve(confidences), confidences).argmin(axis=0)
    if confidences[-1] == 1 and best[-1] != _PASS:
        return None

    def above(acts: np.ndarray) -> float:
        share = np.mean(confidences > confidences[acts].max()) if acts.any() else 1.0
        return float(thresholds_at(confidences, np.array([share]))[0]) if share else 1.0

    threshold, lower = above(best != _PASS), above(best == _ABSTAIN)
    as_run = outcomes.as_run([threshold, lower] if lower else [threshold])[outcomes.is_labelled]
    actions = (as_run < threshold).astype(int) + (as_run < lower)
    if "reroute" not in costs:
        actions[actions == _REROUTE] = _ABSTAIN
    paid = expected(1.0 - outcomes.correct[outcomes.is_labelled], as_run)[actions, np.arange(len(actions))]

    basis = ""
    if "reroute" in costs and "reroute_fixes" not in costs and not of_the_target:
        basis = ", and takes the reroute target to be always right"
        logger.warning(
            "sar-guard: under %d answers of the reroute target have labels, so it is taken to be always right; to"
            " measure it, log with Reroute(model, in_shadow=1)",
            _FEWEST_OF_THE_TARGET,
        )
    return Bands(float(paid.mean()), threshold, lower if lower and "reroute" in costs else None, basis)


def _curve_of_the_target(outcomes: Outcomes) -> p_correct_curve.Fit | None:
    """By the first model's confidence, since what is hard for one is often hard for both."""
    if outcomes.target is None:
        return None
    known = ~np.isnan(outcomes.target.correct) & (outcomes.confidences >= 0)
    if known.sum() < _FEWEST_OF_THE_TARGET:
        return None
    return p_correct_curve.fit(outcomes.confidences[known], outcomes.target.correct[known] == 1)
