"""The paper's studies: AUROC as one setting varies, and where the uncertainty lies."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from sar_guard.offline.evaluation.correctness import is_close
from sar_guard.offline.evaluation.measurer import Confidences, Measured
from sar_guard.offline.evaluation.metrics import auroc
from sar_guard.offline.evaluation.results import RelevanceBins, Study
from sar_guard.signals.text.rouge import words_of

_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_LENGTH_GROUPS = 4
_FEWEST_OF_A_CLASS = 5  # In a group of lengths. With fewer, a point is noise.
_BINS = 10

_Point = tuple[Any, list[Confidences], list[bool]]


def studies(rows: Sequence[Measured], names: Sequence[str]) -> dict[str, Study]:
    most_samples = max(len(row.trace.samples) for row in rows)
    points = {
        "samples": [point for point in _varied(rows, "samples") if point[0] <= most_samples],
        "t": _varied(rows, "t"),
        "correctness_threshold": _by_threshold(rows),
        "answer_length": _by_length(rows),
        "similarity": _varied(rows, "similarity"),
    }
    found = {title: _study(listed, names) for title, listed in points.items()}
    return {title: study for title, study in found.items() if study.auroc}


def relevance_bins(rows: Sequence[Measured]) -> dict[str, RelevanceBins]:
    found = {}
    for kind in ("token", "sentence"):
        relevance, shares = np.hstack(
            [np.empty((2, 0)), *(row.relevance[kind] for row in rows if kind in row.relevance)]
        )
        if len(relevance):
            edges = np.linspace(0, 1 if kind == "token" else relevance.max() or 1, _BINS + 1)
            counts, sums = np.histogram(relevance, edges)[0], np.histogram(relevance, edges, weights=shares)[0]
            means = [float(total / count) if count else None for total, count in zip(sums, counts, strict=True)]
            found[kind] = RelevanceBins(edges.tolist(), counts.tolist(), (sums / (sums.sum() or 1)).tolist(), means)
    return found


def _study(points: list[_Point], names: Iterable[str]) -> Study:
    def curve(name: str) -> list[float | None]:
        return [
            auroc(np.array([each.get(name, 0.0) for each in confidences]), np.array(correct, dtype=bool))
            if any(name in each for each in confidences)
            else None
            for _, confidences, correct in points
        ]

    curves = {name: curve(name) for name in names}
    drawn = {name: values for name, values in curves.items() if any(value is not None for value in values)}
    unscored = [sum(not drawn.keys() <= each.keys() for each in confidences) for _, confidences, _ in points]
    return Study([value for value, _, _ in points], drawn, unscored)


def _varied(rows: Sequence[Measured], setting: str) -> list[_Point]:
    values = dict.fromkeys(value for row in rows for value in row.varied.get(setting, {}))
    correct = [row.label.correct for row in rows]
    return [(value, [row.varied.get(setting, {}).get(value, {}) for row in rows], correct) for value in values]


def _by_threshold(rows: Sequence[Measured]) -> list[_Point]:
    graded = [(row.confidences, row.label.closeness) for row in rows if row.label.closeness is not None]
    return [
        (threshold, [each for each, _ in graded], [is_close(closeness, threshold) for _, closeness in graded])
        for threshold in _THRESHOLDS
    ]


def _by_length(rows: Sequence[Measured]) -> list[_Point]:
    """Groups of about equal size, by the words in the answer."""
    lengths = np.array([len(words_of(row.trace.answer.text)) for row in rows])
    ends = np.unique(np.quantile(lengths, np.linspace(0, 1, _LENGTH_GROUPS + 1)[1:], method="lower"))
    points: list[_Point] = []
    for after, end in pairwise([lengths.min() - 1, *ends]):
        group = [row for row, length in zip(rows, lengths, strict=True) if after < length <= end]
        correct = [row.label.correct for row in group]
        is_enough = min(sum(correct), len(correct) - sum(correct)) >= _FEWEST_OF_A_CLASS
        name = str(end) if end == after + 1 else f"{after + 1}-{end}"
        points.append((name, [row.confidences for row in group] if is_enough else [], correct))
    return points
