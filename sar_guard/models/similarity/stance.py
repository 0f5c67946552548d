"""The stance of one text on another: from 1, where it entails it, through 0, to -1, where it denies it."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer

from sar_guard.core.errors import ScoringError
from sar_guard.models.loading import file_of, loading, on_device
from sar_guard.models.similarity.batcher import Batcher
from sar_guard.models.similarity.deberta import Deberta, is_deberta_v3
from sar_guard.models.similarity.pair_memory import PairMemory
from sar_guard.models.similarity.protocol import Pair, PairModel

_MOST_TOKENS = 256
_BATCH_TOKENS = 768
_REMEMBERED_PAIRS = 20_000


class DebertaStance(PairModel):
    max_tokens = _MOST_TOKENS // 2 - 2

    def __init__(self, device: str, name: str, config: dict[str, Any], dtype: torch.dtype) -> None:
        self._labels = [_label(config, "entail"), _label(config, "contradict")]
        self._tokenizer = Tokenizer.from_file(str(file_of(name, "tokenizer.json")))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MOST_TOKENS)
        self._forward = Deberta(config, load_file(file_of(name, "model.safetensors")), device, dtype)
        self._batcher, self.memory = Batcher(_BATCH_TOKENS, pads=False), PairMemory(_REMEMBERED_PAIRS)

    def __call__(self, pairs: Sequence[Pair], /) -> list[float]:
        return self.memory.each(pairs, self._score)

    def token_starts(self, text: str) -> list[int]:
        return [start for start, _ in self._tokenizer.encode(text, add_special_tokens=False).offsets]

    def _score(self, pairs: Sequence[Pair], /) -> list[float]:
        encodings = self._tokenizer.encode_batch(list(pairs))
        logits = self._batcher.run(self._forward, encodings, list(map(len, encodings)))
        if not logits.isfinite().all():
            raise ScoringError("the entailment model overflows in half precision; try precision='float32'")
        entailed, denied = logits.softmax(dim=1)[:, self._labels].T
        return list(map(float, entailed - denied))


def load(name: str, device: str, precision: str) -> PairModel | None:
    """None unless it is a DeBERTa-v3 with labels for entailment and contradiction."""
    with loading(name):
        try:
            config = json.loads(file_of(name, "config.json").read_bytes())
        except FileNotFoundError:
            return None
        if not is_deberta_v3(config) or None in (_label(config, "entail"), _label(config, "contradict")):
            return None
        dtype = getattr(torch, "float32" if precision in ("auto", "int8") else precision)
        return on_device(device, name, partial(DebertaStance, name=name, config=config, dtype=dtype))


def _label(config: dict[str, Any], start: str) -> int | None:
    return next(
        (int(index) for index, name in config.get("id2label", {}).items() if name.casefold().startswith(start)), None
    )
