"""RoBERTa's graph."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding

from sar_guard.models.similarity.checkpoint import Checkpoint
from sar_guard.models.similarity.onnx.classifier import LENGTHS, ONES, Array, Classifier, products
from sar_guard.models.similarity.onnx.graph import Graph, Value


class Roberta(Classifier):
    base = "roberta"

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self._positions = self._read("roberta.embeddings.position_embeddings.weight")
        self._types = self._read("roberta.embeddings.token_type_embeddings.weight")

    @property
    def _scale(self) -> float:
        return float((self._width // self._heads) ** -0.5)

    def _embed(self, texts: Sequence[Encoding]) -> tuple[Array, NDArray[np.intp]]:
        ids = [np.array(text.ids) for text in texts]
        # Positions count on from the padding id, and skip that token where a text spells it.
        padding = self._config["pad_token_id"]
        positions = [(each != padding).cumsum() * (each != padding) + padding for each in ids]
        types = np.concatenate([text.type_ids for text in texts]) * (len(self._types) > 1)
        inputs = np.concatenate(ids), types, np.concatenate(positions)
        sizes = self._config["vocab_size"], len(self._types), len(self._positions)
        keys, row_of = np.unique(np.ravel_multi_index(inputs, sizes), return_inverse=True)
        words, kinds, places = np.unravel_index(keys, sizes)
        return self._rows_of_words(words) + self._types[kinds] + self._positions[places], row_of

    def _project(self, graph: Graph, layer: str, states: Value) -> Value:
        return self._linear(graph, states, *(f"{layer}.attention.self.{part}" for part in ("query", "key", "value")))

    def _attend(self, graph: Graph, layer: str, projected: Value) -> Value:
        def within(text: Graph, rows: Value) -> Value:
            queries, keys, values = self._by_head(text, rows, 3)
            return self._mix(text, products(text, queries, keys, self._scale), values)

        return graph.for_each({projected: LENGTHS}, within)

    def _attend_from_first_token(self, graph: Graph, layer: str, states: Value, first: Value) -> Value:
        """No key or value is made: the query goes back through the keys' weights, and the values' come last."""

        def within(text: Graph, rows: Value, probes: Value) -> Value:
            return text("MatMul", text("Softmax", products(text, probes, rows, self._scale), axis=-1), rows)

        name = f"{layer}.attention.self"
        keys, values = (
            self._read(f"{name}.{part}.weight").reshape(self._heads, -1, self._width) for part in ("key", "value")
        )
        [queries] = self._by_head(graph, self._linear(graph, first, f"{name}.query"), 1)
        probes = graph("Transpose", graph("MatMul", queries, graph.weight(keys)), perm=[1, 0, 2])
        mixed = graph("Transpose", graph.for_each({states: LENGTHS, probes: ONES}, within), perm=[1, 0, 2])
        by_text = graph("Transpose", products(graph, mixed, graph.weight(values)), perm=[1, 0, 2])
        return graph("Add", graph("Reshape", by_text, [0, -1]), graph.weight(self._read(f"{name}.value.bias")))

    def _classify(self, graph: Graph, first: Value) -> Value:
        return self._linear(graph, graph("Tanh", self._linear(graph, first, "classifier.dense")), "classifier.out_proj")
