from itertools import product

import numpy as np
import pytest
from scipy.special import betainccinv

from sar_guard.telemetry.beta import upper_quantile


def test_it_is_scipys():
    sizes = [1, 2, 3, 10, 57, 500, 4000, 64_000, 10**6]
    a, b, chance = np.array([*product(sizes, sizes, [0.09, 0.025, 1e-4, 1e-7, 1e-12])]).T

    assert upper_quantile(a, b, chance) == pytest.approx(betainccinv(a, b, chance), rel=1e-7)
