"""How well a confidence tells right answers from wrong ones. Tied answers count as if in random order."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sar_guard.core.evidence import Floats

Flags = NDArray[np.bool_]

RESAMPLES = 2000

_CELLS_AT_A_TIME = 2_000_000


def has_both(correct: Flags) -> bool:
    return bool(correct.any() and not correct.all())


def auroc(confidence: Floats, correct: Flags) -> float | None:
    """The chance that a right answer is surer than a wrong one."""
    return float(_weighted_auroc(confidence, correct, np.ones((1, len(correct))))[0]) if has_both(correct) else None


def resampled_aurocs(confidences: Mapping[str, Floats], correct: Flags, seed: int) -> dict[str, Floats]:
    """All estimators see the same resamples, so differences are paired. Each resample keeps the size of each class."""
    generator = np.random.default_rng(seed)
    parts: dict[str, list[Floats]] = {name: [] for name in confidences}
    step = max(1, _CELLS_AT_A_TIME // len(correct))
    for done in range(0, RESAMPLES, step):
        weights = np.empty((min(step, RESAMPLES - done), len(correct)))
        for members in (correct, ~correct):
            size = int(members.sum())
            weights[:, members] = generator.multinomial(size, np.full(size, 1 / size), len(weights))
        for name, confidence in confidences.items():
            parts[name].append(_weighted_auroc(confidence, correct, weights))
    return {name: np.concatenate(values) for name, values in parts.items()}


def interval(resampled: Floats) -> tuple[float, float]:
    low, high = np.percentile(resampled, [2.5, 97.5])
    return float(low), float(high)


def risks(confidence: Floats, correct: Flags) -> Floats:
    """The share of wrong answers among the surest 1, 2, ... n."""
    _, level, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    wrong = np.repeat(np.bincount(level, weights=~correct) / sizes, sizes)
    return np.asarray(wrong.cumsum() / np.arange(1, len(wrong) + 1))


def prediction_rejection_ratio(confidence: Floats, correct: Flags) -> float:
    """The area that rejecting by confidence takes off the risk curve, over what an oracle would: 0 is chance."""
    at_random = 1 - correct.mean()
    oracle = risks(correct.astype(np.float64), correct).mean()
    return float((at_random - risks(confidence, correct).mean()) / (at_random - oracle))


def _weighted_auroc(confidence: Floats, correct: Flags, weights: NDArray[Any]) -> Floats:
    order = np.argsort(confidence)
    starts = np.unique(confidence[order], return_index=True)[1]
    ordered = weights[:, order]
    right = np.add.reduceat(ordered * correct[order], starts, axis=1)
    wrong = np.add.reduceat(ordered * ~correct[order], starts, axis=1)
    wins = (right * (wrong.cumsum(axis=1) - wrong / 2)).sum(axis=1)
    areas: Floats = wins / (right.sum(axis=1) * wrong.sum(axis=1))
    return areas
