"""Each private operator of torch that we use still does what we rely on. The code falls back without a word."""

import pytest
import torch

from sar_guard.models import _private

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="the operators are for x86"
)

WEIGHT = torch.arange(32.0).reshape(4, 8) - 16
ROWS = torch.arange(24.0).reshape(3, 8)
BIAS = torch.tensor([1.0, 2.0, 3.0, 4.0])


def test_a_packed_weight_multiplies_as_the_plain_one_and_can_be_unpacked():
    packed = _private.packed(WEIGHT)

    assert torch.equal(_private.times_packed(ROWS, packed, BIAS), ROWS @ WEIGHT.T + BIAS)
    assert torch.equal(packed.to_dense(), WEIGHT)


@pytest.mark.parametrize("weight", [WEIGHT, WEIGHT.T.contiguous().T], ids=["by rows", "by columns"])
def test_packed_bytes_multiply_with_a_scale_for_each_output(weight):
    packed, zeros = _private.packed_bytes(weight.to(torch.int8)), torch.zeros(4, dtype=torch.long)
    found = _private.times_packed_bytes(ROWS.to(torch.uint8), packed, BIAS / 2, zeros, BIAS)
    assert torch.allclose(found, ROWS @ WEIGHT.T * BIAS / 2 + BIAS)
