"""A forward pass of our own for cross-encoders of the BERT family, which leaves out work that changes no score.

On a CPU no row is padding. The first layer reads a token at a position once for the whole batch. The last layer
works for the first token alone, since the classifier reads no other.
"""

import operator
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Encoding
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from sar_guard.models.cpu_kernels import joined
from sar_guard.models.similarity.int8 import Arithmetic, Multiply

_FAMILY = ("BertForSequenceClassification", "RobertaForSequenceClassification", "XLMRobertaForSequenceClassification")


def can_encode(classifier: Any) -> bool:
    config = classifier.config
    return (
        type(classifier).__name__ in _FAMILY
        and config.hidden_act == "gelu"
        and config.num_hidden_layers > 1
        and not config.is_decoder
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
    )


class _Block(NamedTuple):
    """Texts that take the same number of rows."""

    texts: int
    rows: int
    is_token: Tensor | None = None
    """Texts by 1 by 1 by rows, where some rows are padding."""


class _Layer:
    def __init__(self, layer: Any) -> None:
        own, after = layer.attention.self, layer.attention.output
        self.project = joined(own.query, own.key, own.value)
        self.merge, self.widen, self.narrow = map(joined, (after.dense, layer.intermediate.dense, layer.output.dense))
        self._norms = after.LayerNorm, layer.output.LayerNorm

    def after_attention(self, states: Tensor, attended: Tensor, multiply: Multiply) -> Tensor:
        states = self._norms[0](multiply(self.merge, attended).add_(states))
        wide = torch.ops.aten.gelu_(multiply(self.widen, states))
        outputs: Tensor = self._norms[1](multiply(self.narrow, wide).add_(states))
        return outputs


class Encoder:
    def __init__(self, classifier: Any, *, pads: bool) -> None:
        """One padded block suits a GPU, which pays for each kernel that it starts."""
        base, top = classifier.base_model, classifier.classifier
        self._embeddings = base.embeddings
        self._layers = [_Layer(layer) for layer in base.encoder.layer]
        self._last_attention = base.encoder.layer[-1].attention.self
        self._head = torch.nn.Sequential(base.pooler, top) if base.pooler else top
        self._heads = classifier.config.num_attention_heads
        self._pads = pads

    @property
    def linears(self) -> list[torch.nn.Module]:
        """Those that are multiplied with every row."""
        each = [part for layer in self._layers[:-1] for part in (layer.project, layer.merge, layer.widen, layer.narrow)]
        return each[1:]

    @torch.inference_mode()
    def __call__(self, texts: Sequence[Encoding], arithmetic: Arithmetic | None = None) -> Tensor:
        """A row of logits for each text."""
        order = np.argsort([len(text) for text in texts], kind="stable")
        return self._forward([texts[index] for index in order], arithmetic)[np.argsort(order)]

    def _forward(self, texts: Sequence[Encoding], arithmetic: Arithmetic | None) -> Tensor:
        distinct, row_of, blocks = self._lay_out(texts)
        multiply = arithmetic(_kinds(texts)) if arithmetic else operator.call
        ids, positions, types = distinct[:, None]
        states = self._embeddings(input_ids=ids, position_ids=positions, token_type_ids=types)[0]
        first, *middle, last = self._layers
        attended = self._attend(first.project(states).index_select(0, row_of), blocks)
        states = first.after_attention(states.index_select(0, row_of), attended, multiply)
        for layer in middle:
            states = layer.after_attention(states, self._attend(multiply(layer.project, states), blocks), multiply)
        states = last.after_attention(*self._attend_from_first_token(states, blocks), operator.call)
        logits: Tensor = self._head(states[:, None])
        return logits

    def _lay_out(self, texts: Sequence[Encoding]) -> tuple[Tensor, Tensor, list[_Block]]:
        """The distinct inputs (id, position and type), which of them each row has, and the rows' blocks."""
        device = self._embeddings.word_embeddings.weight.device
        lengths = np.array([len(text) for text in texts])
        inputs = np.zeros((len(texts), lengths.max(), 3), dtype=np.int64)
        for row, text in zip(inputs, texts, strict=True):
            row[: len(text), 0], row[: len(text), 2] = text.ids, text.type_ids
        inputs[:, :, 1] = self._positions(inputs[:, :, 0])
        inputs[:, :, 2] *= self._embeddings.token_type_embeddings.num_embeddings > 1
        is_token = np.arange(lengths.max()) < lengths[:, None]
        if self._pads:
            rows = inputs.reshape(-1, 3)
            blocks = [_Block(len(texts), int(lengths.max()), torch.from_numpy(is_token[:, None, None]).to(device))]
        else:
            rows = inputs[is_token]
            blocks = [_Block(len(list(same)), length) for length, same in groupby(lengths.tolist())]
        keys = np.ravel_multi_index(tuple(rows.T), tuple(rows.max(axis=0) + 1))
        _, firsts, row_of = np.unique(keys, return_index=True, return_inverse=True)
        return torch.from_numpy(rows[firsts].T).to(device), torch.from_numpy(row_of).to(device), blocks

    def _positions(self, ids: Any) -> Any:
        """RoBERTa counts on from its padding id, and skips that token where a text spells it."""
        padding = getattr(self._embeddings, "padding_idx", None)
        if padding is None:
            return np.arange(ids.shape[1])
        return (ids != padding).cumsum(axis=1) * (ids != padding) + padding

    def _attend(self, projected: Tensor, blocks: list[_Block]) -> Tensor:
        attended = []
        for block, rows in zip(blocks, _by_block(projected, blocks), strict=True):
            query, key, value = rows.view(block.texts, block.rows, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
            by_head = scaled_dot_product_attention(query, key, value, block.is_token)
            attended.append(by_head.transpose(1, 2).reshape(block.texts * block.rows, -1))
        return attended[0] if len(attended) == 1 else torch.cat(attended)

    def _attend_from_first_token(self, states: Tensor, blocks: list[_Block]) -> tuple[Tensor, Tensor]:
        """No key or value is made: the query goes back through the keys' weights, and the values' come last."""
        own, by_block = self._last_attention, _by_block(states, blocks)
        first = torch.cat([rows[:, 0] for rows in by_block])
        query = own.query(first).unflatten(1, (self._heads, -1))
        key_weights, value_weights = (part.weight.unflatten(0, (self._heads, -1)) for part in (own.key, own.value))
        probes = torch.einsum("thd,hdw->thw", query * query.shape[2] ** -0.5, key_weights)
        mixed = []
        for block, rows, probe in zip(
            blocks, by_block, torch.split(probes, [block.texts for block in blocks]), strict=True
        ):
            scores = (probe @ rows.mT).float()
            if block.is_token is not None:
                scores.masked_fill_(~block.is_token[:, 0], -torch.inf)
            mixed.append(scores.softmax(dim=2).to(rows.dtype) @ rows)
        return first, torch.einsum("thw,hdw->thd", torch.cat(mixed), value_weights).flatten(1) + own.value.bias


def _by_block(rows: Tensor, blocks: list[_Block]) -> list[Tensor]:
    parts = torch.split(rows, [block.texts * block.rows for block in blocks])
    return [part.view(block.texts, block.rows, -1) for part, block in zip(parts, blocks, strict=True)]


def _kinds(texts: Sequence[Encoding]) -> Tensor:
    """Rows of one kind hold the same token on the same side of a pair."""
    return torch.tensor(
        [2 * id + (side == 1) for text in texts for id, side in zip(text.ids, text.sequence_ids, strict=True)]
    )
