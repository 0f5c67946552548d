"""Matrix products in bytes, for an encoder on a CPU. All that lies between the products stays in float32."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from sar_guard.core.errors import ModelLoadError
from sar_guard.models import _private
from sar_guard.models.loading import pick_device

Multiply = Callable[[Any, Tensor], Tensor]
"""Applies a linear layer to the rows of one batch."""
Arithmetic = Callable[[Tensor], Multiply]
"""Is told which rows of a batch are alike: they have the same number."""

_ZERO = 128  # Of an unsigned byte.
_ROWS_IN_CACHE = 768
_ROWS_A_STEP = 48  # oneDNN keeps megabytes for each number of rows that it has seen, so it is shown few.


@cache
def has_int8() -> bool:
    """The operators are not public, and would overflow if they added other products than neighbours. So try them."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    weight = torch.tensor([127.0, 0.0]).repeat(64, 128)
    try:
        found = _ByteWeights(weight).times(torch.full((32, 256), 255, dtype=torch.uint8))
    except (AttributeError, RuntimeError, TypeError):
        return False
    return bool(torch.allclose(found, (255 - _ZERO) * weight.sum(dim=1)))


def require_int8(device: str) -> None:
    if not (pick_device(device) == "cpu" and has_int8()):
        raise ModelLoadError("precision='int8' needs device='cpu', on an x86 processor with AVX2")


def in_int8(linears: Iterable[Any]) -> Arithmetic:
    """The pairs of one answer differ by a word, so their rows nearly repeat.

    The mean of like rows is multiplied exactly, and only each row's small difference from it in bytes.
    """
    weights = {linear: _ByteWeights(_weight_of(linear)) for linear in linears}

    def for_batch(kinds: Tensor) -> Multiply:
        _, kind_of, sizes = torch.unique(kinds, return_inverse=True, return_counts=True)
        order, starts = kind_of.argsort(stable=True), sizes.cumsum(dim=0) - sizes

        def multiply(linear: Any, rows: Tensor) -> Tensor:
            means = torch.nn.functional.embedding_bag(order, rows, starts, mode="sum").div_(sizes[:, None])
            exact: Tensor = linear(means)
            outputs = exact.index_select(0, kind_of)
            for start in range(0, len(rows), _ROWS_IN_CACHE):
                part = slice(start, start + _ROWS_IN_CACHE)
                differences = means.index_select(0, kind_of[part])
                weights[linear].add_product(torch.sub(rows[part], differences, out=differences), outputs[part])
            return outputs

        return multiply

    return for_batch


class _ByteWeights:
    def __init__(self, weight: Tensor) -> None:
        # AVX2 adds two neighbouring products in 16 bits, so their weights together must fit a byte too.
        largest = torch.maximum(weight.abs().amax(dim=1), (weight[:, ::2] + weight[:, 1::2]).abs().amax(dim=1))
        self._scales = (largest / 127).clamp(min=1e-12)
        rounded = (weight / self._scales[:, None]).round()
        self._packed = _private.packed_bytes(rounded.to(torch.int8))
        self._bias = -_ZERO * rounded.sum(dim=1) * self._scales
        self._zeros = torch.zeros(len(weight), dtype=torch.long)

    def add_product(self, rows: Tensor, into: Tensor) -> None:
        """Each row is rounded on a scale of its own, and is overwritten."""
        steps = torch.maximum(rows.amax(dim=1), -rows.amin(dim=1)).clamp_(min=1e-9)[:, None] / 127
        rounded = torch.empty(len(rows) + -len(rows) % _ROWS_A_STEP, rows.shape[1], dtype=torch.uint8)
        rounded[: len(rows)] = rows.div_(steps).add_(_ZERO + 0.5)
        into.addcmul_(self.times(rounded)[: len(rows)], steps)

    def times(self, rows: Tensor) -> Tensor:
        return _private.times_packed_bytes(rows, self._packed, self._scales, self._zeros, self._bias)


def _weight_of(linear: Any) -> Tensor:
    weight: Tensor = linear.weight
    vars(linear).pop("weight", None)  # A packed layer would keep this second copy.
    return weight
