"""CSV files for a spreadsheet, in which text stays text."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sar_guard.offline.data_file import DataError
from sar_guard.offline.labelling.case import Case, accepted_in, case_of, is_a_trace, object_at
from sar_guard.offline.labelling.sheet_cells import conversation_cell, list_cell
from sar_guard.offline.labels import labels_in
from sar_guard.telemetry.log_reader import was_withheld

if TYPE_CHECKING:
    from sar_guard.offline.variability.table import Table

# What is to be filled in comes before the judge's view, so that a person can decide first.
COLUMNS = (
    *("id", "question", "answer", "tool_calls", "correct", "reroute_answer", "reroute_correct"),
    *("accepted_answers", "conversation", "documents", "tags"),
    *("judge_says", "judge_reason", "judge_reroute_says", "judge_reroute_reason", "judge_model", "run_id", "record"),
)
OWN_COLUMNS = "own_columns"
"""The key of a record that holds the cells of columns which a person has added."""
WITHHELD = "WITHHELD: leave `correct` empty"

_ALWAYS = ("id", "question", "answer", "correct", "run_id", "record")
_YES_OR_NO: dict[bool | None, str] = {True: "yes", False: "no"}
_VIEWS: dict[object, str] = {True: "right", False: "wrong"}
_NO_VIEW = "cannot tell"
# A spreadsheet rounds numbers and reads some ids as numbers, so all that `calibrate` needs travels in one cell of text.
_NEEDED = ("id", "status", "action", "shadow", "estimator", "confidence", "scores", "samples", "stopped_early")
_ALSO = ("model", "server", "conditions", "reason", "kind", "evidence", "stages", "answer_usage")
_OF_THE_JUDGE = ("model", "correct", "reroute_correct")
_LONGEST_CELL = 16_000  # Excel's limit is 32,767 units of UTF-16.
# A formula; or what a spreadsheet would turn into a number, a date or a truth value.
_NOT_KEPT_AS_TEXT = re.compile(
    r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20'\d.($\u20ac\u00a3\u00a5\t\r]|(?:true|false)\s*$"
    r"|\s*(?:jan|feb|m[a\u00e4]r|apr|ma[yi]|ju[nl]|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}[\s./-]*\d[\d\s,./:-]*$",
    re.IGNORECASE,
)


def write_sheet(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """Logged answers, to be labelled and read back by `calibrate`. A column that no row needs is left out."""
    rows = list(map(_cells_of, records))
    used = {*_ALWAYS, *(name for row in rows for name, cell in row.items() if cell)}
    used |= {"reroute_correct"} if "reroute_answer" in used else set()
    *ours, last = (name for name in COLUMNS if name in used)
    names = [*ours, *sorted(used - set(COLUMNS)), last]
    # With the byte-order mark, Excel reads it as UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(map(as_text, names))
        writer.writerows([row.get(name, "") for name in names] for row in rows)


def _cells_of(record: Mapping[str, Any]) -> dict[str, str]:
    case = case_of({**record, "answers": None, "metadata": None})
    labels, judge = _labels_of(record), object_at(record, "judge")
    tags = record.get("tags")
    shown = {
        "id": record.get("id"),
        "question": case.question,
        "answer": WITHHELD if was_withheld(record) else case.answer,
        "tool_calls": case.tool_calls,
        "reroute_answer": case.reroute_answer,
        **labels,
        "accepted_answers": list_cell(_accepted(record)),
        "conversation": conversation_cell(case.turns),
        "documents": list_cell(case.documents),
        "tags": list_cell(map(str, tags)) if isinstance(tags, list) else tags,
        "judge_says": judge and _VIEWS.get(judge.get("correct"), _NO_VIEW),
        "judge_reason": judge.get("reason"),
        "judge_reroute_says": judge and case.reroute_answer and _VIEWS.get(judge.get("reroute_correct"), _NO_VIEW),
        "judge_reroute_reason": judge.get("reroute_reason"),
        "judge_model": judge.get("model"),
        "run_id": record.get("run_id"),
    }
    cells = {
        name: as_text("" if cell == {} else cell) for name, cell in (object_at(record, OWN_COLUMNS) | shown).items()
    }
    return cells | {"record": json.dumps(_carried(record, case), separators=(",", ":"))}


def _labels_of(record: Mapping[str, Any]) -> dict[str, object]:
    """One that cannot be read is shown as it is, for a person to mend."""
    try:
        labels = labels_in({**record, "judge": None})
    except ValueError:
        return {name: record.get(name) for name in ("correct", "reroute_correct")}
    return {"correct": _YES_OR_NO.get(labels.correct), "reroute_correct": _YES_OR_NO.get(labels.reroute_correct)}


def _accepted(record: Mapping[str, Any]) -> Sequence[str]:
    """An app's metadata may mean something else by `answers`."""
    with suppress(DataError):
        return accepted_in(object_at(record, "judge")) or accepted_in(record)
    return ()


def _carried(record: Mapping[str, Any], case: Case) -> dict[str, Any]:
    """A trace is too long for a cell, so its row finds it by the id."""
    kept = {name: record[name] for name in (("id",) if is_a_trace(record) else (*_NEEDED, *_ALSO)) if name in record}
    if judge := object_at(record, "judge"):
        kept["judge"] = {name: judge[name] for name in _OF_THE_JUDGE if name in judge}
    if reroute := object_at(record, "reroute"):
        kept["reroute"] = {name: value for name, value in reroute.items() if name != "answer"}
        kept["reroute"] |= {"has_answer": True} if case.reroute_answer else {}
    return kept


def table_as_csv(table: "Table") -> bytes:
    writer = csv.writer(file := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["prompt", *map(as_text, table.columns)])
    for prompt, *values in zip(table.prompts, *(column.tolist() for column in table.columns.values()), strict=True):
        cells = ("" if math.isnan(value) else int(value) if value.is_integer() else value for value in values)
        writer.writerow([as_text(prompt), *cells])
    return file.getvalue().encode("utf-8-sig", errors="replace")


def as_text(value: object) -> str:
    text = "" if value is None else re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "\ufffd", str(value))
    text = text if len(text) <= _LONGEST_CELL else "\u2026" + text[-_LONGEST_CELL:]
    return f"'{text}" if _NOT_KEPT_AS_TEXT.match(text) else text


def from_text(cell: str) -> str:
    """Without the apostrophe that `as_text` adds."""
    return cell[1:] if cell.startswith("'") and _NOT_KEPT_AS_TEXT.match(cell, 1) else cell


def was_cut(text: str) -> bool:
    """A spreadsheet may have shortened the ends of its lines."""
    return text.startswith("\u2026") and len(text) > _LONGEST_CELL // 2
