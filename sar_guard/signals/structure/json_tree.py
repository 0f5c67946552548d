"""Reads JSON as a tree whose values know where they were written."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from sar_guard.core.errors import ScoringError
from sar_guard.core.json_text import DECODER, OPENING
from sar_guard.core.limits import MAX_DEPTH

_LEXEME = re.compile(
    r"""[\s,:]*("(?:[^"\\]|\\.)*+"|-?\d+(?:\.\d+)?(?:[eE][+-]?\d{1,6})?|true|false|null|NaN|-?Infinity|[{}\[\]])"""
)


class Value(NamedTuple):
    """A string, number, boolean or null. Its span leaves out the quotes, and ends at 0 if it was not found."""

    value: str | Decimal | bool | None
    start: int = 0
    end: int = 0


Tree = Value | dict[str, "Tree"] | list["Tree"]


def read_json(text: str) -> Tree | None:
    """Of a text that was cut off, the values that are whole."""
    opening = OPENING.match(text)
    return opening and tree_at(text, opening.end())


def tree_at(text: str, start: int) -> Tree | None:
    return _tree(_lexemes(text, start), 0)


def _lexemes(text: str, at: int) -> Iterator[re.Match[str]]:
    while lexeme := _LEXEME.match(text, at):
        yield lexeme
        at = lexeme.end()


def _tree(lexemes: Iterator[re.Match[str]], depth: int) -> Tree | None:
    """None at the end of an object, a list or the text."""
    check_depth(depth)
    if (lexeme := next(lexemes, None)) is None or lexeme[1] in "}]":
        return None
    if lexeme[1] in "{[":
        items = list(iter(lambda: _tree(lexemes, depth + 1), None))
        pairs = zip(items[::2], items[1::2], strict=False)
        return items if lexeme[1] == "[" else {str(key.value): item for key, item in pairs if isinstance(key, Value)}
    start, end = lexeme.span(1)
    if lexeme[1][-1].isdigit():
        return Value(Decimal(lexeme[1]), start, end)
    try:
        value = DECODER.decode(lexeme[1])
    except ValueError:
        return None
    return Value(value, start + 1, max(end - 1, start + 2)) if isinstance(value, str) else Value(value, start, end)


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ScoringError(f"a structure is nested over {MAX_DEPTH} deep")
