"""DeBERTa-v3's graph. The relative positions are projected once, when it is written, and not in every call."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding

from sar_guard.models.similarity.checkpoint import MOST_POSITIONS
from sar_guard.models.similarity.onnx.classifier import LENGTHS, Array, Classifier, products
from sar_guard.models.similarity.onnx.graph import Graph, Value

_BUCKETS = 256
_PARTS = ("query", "key", "value")


class Deberta(Classifier):
    base = "deberta"

    def _embed(self, texts: Sequence[Encoding]) -> tuple[Array, NDArray[np.intp]]:
        words, row_of = np.unique([token for text in texts for token in text.ids], return_inverse=True)
        return self._rows_of_words(words), row_of

    def _project(self, graph: Graph, layer: str, states: Value) -> Value:
        return self._linear(graph, states, *(f"{layer}.attention.self.{part}_proj" for part in _PARTS))

    def _attend(self, graph: Graph, layer: str, projected: Value, rows: int = MOST_POSITIONS) -> Value:
        """From the first `rows` tokens of each text."""
        by_position = [graph.weight(self._by_position(f"{layer}.attention.self.{part}_proj")) for part in _PARTS[:2]]
        table = graph.shared("buckets", _buckets)

        def within(text: Graph, projected: Value) -> Value:
            queries, keys, values = self._by_head(text, projected, 3)
            queries = text("Slice", queries, [0], [rows], [1])
            shape = text("Concat", text("Shape", queries, end=2), text("Shape", projected, end=1), axis=0)
            buckets = text("Slice", table, [0, 0], text("Slice", shape, [1], [3]))
            # A short text uses few of the relative positions, and only those are multiplied.
            lowest, highest = (text("Reshape", text(end, buckets), [1]) for end in ("ReduceMin", "ReduceMax"))
            used = lowest, text("Add", highest, 1), [1]
            position_queries, position_keys = (text("Slice", each, *used) for each in by_position)
            buckets = text("Expand", text("Sub", buckets, lowest), shape)
            to_positions = text("GatherElements", products(text, queries, position_keys), buckets, axis=2)
            from_positions = text("GatherElements", products(text, position_queries, keys), buckets, axis=1)
            scores = text("Sum", products(text, queries, keys), to_positions, from_positions)
            scale = np.array((3 * self._width // self._heads) ** -0.5, np.float32)
            return self._mix(text, text("Mul", scores, scale), values)

        return graph.for_each({projected: LENGTHS}, within)

    def _attend_from_first_token(self, graph: Graph, layer: str, states: Value, first: Value) -> Value:
        return self._attend(graph, layer, self._project(graph, layer, states), rows=1)

    def _classify(self, graph: Graph, first: Value) -> Value:
        return self._linear(graph, self._gelu(graph, "pooler.dense", first), "classifier")

    def _by_position(self, name: str) -> Array:
        """Heads by relative positions by a head's width."""
        weight, bias = self._pair(name)
        projected: Array = self._positions @ weight.T + bias
        return projected.reshape(len(projected), self._heads, -1).swapaxes(0, 1)

    @cached_property
    def _positions(self) -> Array:
        rows = self._read("deberta.encoder.rel_embeddings.weight")
        scale, bias = self._pair("deberta.encoder.LayerNorm")
        spread = np.sqrt(rows.var(axis=1, keepdims=True) + self._config["layer_norm_eps"])
        normed: Array = (rows - rows.mean(axis=1, keepdims=True)) / spread * scale + bias
        return normed


def _buckets() -> NDArray[np.int64]:
    """The relative position of each pair of tokens. Far ones share a position."""
    half = _BUCKETS // 2
    distance = np.arange(MOST_POSITIONS)[:, None] - np.arange(MOST_POSITIONS)
    share = np.log(np.maximum(np.abs(distance), half) / half) / math.log((MOST_POSITIONS - 1) / half)
    far = np.sign(distance) * (np.ceil(share * (half - 1)) + half)
    return (np.where(np.abs(distance) <= half, distance, far).astype(np.int64) + _BUCKETS).clip(0, 2 * _BUCKETS - 1)
