"""The files of a classifier that we can run with no library of models: a plain RoBERTa or DeBERTa-v3."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from sar_guard.models.loading import file_of, revision_of

MOST_POSITIONS = 512  # Attention is quadratic, and similarity models are trained on short texts.

_OF_SENTENCE_TRANSFORMERS = ("modules.json", "config_sentence_transformers.json")
_ROBERTA = {"model_type": "roberta", "hidden_act": "gelu"}
_DEBERTA_V3 = {
    "model_type": "deberta-v2",
    "hidden_act": "gelu",
    "pooler_hidden_act": "gelu",
    "norm_rel_ebd": "layer_norm",
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "type_vocab_size": 0,
    "position_buckets": 256,
    "max_position_embeddings": MOST_POSITIONS,
}


class Checkpoint(NamedTuple):
    name: str
    config: Mapping[str, Any]
    tokenizer: Path
    weights: Path

    @property
    def is_deberta(self) -> bool:
        return is_deberta_v3(self.config)

    def new_tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_file(str(self.tokenizer))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def positions(self) -> int:
        """The most tokens in a pair. RoBERTa's positions count on from its padding id."""
        unused = 0 if self.is_deberta else self.config["pad_token_id"] + 1
        stated = read_config(self.name, "tokenizer_config.json").get("model_max_length", MOST_POSITIONS)
        return int(min(self.config["max_position_embeddings"] - unused, stated, MOST_POSITIONS))


def labels_of(config: Mapping[str, Any]) -> dict[str, int]:
    """transformers leaves its two default labels out of the file."""
    named = config.get("id2label") or {0: "LABEL_0", 1: "LABEL_1"}
    return {str(name): int(index) for index, name in named.items()}


def is_classifier(config: Mapping[str, Any]) -> bool:
    return any(each.endswith("ForSequenceClassification") for each in config.get("architectures") or ())


def is_plain_classifier(name: str, config: Mapping[str, Any]) -> bool:
    """sentence-transformers may have saved a prompt or further layers, which it alone knows how to run."""
    if revision_of(name):  # Asking for a file that a default lacks would need the network.
        return True
    return is_classifier(config) and not any(_file_if_any(name, file) for file in _OF_SENTENCE_TRANSFORMERS)


def is_deberta_v3(config: Mapping[str, Any]) -> bool:
    is_plain = not config.get("conv_kernel_size") and sorted(config.get("pos_att_type") or ()) == ["c2p", "p2c"]
    return is_plain and all(config.get(name) == value for name, value in _DEBERTA_V3.items())


def is_roberta(config: Mapping[str, Any]) -> bool:
    is_plain = not config.get("is_decoder") and config.get("position_embedding_type", "absolute") == "absolute"
    is_deep = config.get("num_hidden_layers", 0) > 1
    return is_plain and is_deep and all(config.get(name) == value for name, value in _ROBERTA.items())


def checkpoint_of(name: str, config: Mapping[str, Any]) -> Checkpoint | None:
    """Downloads the weights. None for a model that keeps them, or its tokenizer, in another form."""
    tokenizer = _file_if_any(name, "tokenizer.json")
    weights = tokenizer and _file_if_any(name, "model.safetensors")
    return Checkpoint(name, config, tokenizer, weights) if tokenizer and weights else None


def read_config(name: str, file: str = "config.json") -> dict[str, Any]:
    """Empty if the model has no such file."""
    path = _file_if_any(name, file)
    return dict(json.loads(path.read_bytes())) if path else {}


def _file_if_any(name: str, file: str) -> Path | None:
    try:
        path = file_of(name, file)
    except FileNotFoundError:
        if revision_of(name):  # A default has all that is asked of it, so the hub is out of reach.
            raise
        return None
    return path if path.is_file() else None
