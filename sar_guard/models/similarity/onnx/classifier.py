"""What RoBERTa and DeBERTa have in common. No row is padding, and no work is done that changes no score.

The first layer reads each distinct input once for the whole batch. The last layer works for the first token of each
text alone, since the classifier reads no other. The table of words stays on disk until a word is needed.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto
from safetensors import safe_open
from tokenizers import Encoding

from sar_guard.models.similarity.checkpoint import Checkpoint
from sar_guard.models.similarity.onnx.graph import Graph, Value
from sar_guard.models.similarity.onnx.session import Session

Array = NDArray[np.float32]

STARTS, LENGTHS, ONES = "starts", "lengths", "ones"
"""Inputs with a number for each text: its first row, how many rows it has, and 1."""


class Classifier(ABC):
    base: str
    """With which the names of the encoder's weights begin."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._config = checkpoint.config
        self._width, self._heads = self._config["hidden_size"], self._config["num_attention_heads"]
        self._path = checkpoint.weights
        self._words = self._open().get_slice(f"{self.base}.embeddings.word_embeddings.weight")
        self._session = Session(self._write)

    def __call__(self, texts: Sequence[Encoding]) -> Array:
        """A row of logits for each text."""
        lengths = np.array([len(text) for text in texts], np.int64)
        embedded, row_of = self._embed(texts)
        layout = {STARTS: lengths.cumsum() - lengths, LENGTHS: lengths, ONES: np.ones_like(lengths)}
        return self._session.run({"embedded": embedded, "row_of": row_of.astype(np.int64), **layout})

    @abstractmethod
    def _embed(self, texts: Sequence[Encoding]) -> tuple[Array, NDArray[np.intp]]:
        """The distinct inputs, and which of them each token has."""

    @abstractmethod
    def _project(self, graph: Graph, layer: str, states: Value) -> Value:
        """Queries, keys and values, side by side."""

    @abstractmethod
    def _attend(self, graph: Graph, layer: str, projected: Value) -> Value: ...

    @abstractmethod
    def _attend_from_first_token(self, graph: Graph, layer: str, states: Value, first: Value) -> Value: ...

    @abstractmethod
    def _classify(self, graph: Graph, first: Value) -> Value: ...

    def _write(self, graph: Graph) -> Value:
        embedded = graph.input("embedded", TensorProto.FLOAT, [None, self._width])
        row_of, *_ = [graph.input(name, TensorProto.INT64, [None]) for name in ("row_of", STARTS, LENGTHS, ONES)]
        *layers, last = (f"{self.base}.encoder.layer.{number}" for number in range(self._config["num_hidden_layers"]))
        distinct = self._norm(graph, f"{self.base}.embeddings", embedded)
        states = graph("Gather", distinct, row_of)
        for number, layer in enumerate(layers):
            projected = self._project(graph, layer, states if number else distinct)
            attended = self._attend(graph, layer, projected if number else graph("Gather", projected, row_of))
            states = self._after_attention(graph, layer, states, attended)
        first = graph("Gather", states, STARTS)
        attended = self._attend_from_first_token(graph, last, states, first)
        return self._classify(graph, self._after_attention(graph, last, first, attended))

    def _after_attention(self, graph: Graph, layer: str, states: Value, attended: Value) -> Value:
        states = self._add_and_norm(graph, f"{layer}.attention.output", attended, states)
        wide = self._gelu(graph, f"{layer}.intermediate.dense", states)
        return self._add_and_norm(graph, f"{layer}.output", wide, states)

    def _add_and_norm(self, graph: Graph, name: str, rows: Value, skipped: Value) -> Value:
        """SkipLayerNormalization does this in one step, but more slowly."""
        weight, bias = map(graph.weight, self._pair(f"{name}.dense"))
        return self._norm(graph, name, graph("Add", graph("Gemm", rows, weight, skipped, transB=1), bias))

    def _norm(self, graph: Graph, name: str, rows: Value) -> Value:
        scale, bias = map(graph.weight, self._pair(f"{name}.LayerNorm"))
        return graph("LayerNormalization", rows, scale, bias, epsilon=self._config["layer_norm_eps"])

    def _gelu(self, graph: Graph, name: str, rows: Value) -> Value:
        weight, bias = map(graph.weight, self._pair(name))
        return graph("com.microsoft.BiasGelu", graph("Gemm", rows, weight, transB=1), bias)

    def _linear(self, graph: Graph, rows: Value, *names: str) -> Value:
        """The outputs of these layers, side by side."""
        weight, bias = map(np.concatenate, zip(*map(self._pair, names), strict=True))
        return graph("Gemm", rows, graph.weight(weight), graph.weight(bias), transB=1)

    def _by_head(self, graph: Graph, projected: Value, parts: int) -> list[Value]:
        """Each part as heads by rows by a head's width."""
        shaped = graph("Reshape", projected, [0, parts * self._heads, -1])
        return graph.several(parts, "Split", graph("Transpose", shaped, perm=[1, 0, 2]), axis=0)

    def _mix(self, graph: Graph, scores: Value, values: Value) -> Value:
        mixed = graph("MatMul", graph("Softmax", scores, axis=-1), values)
        return graph("Reshape", graph("Transpose", mixed, perm=[1, 0, 2]), [0, -1])

    def _rows_of_words(self, ids: NDArray[np.integer]) -> Array:
        return np.concatenate([self._words[each : each + 1] for each in ids.tolist()]).astype(np.float32)

    def _pair(self, name: str) -> tuple[Array, Array]:
        return self._read(f"{name}.weight"), self._read(f"{name}.bias")

    def _read(self, name: str) -> Array:
        """The file is opened anew, so that its pages do not stay in this process."""
        return np.asarray(self._open().get_tensor(name), np.float32)

    def _open(self) -> Any:
        return safe_open(self._path, "numpy")


def products(graph: Graph, left: Value, right: Value, scale: float = 1.0) -> Value:
    """Of each row of `left` with each row of `right`."""
    return graph("com.microsoft.FusedMatMul", left, right, transB=1, alpha=scale)
