"""Every use of a private part of torch: oneDNN's operators. `test_private.py` fails when one changes."""

from typing import Any

import torch
from torch import Tensor

_TYPICAL_ROWS = 256  # oneDNN picks a layout for the weights from the number of rows that it expects.


def packed(weight: Tensor) -> Any:
    return torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)


def times_packed(rows: Tensor, weight: Any, bias: Tensor | None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return outputs


def packed_bytes(weight: Tensor) -> Any:
    # It ignores strides, and would pack a transposed weight wrongly without a word.
    return torch.ops.onednn.qlinear_prepack(weight.contiguous(), [_TYPICAL_ROWS, weight.shape[1]])


def times_packed_bytes(rows: Tensor, weight: Any, scales: Tensor, zeros: Tensor, bias: Tensor) -> Tensor:
    outputs: Tensor = torch.ops.onednn.qlinear_pointwise(
        rows, 1.0, 0, weight, scales, zeros, bias, 1.0, 0, torch.float32, "none", [], ""
    )
    return outputs
