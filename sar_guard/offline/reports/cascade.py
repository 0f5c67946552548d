"""Accuracy against cost, if the answers below a threshold go to a larger model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import bootstrap

from sar_guard.core.evidence import Floats

_RESAMPLES = 2000
_CELLS_A_BATCH = 500_000


class Point(NamedTuple):
    cost: float
    accuracy: float


class Comparison(NamedTuple):
    """The cascade at one threshold, and random routing at the same cost."""

    threshold: float
    rerouted: float
    cascade: Point
    random_accuracy: float
    low: float
    high: float
    """The ends of the gain's 95% interval."""

    @property
    def gain(self) -> float:
        return self.cascade.accuracy - self.random_accuracy


@dataclass(frozen=True)
class Cascade:
    """Columns with a value for each call that both models answered."""

    confidences: Floats
    """Infinite for a reply that always passes, negative for one that never does, NaN if it could not be scored."""
    small_is_right: NDArray[np.bool_]
    large_is_right: NDArray[np.bool_]
    small_costs: Floats
    guard_costs: Floats
    large_costs: Floats

    @property
    def always_small(self) -> Point:
        return Point(float(self.small_costs.mean()), float(self.small_is_right.mean()))

    @property
    def always_large(self) -> Point:
        return Point(float(self.large_costs.mean()), float(self.large_is_right.mean()))

    def curve(self) -> tuple[Floats, Floats]:
        """The cost and the accuracy at every threshold that makes a difference, from the lowest."""
        rows = np.flatnonzero(np.isfinite(self.confidences) & (self.confidences >= 0))
        rows = rows[np.argsort(self.confidences[rows])]
        ends_a_tie = np.diff(self.confidences[rows], append=np.inf) > 0
        steps = self.large_costs[rows], self.large_is_right[rows].astype(float) - self.small_is_right[rows]
        costs, accuracies = (
            (start.sum() + np.append(0, np.cumsum(step)[ends_a_tie])) / len(self.confidences)
            for start, step in zip(self._served(0), steps, strict=True)
        )
        return costs, accuracies

    def at(self, threshold: float) -> Comparison:
        baselines = self.small_costs, self.small_is_right, self.large_costs, self.large_is_right
        columns = np.array([*self._served(threshold), *baselines], dtype=float)
        cost, accuracy, *ends = columns.mean(axis=1).tolist()

        def gain(rows: NDArray[np.int64], axis: int) -> Any:
            cost, accuracy, *ends = (column[rows].mean(axis=axis) for column in columns)
            return accuracy - _random_accuracy(cost, *ends)

        calls = len(self.confidences)
        low, high = bootstrap(
            (np.arange(calls),),
            gain,
            n_resamples=_RESAMPLES,
            batch=max(1, _CELLS_A_BATCH // calls),
            method="percentile",
            random_state=0,
        ).confidence_interval
        rerouted = float(np.mean(self.confidences < threshold))
        by_chance = float(_random_accuracy(cost, *ends))
        return Comparison(threshold, rerouted, Point(cost, accuracy), by_chance, float(low), float(high))

    def _served(self, threshold: float) -> tuple[Floats, NDArray[np.bool_]]:
        """Each call's cost, and whether its answer is right. One that could not be scored gets no answer."""
        passes, is_rerouted = self.confidences >= threshold, self.confidences < threshold
        costs = self.small_costs + self.guard_costs + is_rerouted * self.large_costs
        return costs, (passes & self.small_is_right) | (is_rerouted & self.large_is_right)


def _random_accuracy(cost: Any, small_cost: Any, small_accuracy: Any, large_cost: Any, large_accuracy: Any) -> Any:
    """Of sending as many calls straight to the large model as `cost` pays for, and the rest to the small one."""
    dearer_by = np.asarray(large_cost - small_cost)
    share = np.divide(cost - small_cost, dearer_by, out=np.ones_like(dearer_by), where=dearer_by > 0).clip(0, 1)
    return small_accuracy + share * (large_accuracy - small_accuracy)
