"""Faster float32 matrix products on a CPU. The results are the same, to rounding."""

from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from sar_guard.models import _private
from sar_guard.models.strassen import StrassenLinear


class _PackedLinear(torch.nn.Module):
    """Holds its weights in oneDNN's own layout. torch's default repacks them for every product."""

    def __init__(self, weight: Tensor, bias: Any) -> None:
        super().__init__()
        self._packed = _private.packed(weight.detach())
        self.bias = bias
        self.out_features, self.in_features = weight.shape

    @cached_property
    def weight(self) -> Any:
        """For the few architectures that reach into their layers."""
        return self._packed.to_dense()

    def forward(self, inputs: Tensor) -> Any:
        rows = inputs.reshape(-1, self.in_features)
        count = len(rows)
        if filler := _rounded_up(count) - count:
            rows = torch.nn.functional.pad(rows, (0, 0, 0, filler))
        outputs = _private.times_packed(rows, self._packed, self.bias)
        return outputs[:count].view(*inputs.shape[:-1], self.out_features)


def _rounded_up(rows: int) -> int:
    """To one of eight sizes in each doubling. oneDNN keeps half a megabyte for every shape that it has seen."""
    step: int = 2 ** max(0, rows.bit_length() - 4)
    return -(-rows // step) * step


def pack_linears(model: torch.nn.Module) -> None:
    """Swap the float32 linear layers of `model`. Where this build of torch cannot, nothing changes."""
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is torch.nn.Linear and _can_pack(child.weight):
                setattr(parent, name, _PackedLinear(child.weight, child.bias))


def joined(*parts: torch.nn.Linear) -> torch.nn.Module:
    """One layer that gives the outputs of `parts` side by side, for a matrix that usually has hundreds of rows."""
    weight, bias = (torch.cat([getattr(part, name).detach() for part in parts]) for name in ("weight", "bias"))
    if _suits_strassen(weight):
        return StrassenLinear(weight, bias)
    if _can_pack(weight):
        return _PackedLinear(weight, bias)
    plain = torch.nn.Linear(1, 1, device="meta")
    plain.weight, plain.bias = torch.nn.Parameter(weight, False), torch.nn.Parameter(bias, False)
    return plain


def _suits_strassen(weight: Tensor) -> bool:
    """With AVX2 and many rows, MKL's products beat oneDNN's. With AVX-512 that has not been measured."""
    has_mkl: bool = torch.backends.mkl.is_available()  # type: ignore[no-untyped-call]
    is_mkl_on_avx2 = has_mkl and torch.backends.cpu.get_cpu_capability() == "AVX2"
    is_even = not any(size % 2 for size in weight.shape)
    return weight.is_cpu and weight.dtype == torch.float32 and is_mkl_on_avx2 and is_even


def _can_pack(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and _packing_works()


@cache
def _packing_works() -> bool:
    """The operators are torch's own, but not public, so they are tried before they are trusted."""
    weight = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    try:
        return torch.equal(_PackedLinear(weight, None)(torch.eye(2)), weight.T)
    except (AttributeError, RuntimeError, TypeError):
        return False
