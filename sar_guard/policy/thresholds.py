"""Places thresholds in the gaps between confidences."""

import numpy as np

from sar_guard.core.evidence import Floats


def thresholds_at(confidences: Floats, shares: Floats) -> Floats:
    """For each share, a threshold that at least so many reach. It lies in a gap, so rounding splits no tie."""
    ranked, distinct = np.sort(confidences)[::-1], np.unique(confidences[confidences >= 0])
    lowest = ranked[np.ceil(shares * len(ranked) - 1e-9).astype(int).clip(1, len(ranked)) - 1]
    below = np.searchsorted(distinct, lowest) - 1
    return np.array(
        [_between(distinct[at], value) if at >= 0 else 0.0 for at, value in zip(below, lowest, strict=True)]
    )


def _between(low: float, high: float) -> float:
    """A number with few digits, in the middle half of the gap."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(2, 17))
    return next((value for value in rounded if abs(value - middle) <= (high - low) / 4 and value > low), float(high))
