"""A forward pass of our own for DeBERTa-v3 classifiers, read straight from their weights' file.

The library's pass projects all 512 relative positions in every layer of every call, which takes longer than a short
pair does. Here that is done once. No row is padding, and the table of words stays on disk until a word is needed.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from tokenizers import Encoding
from torch import Tensor
from torch.nn.functional import gelu, layer_norm

from sar_guard.models.cpu_kernels import pack_linears

_ARCHITECTURE = {
    "model_type": "deberta-v2",
    "hidden_act": "gelu",
    "pooler_hidden_act": "gelu",
    "norm_rel_ebd": "layer_norm",
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "type_vocab_size": 0,
    "position_buckets": 256,
    "max_position_embeddings": 512,
}
_BUCKETS, _POSITIONS = 256, 512


def is_deberta_v3(config: Mapping[str, Any]) -> bool:
    is_plain = not config.get("conv_kernel_size") and sorted(config.get("pos_att_type") or ()) == ["c2p", "p2c"]
    return is_plain and all(config.get(name) == value for name, value in _ARCHITECTURE.items())


class _Weights:
    def __init__(self, tensors: Mapping[str, Tensor], epsilon: float, device: str, dtype: torch.dtype) -> None:
        self._tensors, self._epsilon, self._place = tensors, epsilon, (torch.device(device), dtype)

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name].to(*self._place, copy=True)

    def linear(self, *names: str) -> torch.nn.Module:
        """One layer that gives their outputs side by side."""
        layer = torch.nn.Linear(1, 1, device="meta")
        layer.weight, layer.bias = (
            torch.nn.Parameter(torch.cat([self[f"{name}.{part}"] for name in names]), False)
            for part in ("weight", "bias")
        )
        pack_linears(holder := torch.nn.Sequential(layer))
        return holder[0]

    def norm(self, name: str) -> Any:
        weight, bias, epsilon = self[f"{name}.weight"], self[f"{name}.bias"], self._epsilon
        return lambda states: layer_norm(states, weight.shape, weight, bias, epsilon)


class _Layer:
    def __init__(self, weights: _Weights, name: str, positions: Tensor, heads: int) -> None:
        self._heads = heads
        self._project = weights.linear(*(f"{name}.attention.self.{part}_proj" for part in ("query", "key", "value")))
        self._merge, self._widen, self._narrow = (
            weights.linear(f"{name}.{part}.dense") for part in ("attention.output", "intermediate", "output")
        )
        self._norms = [weights.norm(f"{name}.{part}.LayerNorm") for part in ("attention.output", "output")]
        self._position_queries, self._position_keys, _ = (
            part.contiguous() for part in self._by_head(self._project(positions))
        )

    def __call__(self, states: Tensor, lengths: list[int], *, first_only: bool) -> Tensor:
        """`first_only` gives the first token of each text alone, which is all that the classifier reads."""
        rows = slice(1 if first_only else None)
        attended = torch.cat([self._attend(text, rows) for text in self._project(states).split(lengths)])
        states = torch.stack([text[0] for text in torch.split(states, lengths)]) if first_only else states
        states = self._norms[0](self._merge(attended).add_(states))
        outputs: Tensor = self._norms[1](self._narrow(gelu(self._widen(states))).add_(states))
        return outputs

    def _attend(self, projected: Tensor, rows: slice) -> Tensor:
        queries, keys, values = self._by_head(projected)
        queries, (used, buckets) = queries[:, rows], _buckets(len(projected), projected.device)
        buckets = buckets[rows].expand(self._heads, -1, -1)
        scores = queries @ keys.mT
        scores += (queries @ self._position_keys[:, used].mT).gather(2, buckets)
        scores += (self._position_queries[:, used] @ keys.mT).gather(1, buckets)
        weights = scores.mul_((3 * keys.shape[2]) ** -0.5).softmax(dim=2)
        return (weights @ values).transpose(0, 1).flatten(1)

    def _by_head(self, projected: Tensor) -> tuple[Tensor, ...]:
        return torch.unflatten(projected, 1, (3, self._heads, -1)).permute(1, 2, 0, 3).unbind()


@lru_cache(maxsize=128)
def _buckets(length: int, device: torch.device) -> tuple[slice, Tensor]:
    """The relative positions that a text uses, and which of them each pair of its tokens has."""
    half = _BUCKETS // 2
    distance = torch.arange(length)[:, None] - torch.arange(length)
    far = ((distance.abs().clamp(min=half) / half).log() / math.log((_POSITIONS - 1) / half) * (half - 1)).ceil() + half
    buckets = torch.where(distance.abs() <= half, distance, (far * distance.sign()).long()) + _BUCKETS
    lowest = int(buckets.min())
    return slice(lowest, int(buckets.max()) + 1), (buckets - lowest).to(device)


class Deberta:
    @torch.inference_mode()
    def __init__(
        self, config: Mapping[str, Any], tensors: Mapping[str, Tensor], device: str, dtype: torch.dtype
    ) -> None:
        weights = _Weights(tensors, config["layer_norm_eps"], device, dtype)
        self._words, self._place = tensors["deberta.embeddings.word_embeddings.weight"], (torch.device(device), dtype)
        self._norm = weights.norm("deberta.embeddings.LayerNorm")
        positions = weights.norm("deberta.encoder.LayerNorm")(weights["deberta.encoder.rel_embeddings.weight"])
        self._layers = [
            _Layer(weights, f"deberta.encoder.layer.{number}", positions, config["num_attention_heads"])
            for number in range(config["num_hidden_layers"])
        ]
        self._pool, self._classify = weights.linear("pooler.dense"), weights.linear("classifier")

    @torch.inference_mode()
    def __call__(self, texts: Sequence[Encoding]) -> Tensor:
        """A row of logits for each text."""
        lengths = list(map(len, texts))
        states = self._norm(self._words[[token for text in texts for token in text.ids]].to(*self._place))
        for layer in self._layers:
            states = layer(states, lengths, first_only=layer is self._layers[-1])
        logits: Tensor = self._classify(gelu(self._pool(states)))
        return logits
