"""The verdict log."""

import os
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from sar_guard.core.errors import logger
from sar_guard.core.limits import check_count
from sar_guard.core.records import Record
from sar_guard.telemetry.background import BackgroundSink, Redact

_WAIT_FOR_LOCK_SECONDS = 10


class JsonLinesSink(BackgroundSink):
    """Appends each record to a file, as one line of JSON. This is the log that the commands read.

    Several processes may share the file. To label the log later, pass `texts=True`.

    Args:
        path: The file. Its folder is made if need be.
        max_bytes: The size at which the file is rotated, by default 100 MB. It becomes PATH.1, the former PATH.1
            becomes PATH.2, and so on. If the folder does not allow that, the file grows on, with a warning.
        backups: How many rotated files are kept. Older ones are deleted.
        texts: Keep the prompt, the question, the documents and the answers. An answer that this guard withholds is
            never kept.
        redact: A function that each of those texts goes through first. If it raises, the record has no texts.

    Raises:
        OSError: The file cannot be written.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        max_bytes: int = 100 * 2**20,
        backups: int = 10,
        texts: bool = False,
        redact: Redact | None = None,
    ) -> None:
        check_count("max_bytes", max_bytes, 1, 2**50)
        check_count("backups", backups, 1, 10_000)
        super().__init__(self._append, texts=texts, redact=redact)
        self._path, self._max_bytes, self._backups = Path(path).resolve(), max_bytes, backups
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if self._path.exists() and not self._path.is_file():
            raise OSError(f"{path} is not a regular file; for a stream, use LoggingSink")
        self._path.open("a+b").close()
        self._has_warned = False

    def _append(self, record: Record) -> None:
        line = record.line().encode() + b"\n"
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(self._path.with_name(f".{self._path.name}.lock"), _WAIT_FOR_LOCK_SECONDS))
                if self._is_too_full_for(line):
                    self._rotate()
            except OSError as error:  # Only rotating needs the folder and the lock: one appending write is whole.
                if not self._has_warned and self._is_too_full_for(line):
                    self._has_warned = True
                    logger.warning("sar-guard: %s cannot be rotated, so it grows past max_bytes: %s", self._path, error)
            # Opened anew each time, since another process may have rotated it.
            with self._path.open("a+b") as file:
                if file.tell():
                    file.seek(-1, os.SEEK_END)
                    line = line if file.read(1) == b"\n" else b"\n" + line  # A killed writer left half a line.
                file.write(line)

    def _is_too_full_for(self, line: bytes) -> bool:
        size = self._path.stat().st_size if self._path.exists() else 0
        return size > 0 and size + len(line) > self._max_bytes

    def _rotate(self) -> None:
        names = [self._path]
        while len(names) <= self._backups and names[-1].exists():
            names.append(self._path.with_name(f"{self._path.name}.{len(names)}"))
        for index in reversed(range(1, len(names))):
            names[index - 1].replace(names[index])
