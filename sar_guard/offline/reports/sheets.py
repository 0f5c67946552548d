"""CSV files for a spreadsheet, in which text stays text."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sar_guard.telemetry.log_reader import was_withheld

if TYPE_CHECKING:
    from sar_guard.offline.variability.table import Table

# A spreadsheet rounds numbers and reads some ids as numbers, so all that `calibrate` needs travels in one cell of text.
_NEEDED = ("id", "status", "action", "shadow", "estimator", "confidence", "scores", "samples", "stopped_early")
_ALSO = ("model", "server", "conditions", "reason", "kind", "evidence", "stages")
_LONGEST_CELL = 16_000  # Excel's limit is 32,767 units of UTF-16.
# A formula; or what a spreadsheet would turn into a number, a date or a truth value.
_NOT_KEPT_AS_TEXT = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20'\d.($\t\r]|(?:true|false)\s*$", re.IGNORECASE)


def write_sheet(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """Logged answers, to be labelled and read back by `calibrate`."""
    # With the byte-order mark, Excel reads it as UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(["id", "question", "answer", "correct", "run_id", "record"])
        for record in records:
            shown = {**record, "answer": "WITHHELD: leave `correct` empty"} if was_withheld(record) else record
            texts = (as_text(shown.get(name)) for name in ("id", "question", "answer", "", "run_id"))
            kept = {name: record[name] for name in (*_NEEDED, *_ALSO) if name in record}
            writer.writerow([*texts, json.dumps(kept, separators=(",", ":"))])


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
