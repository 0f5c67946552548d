"""Finds the column of a ready table that names the prompts. It may stand anywhere."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sar_guard.offline.data_file import column_key

_PROMPT = r"(?:prompt|question|query|input|task|(?:test_)?case|item)s?"
_OF_PROMPTS = re.compile(rf"{_PROMPT}(?:_name|_text)?")
_OF_NUMBERING = re.compile(rf"(?:(?:{_PROMPT}|row|test)_?)?(?:id|no\.?|nr\.?|num|number|index|#)|row|unnamed:_0")
_OF_NOTES = re.compile(r"(?:note|comment|remark)s?")
_FEWEST_COUNTED = 4


class Column(NamedTuple):
    name: str
    texts: int
    """How many of its cells hold something other than a number."""
    numbers: list[str]

    @property
    def filled(self) -> int:
        return self.texts + len(self.numbers)

    @property
    def holds_text(self) -> bool:
        return self.texts > len(self.numbers)

    @property
    def is_headed_prompt(self) -> bool:
        return bool(_OF_PROMPTS.fullmatch(column_key(self.name)))

    @property
    def is_headed_number(self) -> bool:
        return bool(_OF_NUMBERING.fullmatch(column_key(self.name)))

    @property
    def is_headed_notes(self) -> bool:
        return bool(_OF_NOTES.fullmatch(column_key(self.name)))

    @property
    def may_be_a_system(self) -> bool:
        return bool(self.numbers) and not (self.holds_text or self.is_headed_prompt or self.is_headed_number)

    @property
    def counts_the_rows(self) -> bool:
        counts = ([str(start + step) for step in range(len(self.numbers))] for start in (0, 1))
        return len(self.numbers) >= _FEWEST_COUNTED and self.numbers in counts


def numbers_the_rows(columns: Sequence[Column], at: int) -> bool:
    """A system's values too may run 1, 2, 3, so without a telling header that counts only where two systems remain."""
    if columns[at].is_headed_number or (at == 0 and columns[at].is_headed_prompt):
        return True
    return at == 0 and columns[at].counts_the_rows and sum(column.may_be_a_system for column in columns) > 2


def prompt_column(columns: Sequence[Column], baseline: str) -> int | None:
    """None if no header and no text points to one."""
    others = {
        at: column
        for at, column in enumerate(columns)
        if column.filled and (column.holds_text or column_key(column.name) != column_key(baseline))
    }
    rows = max((len(column.numbers) for column in columns), default=0)
    # The fullest first, since a column of remarks has gaps.
    texts = sorted((at for at, column in others.items() if column.holds_text), key=lambda at: -columns[at].filled)
    names = [at for at in texts if 2 * columns[at].filled > rows and not columns[at].is_headed_notes]
    first = others.get(0)
    is_first = first and (names[:1] == [0] or not first.name or numbers_the_rows(columns, 0))
    likeliest_first = [
        *(at for at in texts if columns[at].is_headed_prompt),
        *([0] if is_first else []),
        *(at for at, column in others.items() if column.is_headed_prompt or column.is_headed_number),
        *names,
        *([] if first and not first.holds_text else texts),
    ]
    return next(iter(likeliest_first), None)
