"""How many of a log's labelled answers are wrong."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from sar_guard.offline.reports.labelled_log import LABELLERS, LabelledLog, Labeller


class ErrorRate(NamedTuple):
    labels: int
    share: float
    low: float
    high: float
    """The ends of Clopper and Pearson's 95% interval."""

    def __str__(self) -> str:
        return f"{self.share:.1%} ({self.low:.1%} to {self.high:.1%})"


class Errors(NamedTuple):
    of_all: ErrorRate
    of_passed: ErrorRate | None


def errors_by_labeller(
    labelled: LabelledLog, passes: NDArray[np.bool_], groups: Mapping[str, Any]
) -> Iterator[tuple[Labeller, Errors, dict[str, Errors]]]:
    """Of all its labels, and of those in each group of rows that has any. The labellers are never pooled."""
    for labeller in LABELLERS:
        said = {call.row: right for call in labelled.calls if (right := call.said_by(labeller)[0]) is not None}
        if said:
            rows, is_wrong = np.array(list(said)), ~np.array(list(said.values()))
            members = {name: np.isin(rows, group) for name, group in groups.items()}
            by_group = {name: _errors(is_wrong[own], passes[rows[own]]) for name, own in members.items() if own.any()}
            yield labeller, _errors(is_wrong, passes[rows]), by_group


def _errors(is_wrong: NDArray[np.bool_], passes: NDArray[np.bool_]) -> Errors:
    return Errors(_rate(is_wrong), _rate(is_wrong[passes]) if passes.any() else None)


def _rate(is_wrong: NDArray[np.bool_]) -> ErrorRate:
    low, high = binomtest(int(is_wrong.sum()), len(is_wrong)).proportion_ci()
    return ErrorRate(len(is_wrong), float(is_wrong.mean()), low, high)
