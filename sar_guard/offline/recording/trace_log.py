"""The file that a recording appends to, and resumes from."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sar_guard.core.records import Trace
from sar_guard.offline.data_file import DataError

_ROW_START = b'{"id": '


class TraceLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("a+b")
        self._torn_at: int | None = None

    def rows(self, kind: str = "trace", key: str = "samples", of: type = list) -> Iterator[tuple[int, dict[str, Any]]]:
        """The rows so far, by line, each with `key`. Only the last line can be one that a kill cut short."""
        self._file.seek(0)
        for number, line in enumerate(self._file, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except (RecursionError, ValueError):
                if not line.endswith(b"\n") and _ROW_START.startswith(line[: len(_ROW_START)]):
                    self._torn_at = self._file.tell() - len(line)
                    return
                row = None
            if not isinstance(row, dict) or "id" not in row or not isinstance(row.get(key), of):
                raise DataError(f"line {number} is not a recorded {kind}; mend it, or choose another file to write to")
            yield number, row

    def mend(self, changed: Mapping[int, dict[str, Any]]) -> None:
        """Replace these lines, and end after a whole row. Call it once `rows` were read and found to belong here."""
        if self._torn_at is not None:
            self._file.truncate(self._torn_at)
        if size := self._file.seek(0, os.SEEK_END):
            self._file.seek(size - 1)
            if self._file.read(1) != b"\n":
                self._write(b"\n")
        if changed:
            self._rewrite(changed)

    def append(self, trace: Trace) -> None:
        self.append_row(trace.id, trace.model_dump(mode="json", exclude_none=True))

    def append_row(self, identity: object, row: Mapping[str, Any]) -> None:
        self._write(_line({"id": identity, **row}))

    def close(self) -> None:
        self._file.close()

    def _rewrite(self, changed: Mapping[int, dict[str, Any]]) -> None:
        """Through a copy, so that a kill leaves the old file or the new one."""
        copy = self._path.with_name(self._path.name + ".new")
        self._file.seek(0)
        with copy.open("wb") as file:
            file.writelines(_line(changed[at]) if at in changed else line for at, line in enumerate(self._file, 1))
            file.flush()
            os.fsync(file.fileno())
        shutil.copymode(self._path, copy)
        self.close()
        self._file = copy.replace(self._path).open("a+b")

    def _write(self, content: bytes) -> None:
        self._file.write(content)
        self._file.flush()
        os.fsync(self._file.fileno())


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"


@contextmanager
def open_log(path: Path) -> Iterator[TraceLog]:
    """One writer at a time, or two would record the same questions. The system frees the lock of a killed one."""
    if path.exists() and not path.is_file():
        raise DataError("it is not a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(f"{path.resolve()}.lock", timeout=0), closing(TraceLog(path.resolve())) as log:
            yield log
    except Timeout:
        raise DataError("another recording is writing to it") from None
