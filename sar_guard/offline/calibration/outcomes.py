"""What a guard would have done with labelled answers, at any thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sar_guard.core.evidence import Floats
from sar_guard.scoring.early_stopping import settles

UNSCORED = -1.0
"""In place of the confidence of an answer that could not be scored, which passes no threshold."""
SKIPPED = 1.0
"""In place of the confidence of a reply that is served unjudged, at any threshold."""


@dataclass(frozen=True)
class Outcomes:
    """Under one estimator."""

    estimator: str
    correct: NDArray[np.bool_]
    confidences: Floats
    guesses: Sequence[Floats] = ()
    """For each stage of early stopping, rows of confidence, low and high. NaN where it makes no forecast."""

    is_skipped: NDArray[np.bool_] | np.bool_ = np.False_

    def failing(self, rows: NDArray[np.bool_]) -> "Outcomes":
        guesses = [np.where(rows[:, None], np.nan, stage) for stage in self.guesses]
        return replace(self, confidences=np.where(rows, UNSCORED, self.confidences), guesses=guesses)

    def as_run(self, thresholds: Sequence[float]) -> Floats:
        """The confidences that a guard with these thresholds gives."""
        found = self.confidences
        for confidence, low, high in (stage.T for stage in reversed(self.guesses)):
            found = np.where(settles(low, high, thresholds), confidence, found)
        return found

    def served_and_wrong(self, thresholds: Floats) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each threshold, as the only one."""
        passes = np.array([self.as_run([threshold]) >= threshold for threshold in thresholds])
        return passes.sum(axis=1), (passes & ~self.correct).sum(axis=1)
