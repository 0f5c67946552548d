"""`calibrate --learn`: the blend's weights for one model and its traffic, if they beat the built-in ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from sar_guard.core.evidence import HIDDEN_STATE, Floats
from sar_guard.offline.calibration.fitting import Example, Labelled, confidence_at, fitted_margins, fitted_table
from sar_guard.offline.evaluation.metrics import resampled_aurocs
from sar_guard.scoring.blend import OVERLAP
from sar_guard.scoring.weights import BUILT_IN, Probe, Weights

FEWEST_OF_A_CLASS = 15

_FOLDS = 5
_STIFFNESS = 4.0  # A weight is expected within 0.5 of the built-in one.
_PROBE_FREEDOM = 6.0  # Shared among all the numbers of a state.
_OF_AN_EARLY_STAGE = 0.3
_SURE_ENOUGH = 0.8  # The share of resamples in which the learned weights must rank better.


class Learned(NamedTuple):
    weights: Weights | None
    """None where the built-in ones are kept."""
    auroc: float | None = None
    built_in_auroc: float | None = None
    """Both on rows that the fit had not seen. None with too few labels."""


def learn(examples: Sequence[Example]) -> Learned:
    is_right = np.array([each.is_right for each in examples], dtype=bool)
    if min(is_right.sum(), (~is_right).sum()) < FEWEST_OF_A_CLASS:
        return Learned(None)
    built_in = np.array([confidence_at(each.steps[-1], BUILT_IN) for each in examples])
    has_states = len({len(each.state or ()) for each in examples}) == 1 and bool(examples[0].state)
    unseen = {probes: _cross_validated(examples, probes=probes) for probes in {False, has_states}}
    probes = min(unseen, key=lambda each: log_loss(is_right, unseen[each]))
    drawn = resampled_aurocs({"learned": unseen[probes], "built in": built_in}, is_right, seed=0)
    is_better = np.mean(drawn["learned"] > drawn["built in"]) >= _SURE_ENOUGH
    is_better &= log_loss(is_right, unseen[probes]) < log_loss(is_right, built_in)
    aurocs = (float(roc_auc_score(is_right, each)) for each in (unseen[probes], built_in))
    return Learned(_fitted(examples, probes=probes) if is_better else None, *aurocs)


def folds_of(questions: Sequence[str], count: int) -> list[int]:
    """At random, but the same each time. Repeats of a question stay together, or a fit would have seen its test."""
    distinct = sorted(set(questions))
    fold_of = dict(zip(distinct, (np.random.default_rng(0).permutation(len(distinct)) % count).tolist(), strict=True))
    return [fold_of[question] for question in questions]


def _split(examples: Sequence[Example]) -> list[tuple[list[Example], list[int]]]:
    """For each fold, the other examples, and its own places."""
    folds = folds_of([each.question for each in examples], _FOLDS)
    return [
        (
            [each for each, own in zip(examples, folds, strict=True) if own != fold],
            [at for at, own in enumerate(folds) if own == fold],
        )
        for fold in set(folds)
    ]


def _cross_validated(examples: Sequence[Example], *, probes: bool) -> Floats:
    found = np.zeros(len(examples))
    for others, places in _split(examples):
        weights = _fitted(others, probes=probes) if others else BUILT_IN
        for at in places:
            found[at] = confidence_at(_probed(examples[at], weights.probe).steps[-1], weights)
    return found


def _fitted(examples: Sequence[Example], *, probes: bool) -> Weights:
    probe, seen = _probe(examples) if probes else None, list(examples)
    # A probe is right on its own rows, so its weight is fitted on what it says of others.
    for others, places in _split(examples) if probe else ():
        held_out = _probe(others)
        for at in places:
            seen[at] = _probed(examples[at], held_out)
    with_samples, alone = [], []
    for each in seen:
        for step in each.steps:
            parts, share = step.score.parts, 1.0 if step is each.steps[-1] else _OF_AN_EARLY_STAGE
            if step.samples and step.stage.samples == each.steps[-1].stage.samples:
                with_samples.append(Labelled(each.is_right, parts, share))
            if parts[0].surprise is not None and (not step.samples or step is each.steps[-1]):
                alone.append(Labelled(each.is_right, [part._replace(support=None) for part in parts], share))
    free = {*BUILT_IN.with_samples, *BUILT_IN.alone, HIDDEN_STATE} - {OVERLAP}
    weights = Weights(
        with_samples=fitted_table(with_samples, BUILT_IN.with_samples, free, _STIFFNESS),
        alone=fitted_table(alone, BUILT_IN.alone, free, _STIFFNESS),
        stopping=BUILT_IN.stopping,
        probe=probe,
    )
    margins = fitted_margins([each.steps for each in seen], weights)
    return weights.model_copy(update={"stopping": BUILT_IN.stopping | margins})


def _probe(examples: Sequence[Example]) -> Probe | None:
    is_right = [each.is_right for each in examples]
    if len(set(is_right)) < 2:
        return None
    states = np.array([each.state for each in examples])
    mean, spread = states.mean(axis=0), states.std(axis=0) + 1e-6
    found = LogisticRegression(C=_PROBE_FREEDOM / states.shape[1]).fit((states - mean) / spread, is_right)
    direction = [float(f"{value:.5g}") for value in found.coef_[0] / spread]
    return Probe(direction=direction, offset=round(-float(mean @ direction), 5))


def _probed(example: Example, probe: Probe | None) -> Example:
    if not probe:
        return example
    clue = {HIDDEN_STATE: probe(np.array(example.state))}
    steps = [
        step._replace(score=step.score._replace(parts=[part.with_clues(clue) for part in step.score.parts]))
        for step in example.steps
    ]
    return example._replace(steps=steps)
