"""Reads JSON and tool calls as trees whose values know where they were written."""

import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from sar_guard.core.errors import ScoringError
from sar_guard.core.json_text import DECODER, OPENING
from sar_guard.core.limits import MAX_DEPTH
from sar_guard.core.records import Generation

_LEXEME = re.compile(
    r"""[\s,:]*("(?:[^"\\]|\\.)*+"|-?\d+(?:\.\d+)?(?:[eE][+-]?\d{1,6})?|true|false|null|NaN|-?Infinity|[{}\[\]])"""
)


class Value(NamedTuple):
    """A string, number, boolean or null. Its span leaves out the quotes, and is empty if it was not found."""

    value: str | Decimal | bool | None
    start: int = 0
    end: int = 0


Tree = Value | dict[str, "Tree"] | list["Tree"]


class Call(NamedTuple):
    name: Value
    arguments: Tree | None
    """None if they are not JSON."""


def read_json(text: str) -> Tree | None:
    """Of a text that was cut off, the values that are whole."""
    opening = OPENING.match(text)
    return opening and _tree(_lexemes(text, opening.end()), 0)


def read_calls(generation: Generation) -> list[Call]:
    """The server has parsed each call out of the model's own markup, so its values are looked for in that."""
    text, calls = generation.text, []
    end = len(text)
    for call in reversed(generation.calls):  # From the end, since reasoning may come first.
        name, given = str(call["name"] or ""), call.get("args", {})
        arguments, start = _find_arguments(text, given, name, end) if isinstance(given, Mapping) else (None, end)
        at = text.rfind(name, 0, start)
        at = at if at >= 0 else text.find(name, start, end)
        calls.append(Call(Value(name, at, at + len(name)) if at >= 0 else Value(name), arguments))
        end = min(start, at) if at >= 0 else start
    return calls[::-1]


def _find_arguments(text: str, given: Mapping[str, Any], name: str, end: int) -> tuple[Tree, int]:
    start = end
    while (start := text.rfind("{", 0, start)) >= 0:
        try:
            if DECODER.raw_decode(text, start)[0] == given:
                return _tree(_lexemes(text, start), 0) or {}, start
        except (RecursionError, ValueError):
            continue
    # Some models write XML or Python: each value then follows its key.
    at = text.rfind(name, 0, end)
    start = at + len(name) if at >= 0 else 0
    return _search(given, text[:end], start, 0)[0], start


def _search(given: Any, text: str, start: int, depth: int) -> tuple[Tree, int]:
    _check_depth(depth)
    if isinstance(given, Mapping):
        keys = {key: re.compile(rf"(?<!\w){re.escape(str(key))}(?!\w)").search(text, start) for key in given}
        found = {str(key): _search(given[key], text, at.end() if at else start, depth + 1) for key, at in keys.items()}
        return {key: tree for key, (tree, _) in found.items()}, max((at for _, at in found.values()), default=start)
    if isinstance(given, list):
        items = []
        for item in given:
            tree, start = _search(item, text, start, depth + 1)
            items.append(tree)
        return items, start
    value = Decimal(str(given)) if type(given) in (int, float) else given
    spellings = (
        str(given),
        json.dumps(given, ensure_ascii=False, default=str).strip('"'),
        str(given).removesuffix(".0"),
    )
    spans = [(at, at + len(spelling)) for spelling in spellings if (at := text.find(spelling, start)) >= 0]
    first = min(spans, key=lambda span: span[0], default=None)
    return (Value(value, *first), first[1]) if first else (Value(value), start)


def _lexemes(text: str, at: int) -> Iterator[re.Match[str]]:
    while lexeme := _LEXEME.match(text, at):
        yield lexeme
        at = lexeme.end()


def _tree(lexemes: Iterator[re.Match[str]], depth: int) -> Tree | None:
    """None at the end of an object, a list or the text."""
    _check_depth(depth)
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
    return Value(value, start + 1, end - 1) if isinstance(value, str) else Value(value, start, end)


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ScoringError(f"a structure is nested over {MAX_DEPTH} deep")
