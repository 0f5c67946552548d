"""Reads a sheet back into the records that it was made of, with the labels that a person gave."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sar_guard.offline.data_file import DataError, DataRow, read_data
from sar_guard.offline.labelling.case import object_at
from sar_guard.offline.labelling.sheet_cells import texts_in, turns_in
from sar_guard.offline.labels import LABEL_COLUMNS, labels_in
from sar_guard.offline.reports.sheets import COLUMNS, OWN_COLUMNS, WITHHELD, from_text, was_cut

CUT_CELLS = "cut_cells"
"""The key that names the texts of which a sheet held only a part."""

_PLAIN = ("question", "answer", "tool_calls", "run_id")


def read_sheet(path: Path, encoding: str | None = None) -> Iterator[DataRow]:
    """A table with no column `record` is taken as it is. Columns of the user's own are kept."""
    for place, cells in read_data(path, {*COLUMNS, *LABEL_COLUMNS}, encoding):
        try:
            yield DataRow(place, _record_in(cells))
        except (RecursionError, ValueError) as error:
            raise DataError(f"{place}: {error}") from None


def _record_in(cells: Mapping[str, Any]) -> dict[str, Any]:
    texts = {name: from_text(cell) for name, cell in cells.items() if name and cell.strip()}
    try:
        record = dict(json.loads(cells["record"])) if "record" in texts else {}
    except (TypeError, ValueError):
        raise ValueError("the cell under `record` has been changed; export the sample again") from None
    if texts.get("answer") == WITHHELD:  # Nobody saw it, so a label would be that of another text.
        texts = {name: text for name, text in texts.items() if name not in ("answer", *LABEL_COLUMNS)}
    own = {name: text for name, text in texts.items() if name not in (*COLUMNS, *LABEL_COLUMNS)}
    # A spreadsheet may have spoilt the id in its own column.
    row: dict[str, Any] = {name: texts[name] for name in ("id", *_PLAIN) if name in texts} | record
    if "record" not in cells:
        row = own | row
    elif own:
        row[OWN_COLUMNS] = own
    lists = {"documents": "documents", "tags": "tags", "accepted_answers": "answers"}
    row |= {key: texts_in(texts[name]) for name, key in lists.items() if name in texts}
    if "answers" in own:
        row.setdefault("answers", own["answers"])
    if "conversation" in texts:
        row["prompt"] = [{"role": role, "content": text} for role, text in turns_in(texts["conversation"])]
    if "reroute_answer" in texts:
        row["reroute"] = object_at(row, "reroute") | {"answer": texts["reroute_answer"]}
    if judge := object_at(row, "judge"):
        reasons = {"judge_reason": "reason", "judge_reroute_reason": "reroute_reason"}
        row["judge"] = judge | {key: texts[name] for name, key in reasons.items() if name in texts}
    if cut := [name for name, text in texts.items() if name in COLUMNS and name != "record" and was_cut(text)]:
        row[CUT_CELLS] = cut
    labels = labels_in(texts)._asdict()
    return row | {name: labels[name] for name in ("correct", "reroute_correct") if labels[name] is not None}
