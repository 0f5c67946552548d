"""A user who adds labels until a goal is certified gets several chances to be lucky. So the tries share the risk."""

import json
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from pydantic import BaseModel, ValidationError

from sar_guard.core.records import Trace
from sar_guard.offline.calibration.labelled_rows import Labelled, Logged
from sar_guard.offline.data_file import DataError

LEDGER = ".sar-guard-tries.jsonl"

_REMEMBERED = 16


def share_of_the_risk(attempt: int) -> float:
    """75%, 16%, 4% and ever less. However many tries there are, these add up to less than all."""
    return _left_after(attempt - 1) - _left_after(attempt)


def _left_after(tries: int) -> float:
    return float(0.25 / tries**1.5) if tries else 1.0


class Try(BaseModel):
    """Enough to know its labels again. It holds no text."""

    attempt: int
    size: int
    some: list[str]
    """The lowest digests of the labelled answers, and so a random part of them."""

    def shares_most_with(self, digests: set[str]) -> bool:
        """Of the fewer labels, since between tries a user may drop some as well as add others."""
        highest, shared = max(self.some, default=""), len(digests.intersection(self.some))
        return 2 * shared > min(len(self.some), sum(each <= highest for each in digests))


class Ledger:
    """The tries whose profiles were to go in one folder."""

    def __init__(self, folder: Path, claim: str, rows: Iterable[Labelled]) -> None:
        self._path, rows = folder / LEDGER, list(rows)
        digests = {_digest(claim, row) for row in rows if _was_labelled(row)}
        self._some, self._size = sorted(digests)[:_REMEMBERED], len(digests) + len(rows)
        self._earlier = [each for each in self._read() if each.shares_most_with(digests)]

    @property
    def attempt(self) -> int:
        """The same labels again are the same try."""
        same = (each.attempt for each in self._earlier if (each.size, each.some) == (self._size, self._some))
        return max(same, default=self.next_attempt)

    @property
    def next_attempt(self) -> int:
        return 1 + max((each.attempt for each in self._earlier), default=0)

    def note(self, attempt: int) -> None:
        if (this := Try(attempt=attempt, size=self._size, some=self._some)) not in self._earlier:
            with self._path.open("a") as file:
                print(this.model_dump_json(), file=file)

    def _read(self) -> list[Try]:
        with suppress(FileNotFoundError, NotADirectoryError):
            try:
                return [Try.model_validate_json(line) for line in self._path.read_bytes().splitlines() if line.strip()]
            except ValidationError:
                raise DataError(f"{self._path} is damaged; remove it, and count the tries with --attempt") from None
        return []


def _was_labelled(row: Labelled) -> bool:
    """Which of the withheld answers count as wrong changes with the number of labels."""
    return row.labels.correct is not None and not (isinstance(row.answer, Logged) and row.answer.is_withheld)


def _digest(claim: str, row: Labelled) -> str:
    answer = row.answer
    said = (answer.question, answer.answer.text) if isinstance(answer, Trace) else answer and answer.confidence
    return blake2b(json.dumps([claim, row.id, said]).encode(), digest_size=6).hexdigest()
