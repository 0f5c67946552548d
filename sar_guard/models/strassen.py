"""A float32 linear layer that makes seven half-size products in place of eight (Strassen 1969, in Winograd's form)."""

from functools import cached_property

import torch
from torch import Tensor

_FEWEST_ROWS = 384  # With fewer, the added sums cost more than the eighth product.


class StrassenLinear(torch.nn.Module):
    """For a matrix of rows. Both sizes of `weight` must be even. The results are the plain ones, to rounding."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self._by_input, self.bias = weight.T.contiguous(), bias

    @property
    def weight(self) -> Tensor:
        return self._by_input.T

    @cached_property
    def _mixed_weights(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """They double the layer's memory, so a layer that never sees many rows does not make them."""
        w11, w12, w21, w22 = _quarters(self._by_input)
        t1 = w12 - w11
        t2 = w22 - t1
        return t1, t2, w22 - w12, w21 - t2

    def forward(self, rows: Tensor) -> Tensor:
        if len(rows) < _FEWEST_ROWS:
            return torch.addmm(self.bias, rows, self._by_input)
        outputs = rows.new_empty(len(rows) + len(rows) % 2, len(self.bias))
        (a11, a12, a21, a22), (c11, c12, c21, c22) = _quarters(rows), _quarters(outputs)
        (w11, _, w21, w22), (t1, t2, t3, t4) = _quarters(self._by_input), self._mixed_weights
        left_bias, right_bias = self.bias.chunk(2)
        mixed, lower = rows.new_empty(a11.shape), len(a21)
        mixed[lower:] = 0  # An odd number of rows is made even with one of zeros.

        # Wherever it can, a product is added straight to the sum that needs it.
        torch.addmm(left_bias, a11, w11, out=c11)
        torch.add(a21, a22, out=mixed[:lower])
        torch.addmm(right_bias - left_bias, mixed, t1, out=c22)
        torch.addmm(c11, mixed.sub_(a11), t2, out=c21)
        torch.add(c21, c22, out=c12)
        c12.addmm_(torch.sub(a12, mixed, out=mixed), w22)
        c21[:lower].addmm_(torch.sub(a11[:lower], a21, out=mixed[:lower]), t3)
        c22.add_(c21)
        c21[:lower].addmm_(a22, t4)
        c11.addmm_(a12, w21)
        return outputs[: len(rows)]


def _quarters(matrix: Tensor) -> list[Tensor]:
    return [quarter for half in matrix.chunk(2) for quarter in half.chunk(2, dim=1)]
