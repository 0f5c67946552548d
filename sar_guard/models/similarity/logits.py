"""From a classifier's logits to scores. It is done here, since some models are saved with no activation."""

from collections.abc import Callable, Mapping

import numpy as np

from sar_guard.core.errors import ModelLoadError
from sar_guard.models.similarity.batcher import Rows
from sar_guard.models.similarity.protocol import entailment_label

Reading = Callable[[Rows], list[float]]


def similarity_reading(labels: Mapping[str, int]) -> Reading:
    """The sigmoid of a single logit, or the probability of the entailment label."""
    if len(labels) == 1:
        return lambda logits: _chances(np.pad(logits, [(0, 0), (0, 1)]))[:, 0].tolist()
    label = entailment_label(labels)
    if not label and len(labels) != 2:
        raise ModelLoadError(f"a cross-encoder with the labels {', '.join(labels)} gives no similarity")
    return lambda logits: _chances(logits)[:, labels[label] if label else 1].tolist()


def stance_reading(labels: Mapping[str, int]) -> Reading | None:
    """From 1, where the first text entails the second, through 0, to -1, where it denies it."""
    denial = next((label for label in labels if label.casefold().startswith("contradict")), None)
    if not (denial and (entailment := entailment_label(labels))):
        return None
    return lambda logits: np.subtract(*_chances(logits).T[[labels[entailment], labels[denial]]]).tolist()


def _chances(logits: Rows) -> Rows:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    chances: Rows = weights / weights.sum(axis=1, keepdims=True)
    return chances
