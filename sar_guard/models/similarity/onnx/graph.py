"""Writes an ONNX graph, one operator a call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

Value = str
"""The name of a tensor in the graph."""
Operand = Value | NDArray[Any] | int | Sequence[int]

_OPSETS = {"": 17, "com.microsoft": 1}
_IR_VERSION = 8


class Graph:
    def __init__(self, names: Iterator[int] | None = None) -> None:
        self.weights: dict[str, NDArray[np.float32]] = {}
        """They stay out of the graph's text, which would copy them thrice and holds 2 GB at most."""
        self._names = names or count()
        self._inputs: list[ValueInfoProto] = []
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def input(self, name: str, kind: int, shape: Sequence[int | None] | None) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def weight(self, array: NDArray[Any]) -> Value:
        name = self._name()
        self.weights[name] = np.ascontiguousarray(array, np.float32)
        tensor = TensorProto(name=name, dims=array.shape, data_type=TensorProto.FLOAT)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
        self._constants.append(tensor)
        return name

    def shared(self, name: str, make: Callable[[], NDArray[Any]]) -> Value:
        """A constant that is held once, however often it is asked for."""
        if all(constant.name != name for constant in self._constants):
            self._constants.append(numpy_helper.from_array(make(), name))
        return name

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        return self.several(1, operator, *operands, **attributes)[0]

    def several(self, results: int, operator: str, *operands: Operand, **attributes: Any) -> list[Value]:
        """ONNX Runtime's own operators are named as in `com.microsoft.BiasGelu`."""
        domain, _, kind = operator.rpartition(".")
        outputs = [self._name() for _ in range(results)]
        inputs = [each if isinstance(each, str) else self._constant(each) for each in operands]
        self._nodes.append(helper.make_node(kind, inputs, outputs, domain=domain, **attributes))
        return outputs

    def for_each(self, sizes: Mapping[Value, Value], body: Callable[..., Value]) -> Value:
        """Cuts each key into parts with so many rows, and joins what `body(graph, *parts)` makes of each cut."""
        inner = Graph(self._names)
        parts = [inner.input(self._name(), TensorProto.FLOAT, None) for _ in sizes]
        sequences = [self("SplitToSequence", whole, rows, axis=0) for whole, rows in sizes.items()]
        results = self("SequenceMap", *sequences, body=inner._finished(body(inner, *parts)))
        return self("ConcatFromSequence", results, axis=0)

    def serialized(self, output: Value) -> bytes:
        opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
        model = helper.make_model(self._finished(output), opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())

    def _finished(self, output: Value) -> GraphProto:
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        return helper.make_graph(self._nodes, self._name(), self._inputs, [result], self._constants)

    def _constant(self, value: NDArray[Any] | int | Sequence[int]) -> Value:
        array = value if isinstance(value, np.ndarray) else np.array(value, np.int64)
        self._constants.append(numpy_helper.from_array(array, name := self._name()))
        return name

    def _name(self) -> str:
        return f"v{next(self._names)}"
