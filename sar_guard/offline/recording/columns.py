"""Finds the fields of a question among a row's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from string import ascii_lowercase
from typing import Any

from sar_guard.offline.data_file import DataError, column_key
from sar_guard.offline.recording import layouts

_USUAL_COLUMNS = {
    "question": ("question", "query", "prompt"),
    "answers": ("answers", "answer", "correct_answer", "accepted_answers", "expected_answer", "reference"),
    "context": ("context", "passage"),
    "options": ("options", "choices"),
    "id": ("id", "question_id"),
}


@dataclass(frozen=True)
class Columns:
    named: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The user's columns for a field. Answers and options may have several."""
    separator: str | None = None
    """Between the items of a list that is written in one cell."""
    first_option: int | None = None
    """The number of the first option, where answers are numbers."""

    @property
    def known(self) -> set[str]:
        named = {column_key(name.partition(".")[0]) for names in self.named.values() for name in names}
        return {*named, *layouts.COLUMNS, *(name for names in _USUAL_COLUMNS.values() for name in names)}

    def values(self, fields: Mapping[str, Any], name: str) -> list[Any]:
        if chosen := self.named.get(name):
            return [_look_up(fields, column, name) for column in chosen]
        if name == "options" and (lettered := _lettered_options(fields)):
            return lettered
        found = [fields[column] for column in _USUAL_COLUMNS[name] if column in fields]
        return ([value for value in found if value not in (None, "", [])] or found)[:1]


def _lettered_options(fields: Mapping[str, Any]) -> list[Any]:
    for prefix in ("", "option_", "choice_"):
        names = list(takewhile(fields.__contains__, (prefix + letter for letter in ascii_lowercase)))
        if len(names) > 1:
            return [fields[name] for name in names]
    return []


def _look_up(fields: Mapping[str, Any], column: str, name: str) -> Any:
    """A dot steps into a nested object."""
    if column_key(column) in fields:
        return fields[column_key(column)]
    value: Any = fields
    for step in map(column_key, column.split(".")):
        inner = {column_key(key): item for key, item in value.items()} if isinstance(value, Mapping) else {}
        if step not in inner:
            raise DataError(f"there is no column {column!r} for the {name}; the row has {names_of(fields)}")
        value = inner[step]
    return value


def names_of(fields: Mapping[str, Any]) -> str:
    return f"{', '.join(repr(name) for name in fields if name):.300}" or "no columns"
