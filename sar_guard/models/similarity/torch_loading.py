"""Loads a similarity model on torch, in the fastest form that gives its own scores."""

from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

from sar_guard.models.cpu_kernels import pack_linears
from sar_guard.models.loading import DEFAULT_SIMILARITY, arithmetic_of, revision_of
from sar_guard.models.similarity import int8
from sar_guard.models.similarity.checkpoint import is_classifier, read_config
from sar_guard.models.similarity.encoder import can_encode
from sar_guard.models.similarity.pair_memory import REMEMBERED_PAIRS, PairMemory
from sar_guard.models.similarity.registry import HIDDEN_STATES
from sar_guard.models.similarity.transformer_models import (
    CrossEncoderSimilarity,
    EmbeddingSimilarity,
    EncoderSimilarity,
    TransformerModel,
)

_READ_THE_FIRST_TOKEN = ("electra", "deberta-v2")
_PROBES = [
    (" Who wrote IT? A poet.", "Who wrote it? "),
    ("Le caf\u00e9 est froid.", "The coffee is cold, and so am I."),
]


def load(name: str, device: str, precision: str) -> TransformerModel:
    model = _load_on(device, name, getattr(torch, arithmetic_of(precision)))
    # Entailment is read as yes or no, so a small error could change a score by much.
    if precision == "int8" and isinstance(model, EncoderSimilarity) and model.has_one_logit:
        model.cheaper = int8.in_int8(model.encoder.linears)
    model.memory = PairMemory(REMEMBERED_PAIRS)
    return model


def _load_on(device: str, name: str, dtype: torch.dtype) -> TransformerModel:
    options: dict[str, Any] = {"model_kwargs": {"dtype": dtype}}
    pinned = {"revision": revision} if (revision := revision_of(name)) else {}
    if name.startswith(HIDDEN_STATES):
        model = _embedding(_mean_of_hidden_states(name.removeprefix(HIDDEN_STATES), device, options))
    elif _is_cross_encoder(name):
        model = _cross_encoder(CrossEncoder(name, device=device, **options | pinned))
    else:
        model = _embedding(SentenceTransformer(name, device=device, **options))
    if device != "cpu":  # A GPU's libraries take their memory at the first pass.
        model(_PROBES)
    return model


def _cross_encoder(model: CrossEncoder) -> TransformerModel:
    plain = CrossEncoderSimilarity(model)
    if can_encode(model.model):
        own = EncoderSimilarity(model, pads=plain.device.type != "cpu")
        # A saved model may add a prompt, or change the text in other ways. Then ours is not the same model.
        if not model.default_prompt_name and np.allclose(own(_PROBES), plain(_PROBES), rtol=0, atol=_rounding(plain)):
            return own
    pack_linears(model)
    if type(model.model).__name__.endswith("ForSequenceClassification"):
        _finish_first_token_only(model.model)
    return plain


def _rounding(model: TransformerModel) -> float:
    return max(1e-5, 4 * torch.finfo(model.dtype).eps)


def _embedding(model: SentenceTransformer) -> TransformerModel:
    pack_linears(model)
    return EmbeddingSimilarity(model)


def _mean_of_hidden_states(name: str, device: str, options: dict[str, Any]) -> SentenceTransformer:
    """A language model as an embedding model: the mean of its last layer's states over a text."""
    transformer = Transformer(name, **options)
    transformer.tokenizer.pad_token = transformer.tokenizer.pad_token or transformer.tokenizer.eos_token
    pooling = Pooling(transformer.get_embedding_dimension(), "mean")
    return SentenceTransformer(modules=[transformer, pooling], device=device)


def _finish_first_token_only(classifier: Any) -> None:
    """These classifiers read the first token alone, so the last layer need not go past attention for the others."""
    if classifier.config.model_type in _READ_THE_FIRST_TOKEN and not getattr(
        classifier.config, "chunk_size_feed_forward", 0
    ):
        after_attention = classifier.base_model.encoder.layer[-1].attention.output
        after_attention.register_forward_pre_hook(lambda _, inputs: tuple(states[:, :1] for states in inputs))


def _is_cross_encoder(name: str) -> bool:
    if name == DEFAULT_SIMILARITY:  # Asking for a file that it lacks would need the network.
        return True
    if saved_as := read_config(name, "config_sentence_transformers.json").get("model_type"):
        return bool(saved_as == "CrossEncoder")
    return is_classifier(read_config(name))
