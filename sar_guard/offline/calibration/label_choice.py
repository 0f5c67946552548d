"""Which answers and whose labels a calibration rests on."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from scipy.stats import fisher_exact

from sar_guard.core.errors import logger
from sar_guard.offline.calibration.labelled_rows import Labelled, Logged
from sar_guard.offline.data_file import DataError
from sar_guard.offline.labels import Labels

_MOSTLY = 0.75
_TOO_UNLIKELY = 1e-5


class Sample(NamedTuple):
    """In its rows, `correct` and `reroute_correct` are what a promise is about, and `judge` only helps with that."""

    rows: list[Labelled]
    judge: str | None = None
    is_by_the_judge: bool = False
    """Whether no person labelled any."""
    target: str | None = None

    @property
    def labels(self) -> int:
        return sum(row.labels.correct is not None for row in self.rows)


def sample_of(rows: Sequence[Labelled], *, keeps_unlabelled: bool = False, covers_reroutes: bool = False) -> Sample:
    rows = [replace(row, labels=_usable(row)) for row in rows]
    if covers_reroutes:
        rows = _with_both_answers(rows)
    judged = [row for row in rows if row.labels.judge]
    judge = _only("labels of the judges", {row.labels.judge.model for row in judged if row.labels.judge})
    target = _only("answers of the reroute targets", {row.target.model for row in rows if row.target})
    by_people, by_both = Sample(rows).labels, Sample(judged).labels

    if judged and not by_people:
        rows = [replace(row, labels=_of_the_judge(row.labels)) for row in (rows if keeps_unlabelled else judged)]
        return Sample(rows, judge, True, target)
    if not keeps_unlabelled and len(judged) > by_both >= _MOSTLY * by_people > 0:
        if by_both < by_people:
            logger.warning(
                "sar-guard: %d labelled answers are left out: the judge has not seen them", by_people - by_both
            )
        _check_is_random(judged)
        return Sample(_with_the_withheld(judged), judge, False, target)
    if not keeps_unlabelled and by_both < _MOSTLY * by_people and judged:
        logger.warning("sar-guard: the judge is not used: it has seen only %d of the labelled answers", by_both)
    rows = _with_the_withheld([replace(row, labels=row.labels._replace(judge=None)) for row in rows])
    labelled = [row for row in rows if row.labels.correct is not None]
    if 0 < len(labelled) < len(rows):
        logger.warning(
            "sar-guard: %d answers have no label, so the others must be a random sample", len(rows) - len(labelled)
        )
    return Sample(rows if keeps_unlabelled else labelled, target=target)


def _usable(row: Labelled) -> Labels:
    """A target that failed is wrong. So is an answer of which the judge could not tell."""
    correct, rerouted, judge = row.labels
    if isinstance(row.answer, Logged) and not row.answer.was_seen:
        correct = None
    if not row.target or row.target.error:
        rerouted = False if row.target and correct is not None else None
    if judge:
        of_the_target = bool(judge.reroute_correct and not row.target.error) if row.target else None
        judge = judge.model_copy(update={"correct": bool(judge.correct), "reroute_correct": of_the_target})
    return Labels(correct, rerouted, judge)


def _of_the_judge(labels: Labels) -> Labels:
    return Labels(labels.judge.correct, labels.judge.reroute_correct) if labels.judge else Labels()


def _with_both_answers(rows: Sequence[Labelled]) -> list[Labelled]:
    if not (asked := [row for row in rows if row.target]):
        raise DataError(
            "no row has an answer of the reroute target; log in shadow mode, with Reroute(model, in_shadow=1)"
        )
    halves = [row for row in asked if (row.labels.correct is None) != (row.labels.reroute_correct is None)]
    if halves:
        raise DataError(
            f"{halves[0].place}: it needs `correct` and `reroute_correct`, or neither; {len(halves):,} rows have one"
        )
    return asked


def _only(what: str, names: set[str] | set[str | None]) -> str | None:
    if len(known := sorted(name for name in names if name)) > 1:
        raise DataError(f"the rows have {what} {known[0]!r:.80} and {known[1]!r:.80}; a profile holds for one")
    return next(iter(known), None)


def _check_is_random(judged: Sequence[Labelled]) -> None:
    """It is tempting to check only what the judge doubted."""
    table = [[0, 0], [0, 0]]
    for row in judged:
        if row.labels.judge and not _is_withheld(row):
            table[row.labels.correct is None][bool(row.labels.judge.correct)] += 1
    if fisher_exact(table).pvalue < _TOO_UNLIKELY:
        among, others = (doubted / (doubted + accepted) for doubted, accepted in table)
        raise DataError(
            f"the labelled answers are no random part: the judge doubted {among:.0%} of them, and {others:.0%} of the"
            " others; label the sheet from the top, and skip no row"
        )


def _is_withheld(row: Labelled) -> bool:
    return row.labels.correct is None and isinstance(row.answer, Logged) and row.answer.is_withheld


def _with_the_withheld(rows: list[Labelled]) -> list[Labelled]:
    """Nobody saw these. Left out, they would make every threshold look safe, so as large a share counts as wrong."""
    withheld = [at for at, row in enumerate(rows) if _is_withheld(row)]
    if not (labels := Sample(rows).labels) or not withheld:
        return rows
    count = math.ceil(len(withheld) * labels / (len(rows) - len(withheld)))
    logger.warning("sar-guard: %d answers were withheld, so they count as wrong whatever their label", count)
    wrong = {withheld[index * len(withheld) // count] for index in range(count)}
    return [
        replace(row, labels=row.labels._replace(correct=False)) if at in wrong else row for at, row in enumerate(rows)
    ]
