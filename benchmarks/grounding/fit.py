"""Fits `sar_guard/scoring/grounding.json` on the model-written examples, and on nothing else.

python -m benchmarks.grounding.fit
"""

import json
from importlib.resources import files
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from benchmarks.conversation.sets import cached_engine
from benchmarks.grounding.examples import examples, labels_within
from sar_guard import Trace
from sar_guard.scoring.grounding import is_contradicted
from sar_guard.signals.registry import measure

# The examples have far more conflicts than real answers do, and most of those are caught before the weights count.
SHARE_OF = {None: 1.0, "baseless": 1.0, "conflict": 0.25}
# Taken together, the wrong claims count for this many times the right ones.
COST_OF_A_MISS = 1.6
PENALTY = 1.0


def claims():
    """Those that the weights decide, each with its label."""
    models = cached_engine(estimator="grounding").models
    for row in examples():
        for backing in measure(Trace.model_validate(row), models, frozenset({"grounding"})).grounding:
            if backing.checker_says is None and backing.is_owed and not is_contradicted(backing):
                yield backing.features, min(labels_within(row, *backing.span), default=None)


def fitted(features, labels):
    """A logistic regression in which nothing that is lacking can speak for a claim."""
    names = list(features[0])
    table, is_right = np.array([list(each.values()) for each in features]), np.array([not each for each in labels])
    weights = np.array([SHARE_OF[label] for label in labels])
    weights[~is_right] *= COST_OF_A_MISS * weights[is_right].sum() / weights[~is_right].sum()
    weights, is_penalised = weights / weights.mean(), np.array([name != "constant" for name in names])

    def loss(fit):
        misfit = np.logaddexp(0, np.where(is_right, -1, 1) * (table @ fit))
        return weights @ misfit + PENALTY * fit[is_penalised] @ fit[is_penalised]

    best = minimize(loss, np.zeros(len(names)), bounds=[(None, 0 if each else None) for each in is_penalised]).x
    return dict(zip(names, best.round(2).tolist(), strict=True))


if __name__ == "__main__":
    print(text := json.dumps(fitted(*zip(*claims(), strict=True)), indent=2))
    Path(str(files("sar_guard.scoring") / "grounding.json")).write_text(text + "\n")
