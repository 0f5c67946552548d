"""Loads a similarity model by name: on ONNX Runtime where that gives its own scores, and else on torch."""

from functools import partial
from typing import TYPE_CHECKING

from sar_guard.models.loading import arithmetic_of, loading, on_device, require_local
from sar_guard.models.similarity.checkpoint import (
    checkpoint_of,
    is_deberta_v3,
    is_plain_classifier,
    is_roberta,
    labels_of,
    read_config,
)
from sar_guard.models.similarity.logits import similarity_reading
from sar_guard.models.similarity.pair_classifier import PairClassifier
from sar_guard.models.similarity.registry import HIDDEN_STATES

if TYPE_CHECKING:
    from sar_guard.models.similarity.transformer_models import TransformerModel


def load(name: str, device: str, precision: str) -> "PairClassifier | TransformerModel":
    if precision not in ("auto", "float32"):
        require_local(f"precision={precision!r}")
    if precision == "int8":
        from sar_guard.models.similarity import int8

        int8.require_int8(device)
    with loading(source := name.removeprefix(HIDDEN_STATES)):
        return on_device(device, source, partial(_load_on, name=name, precision=precision))


def _load_on(device: str, name: str, precision: str) -> "PairClassifier | TransformerModel":
    config = {} if name.startswith(HIDDEN_STATES) else read_config(name)
    # On a GPU or in a lower precision, RoBERTa has a faster pass of its own.
    is_known = is_deberta_v3(config) or (is_roberta(config) and device == "cpu" and precision in ("auto", "float32"))
    if is_known and is_plain_classifier(name, config) and (checkpoint := checkpoint_of(name, config)):
        read = similarity_reading(labels_of(config))
        return PairClassifier(checkpoint, read, device, arithmetic_of(precision), checkpoint.positions())
    require_local(f"the model {name!r}")
    from sar_guard.models.similarity import torch_loading

    return torch_loading.load(name, device, precision)
