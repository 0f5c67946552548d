"""Fits the numbers of `sar_auto` to labelled replies. It is how the built-in ones were made, and learned ones are."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from sar_guard.core.evidence import SECOND_OPINION, Floats, Part
from sar_guard.engine.judgement import Step
from sar_guard.scoring.blend import OVERLAP, chance, features
from sar_guard.scoring.early_stopping import log_odds
from sar_guard.scoring.weights import Table, Weights

MARGIN_COVERS = 0.8
"""Of the gaps between an early confidence and the last. Most of the others point away from the threshold."""

# More agreement must never lower a confidence, and more doubt never raise it.
_BOUNDS = {
    **dict.fromkeys(("surprise", "echo", "alternatives.tail"), (None, 0)),
    **dict.fromkeys(("constant", "alternatives", "second_opinion.checked", "second_opinion.answered"), (None, None)),
    OVERLAP: (-0.6, 0),
}
_FEWEST_GAPS = 30


class Example(NamedTuple):
    is_right: bool
    steps: Sequence[Step]
    state: Sequence[float] | None
    question: str


class Labelled(NamedTuple):
    is_right: bool
    parts: Sequence[Part]
    share: float = 1.0
    """How much it counts."""


def fitted_table(rows: Sequence[Labelled], start: Table, free: Collection[str], stiffness: float) -> Table:
    """Logistic regression in which the weakest part stands for its reply, as it does in the guard.

    Only the `free` weights move, and `stiffness` pulls them towards `start`.
    """
    found = [features(part) for row in rows for part in row.parts]
    names = [name for name in dict.fromkeys(name for each in found for name in each) if name in free]
    if not names:
        return start
    table = np.array([[each.get(name, 0.0) for name in names] for each in found])
    known = np.array([sum(start.get(name, 0.0) * value for name, value in each.items()) for each in found])
    firsts = np.cumsum([0, *(len(row.parts) for row in rows[:-1])])
    signs, shares = np.array([(2 * row.is_right - 1, row.share) for row in rows]).T
    held = np.array([0.0 if name == "constant" else stiffness for name in names])
    origin = np.array([start.get(name, 0.0) for name in names])

    def loss(weights: Floats) -> float:
        moved = weights - origin
        weakest = np.minimum.reduceat(known + table @ moved, firsts)
        return float(shares @ np.logaddexp(0, -signs * weakest) + held @ moved**2 / 2)

    bounds = [_BOUNDS.get(name, (0, None)) for name in names]
    return start | dict(zip(names, minimize(loss, origin, bounds=bounds).x.round(2).tolist(), strict=True))


def confidence_at(step: Step, weights: Weights) -> float:
    return min(chance(part, step.samples, weights) for part in step.score.parts)


def fitted_margins(replies: Sequence[Sequence[Step]], weights: Weights, covers: float = MARGIN_COVERS) -> Table:
    """In log odds, from replies that went through all their stages. It needs no labels."""
    gaps = defaultdict(list)
    for steps in replies:
        found = [log_odds(confidence_at(step, weights)) for step in steps]
        own = found[-2] if SECOND_OPINION in steps[-1].stage.inquiries else found[-1]
        for step, early in zip(steps[:-1], found, strict=False):
            name = step.stage.ahead[0]
            gaps[name].append(abs(early - (found[-1] if name == SECOND_OPINION else own)))
    return {
        name: round(float(np.quantile(each, covers)), 2) for name, each in gaps.items() if len(each) >= _FEWEST_GAPS
    }
