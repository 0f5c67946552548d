"""Has a judge label the traces that `eval` is about to read."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from sar_guard.cli import judges, shared
from sar_guard.offline.data_file import DataError
from sar_guard.offline.labelling.case import case_of, is_a_trace
from sar_guard.offline.labelling.judge import Judge
from sar_guard.offline.labelling.label_cache import LabelCache, cache_path
from sar_guard.offline.labelling.row_judge import RowJudge
from sar_guard.offline.labels import JudgeLabel
from sar_guard.offline.recording.trace_log import open_log
from sar_guard.offline.trace_file import Row


def judged(
    sets: Mapping[Path, Iterable[Row]], judge: Judge, setup: str, folder: Path, concurrency: int
) -> dict[Path, Iterator[Row]]:
    """All are labelled before any is scored, so that the judge's work is no part of the measured times."""
    digested = {path: [(row, _digest(row)) for row in rows] for path, rows in sets.items()}
    asked = {
        digest: {"id": f"line {row.line}"} | row.value for rows in digested.values() for row, digest in rows if digest
    }
    path = cache_path(folder, judge, setup)
    failures: dict[str, str] = {}
    try:
        with shared.writing(path), judges.refusing_what_stops_a_judge(), open_log(path) as log:
            cache = LabelCache(log)
            missing = {digest: row for digest, row in asked.items() if digest not in cache.labels}
            with judges.Watch(len(asked), len(asked) - len(missing)) as watch:
                outcomes = watch.over(RowJudge(judge), list(missing.values()), concurrency)
                for digest, outcome in zip(missing, outcomes, strict=True):
                    if isinstance(outcome, JudgeLabel):
                        cache.add(digest, outcome)
                    else:
                        failures[digest] = outcome.reason
    except DataError as error:
        shared.refuse(f"{path}: {error}")
    shared.warn(f"the judge spent {judges.describe_cost(watch.spent)}")

    def with_label(row: Row, digest: str | None) -> Row:
        if digest in failures:
            return Row(row.line, problem=f"the judge did not answer: {failures[digest]}")
        return row._replace(value=row.value | {"judge": cache.labels[digest]}) if digest else row

    return {path: (with_label(*each) for each in rows) for path, rows in digested.items()}


def _digest(row: Row) -> str | None:
    """None for a row that is no trace, which the evaluation leaves out with its reason."""
    try:
        return case_of(row.value).digest() if isinstance(row.value, dict) and is_a_trace(row.value) else None
    except DataError:
        return None
