"""What a guard would have done with some answers, at any thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sar_guard.core.evidence import Floats
from sar_guard.scoring.early_stopping import settles

UNSCORED = -1.0
"""In place of the confidence of an answer that could not be scored, which passes no threshold."""
SKIPPED = 1.0
"""In place of the confidence of a reply that is served unjudged, at any threshold."""

Flags = NDArray[np.bool_]
Marks = NDArray[Any]
"""For each answer 1 if it is right, 0 if it is wrong, and NaN if it has no label."""


class Served(NamedTuple):
    """At one threshold."""

    passes: Flags
    counts: Flags
    """The answers that the promise is about."""
    correct: Marks
    judged: Marks | None


class Target(NamedTuple):
    """The labels of the reroute target's answers to the same calls."""

    correct: Marks
    judged: Marks | None
    is_unreachable: Flags
    """Where scoring failed. `on_error` acts there, so the call counts as answered wrongly."""


@dataclass(frozen=True)
class Outcomes:
    """Under one estimator."""

    estimator: str
    correct: Marks
    """The labels that a promise is about."""
    confidences: Floats
    guesses: Sequence[Floats] = ()
    """For each stage of early stopping, rows of confidence, low and high. NaN where it makes no forecast."""
    is_skipped: Flags | np.bool_ = np.False_
    judged: Marks | None = None
    """A judge's labels on all the answers, where those in `correct` are a person's on some."""
    target: Target | None = None
    covers_reroutes: bool = False
    """Whether a promise is about all that is served, or only about what passes."""
    kinds: Sequence[str | None] = ()
    lengths: Sequence[float | None] = ()
    cut_off: int = 0
    """How many answers ended at the limit on tokens."""

    @property
    def is_labelled(self) -> Flags:
        return np.asarray(~np.isnan(self.correct))

    def failing(self, rows: Flags) -> "Outcomes":
        guesses = [np.where(rows[:, None], np.nan, stage) for stage in self.guesses]
        target = self.target and self.target._replace(is_unreachable=self.target.is_unreachable | rows)
        return replace(self, confidences=np.where(rows, UNSCORED, self.confidences), guesses=guesses, target=target)

    def of_rows(self, rows: NDArray[np.int64]) -> "Outcomes":
        """Without the judge's labels, the kinds and the lengths."""
        return Outcomes(
            self.estimator,
            self.correct[rows],
            self.confidences[rows],
            [stage[rows] for stage in self.guesses],
            np.broadcast_to(self.is_skipped, self.correct.shape)[rows],
            target=self.target and Target(self.target.correct[rows], None, self.target.is_unreachable[rows]),
            covers_reroutes=self.covers_reroutes,
        )

    def as_run(self, thresholds: Sequence[float]) -> Floats:
        """The confidences that a guard with these thresholds gives."""
        found = self.confidences
        for confidence, low, high in (stage.T for stage in reversed(self.guesses)):
            found = np.where(settles(low, high, thresholds), confidence, found)
        return found

    def passes(self, threshold: float) -> Flags:
        return self.as_run([threshold]) >= threshold

    def at(self, threshold: float) -> Served:
        passes, target = self.passes(threshold), self.target
        if not self.covers_reroutes or target is None:
            return Served(passes, passes, self.correct, self.judged)

        def as_served(own: Marks, rerouted: Marks) -> Marks:
            return np.where(passes, own, rerouted * ~target.is_unreachable)

        judged = None if self.judged is None or target.judged is None else as_served(self.judged, target.judged)
        return Served(passes, np.ones_like(passes), as_served(self.correct, target.correct), judged)

    def served_and_wrong(self, thresholds: Floats) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Among the labelled answers that pass each threshold, as the only one."""
        labelled, wrong = self.is_labelled, self.correct == 0
        counts = np.array([((each & labelled).sum(), (each & wrong).sum()) for each in map(self.passes, thresholds)])
        return counts[:, 0], counts[:, 1]
