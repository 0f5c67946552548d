"""Reads the answers to label: from verdict logs and traces a line at a time, and from sheets."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sar_guard.core.errors import describe_invalid
from sar_guard.offline.data_file import DataError, DataRow
from sar_guard.offline.labelling.case import accepted_in, is_a_trace
from sar_guard.offline.labelling.sheet_rows import read_sheet
from sar_guard.offline.labels import JudgeLabel, labels_in
from sar_guard.offline.trace_file import NotJSONLinesError, read_rows
from sar_guard.telemetry.log_reader import STATUSES, counts_in_the_promise

Row = dict[str, Any]

_PEEKED_BYTES = 64
_KEY_CHARACTERS = 200


def rows_to_label(
    path: Path, file: "io.BufferedReader[Any]", encoding: str | None, warn: Callable[[str], None]
) -> Iterator[Row]:
    """Those that count in a promise. One with no id gets its line's number."""
    try:
        for place, row in read_sheet(path, encoding) if _is_a_sheet(path, file) else _lines(path, file, warn):
            try:
                _check(row)
            except ValidationError as error:
                raise DataError(f"{place}: {describe_invalid(error, within='judge')}") from None
            except ValueError as error:
                raise DataError(f"{place}: {error}") from None
            if counts_in_the_promise(row):
                yield row | {"id": place} if row.get("id") is None else row
    except NotJSONLinesError as error:
        raise DataError(f"{path} is not JSON Lines: {error}") from None
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def key_of(row: Mapping[str, Any]) -> str:
    """The same for a record in its log and in a sheet. Traces of different files may share an id."""
    if "status" in row and not is_a_trace(row):
        return json.dumps([str(row.get("id")), row.get("confidence")])
    answer = row["answer"].get("text") if is_a_trace(row) else row.get("answer")
    # A sheet keeps the end of a long text, and not every character.
    ends = (re.findall(r"\w", str(text or ""))[-_KEY_CHARACTERS:] for text in (row.get("question"), answer))
    return json.dumps([str(row.get("id")), *map("".join, ends)])


def persons_labels(row: Mapping[str, Any]) -> dict[str, bool]:
    labels = labels_in(row)
    given = {"correct": labels.correct, "reroute_correct": labels.reroute_correct}
    return {name: label for name, label in given.items() if label is not None}


def judges_label_in(row: Mapping[str, Any]) -> JudgeLabel | None:
    """A trace keeps other keys, so a `judge` that cannot be read is not ours."""
    with suppress(ValueError):
        return labels_in({"judge": row.get("judge")}).judge
    return None


def _is_a_sheet(path: Path, file: "io.BufferedReader[Any]") -> bool:
    if path.suffix.casefold() in (".csv", ".tsv"):
        return True
    if path.suffix.casefold() in (".json", ".jsonl") or not path.is_file():
        return False
    start = file.peek(_PEEKED_BYTES)[:_PEEKED_BYTES]
    return not codecs.decode(start, json.detect_encoding(start), "ignore").lstrip().startswith(("{", "["))


def _lines(path: Path, file: "io.BufferedReader[Any]", warn: Callable[[str], None]) -> Iterator[DataRow]:
    """A log may have a line that its writer did not finish."""
    first, count = None, 0
    for line, value, problem in read_rows(file):
        if problem or not isinstance(value, dict):
            first, count = first or f"line {line} is left out: {problem or 'it is not an object'}", count + 1
        else:
            yield DataRow(f"line {line}", value)
    if first:
        warn(f"{path}: {first}" + (f" ({count:,} lines are left out in all)" if count > 1 else ""))


def _check(row: Row) -> None:
    if row.get("status") not in STATUSES and not row.keys() & {"question", "answer"}:
        raise ValueError("it is no verdict and no trace, and has no `question` or `answer`")
    labels_in(row)
    accepted_in(row)
