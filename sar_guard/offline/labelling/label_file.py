"""The file that labels are appended to. It holds one judge's labels, of one random sample."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from sar_guard.offline.data_file import DataError
from sar_guard.offline.labelling.rows import Row, judges_label_in, key_of, persons_labels
from sar_guard.offline.labelling.sheet_rows import read_sheet
from sar_guard.offline.labels import JudgeLabel
from sar_guard.offline.recording.trace_log import TraceLog
from sar_guard.offline.reports.sheets import OWN_COLUMNS, write_sheet

_A_PERSONS = ("correct", "reroute_correct", OWN_COLUMNS)


class LabelFile:
    def __init__(self, log: TraceLog, seed: int) -> None:
        self._log, self._seed = log, seed
        self._lines: dict[str, int] = {}
        self.labels: dict[str, JudgeLabel] = {}
        """By the row's key."""
        for line, row in log.rows("label of a judge", "judge", dict):
            try:
                persons_labels(row)
            except ValueError as error:
                raise DataError(f"line {line}: {error}") from None
            if (label := judges_label_in(row)) is None:
                raise DataError(f"line {line} has no judge's label; mend it, or choose another file with -o")
            if (drawn_by := getattr(label, "seed", seed)) != seed:
                raise DataError(f"its sample was drawn with --seed {drawn_by}; keep that, or choose another file")
            self._lines[key_of(row)], self.labels[key_of(row)] = line, label

    def begin(self, judge: str, sample: Iterable[Row]) -> None:
        """Rows that are there gain the labels that a person has given them in the input since."""
        if others := {label.model for label in self.labels.values()} - {judge}:
            raise DataError(f"it holds the labels of {min(others)}, not of {judge}; choose another file with -o")
        given = {self._lines[key]: persons_labels(row) for row in sample if (key := key_of(row)) in self._lines}
        changed = {}
        for line, row in self._log.rows("label of a judge", "judge", dict):
            own = persons_labels(row)
            if added := {name: label for name, label in given.get(line, {}).items() if name not in own}:
                changed[line] = row | added
        self._log.mend(changed)

    def append(self, row: Row, label: JudgeLabel) -> None:
        self._log.append_row(row["id"], row | {"judge": label.model_dump(mode="json") | {"seed": self._seed}})
        self.labels[key_of(row)] = label

    def check_sheet(self, path: Path, encoding: str | None) -> dict[str, Row]:
        """The rows of the sheet that an earlier run wrote, by key. Any other sheet is refused."""
        if not path.exists() or not path.stat().st_size:
            return {}
        try:
            rows = {key_of(row): row for _, row in read_sheet(path, encoding)}
        except DataError as error:
            raise DataError(f"it exists, and may hold labels, but cannot be read back: {error}") from None
        if not rows or rows.keys() - self.labels.keys():
            raise DataError("it exists, with rows that this judge did not label; choose another file with -o")
        return rows

    def write_sheet(self, path: Path, encoding: str | None) -> None:
        """What a person has filled in stays, with any columns of their own. A kill leaves the old sheet or the new."""
        filled = self.check_sheet(path, encoding)
        if filled and filled.keys() == self.labels.keys():
            return
        rows = [row for _, row in self._log.rows("label of a judge", "judge", dict)]
        copy = path.with_name(f"{path.name}.new")
        write_sheet(copy, [_with_cells(row, filled.get(key_of(row))) for row in rows])
        if path.exists():
            shutil.copymode(path, copy)
        copy.replace(path)


def _with_cells(row: Row, filled: Row | None) -> Row:
    if filled is None:
        return row
    return row | {name: filled[name] for name in (*_A_PERSONS, "answers") if name in filled}
