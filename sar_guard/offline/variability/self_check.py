"""Tests the test on the user's own data: how often it finds a change that is not there, and what it would find."""

from dataclasses import dataclass

import numpy as np

from sar_guard.core.evidence import Floats
from sar_guard.offline.variability import paired_test
from sar_guard.offline.variability.table import Table

TRIALS = 2000

_STEPS = 40


@dataclass(frozen=True)
class SelfCheck:
    trials: int
    false_alarm_rate: float
    """The share of trials with no true change that were called different."""
    detectable_change: float
    """The least shift of the mean that is called different in 80% of the trials."""
    curve: list[tuple[float, float]]
    """Shifts, each with the share of trials that caught it."""


def self_check(table: Table, system: str, baseline: str, margin: float, alpha: float, level: float) -> SelfCheck | None:
    """`level` is `alpha` at the strictest step of the correction. None if the data hold no noise to learn from."""
    noise = paired_test.t_test(_unchanged(table, system, baseline))
    if not noise.deviation.any():
        return None

    def caught(shift: float) -> float:
        tested = paired_test.shifted(noise, shift)
        return float((paired_test.conclusions(tested, tested.p_value < level, margin, alpha) == "different").mean())

    low, high = 0.0, max(margin, float(noise.error.mean()))
    for _ in range(_STEPS):
        if caught(high) >= paired_test.POWER:
            break
        low, high = high, 2 * high
    for _ in range(_STEPS // 2):
        middle = (low + high) / 2
        low, high = (low, middle) if caught(middle) >= paired_test.POWER else (middle, high)
    curve = [(shift, caught(shift)) for shift in np.linspace(0, 1.6 * high, 25).tolist()]
    return SelfCheck(TRIALS, caught(0), high, curve)


def _unchanged(table: Table, system: str, baseline: str) -> Floats:
    """A row of differences for each trial, from two systems that are in truth the same."""
    generator, rows = np.random.default_rng(0), table.paired_rows(system, baseline)
    if table.redeal:
        return np.column_stack([table.redeal(system, baseline, row, TRIALS, generator) for row in rows])
    differences = paired_test.differences_of(table.columns[system][rows], table.columns[baseline][rows])
    if not np.ptp(differences):
        return np.zeros((1, len(rows)))
    # Taking the mean out narrows the rest, which the root undoes.
    noise = (differences - differences.mean()) * np.sqrt(len(rows) / (len(rows) - 1))
    return np.asarray(generator.choice([*noise, *-noise], (TRIALS, len(rows))))
