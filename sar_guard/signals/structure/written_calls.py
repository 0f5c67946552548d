"""Finds the name and the arguments of each tool call in the markup that the model wrote."""

import html
import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from sar_guard.core.json_text import DECODER
from sar_guard.core.records import Generation
from sar_guard.signals.structure.json_tree import Tree, Value, check_depth, tree_at

_NO_LETTER_BEFORE, _NO_LETTER_BEHIND = "(?<![A-Za-z0-9_])", "(?![A-Za-z0-9_])"
_SIGN_FOLLOWS = r"""(?=[\s\\"']*(?:[^\w\s\\"',.]|(?<=\s)\w+="))"""  # Such as "=" or ">", or an attribute.
_MARKUP = r"""(?:<[^<>]{0,80}>|\w+="[^"]{0,40}"|[^\w<]){0,80}?"""
_NUMBER = r"-?\d{1,400}+(?:\.\d{1,400}+)?+(?:[eE][+-]?\d{1,4}+)?+"
_OUTSIDE_ASCII = re.compile(r"[^\x00-\x7f]+")
_MOST_PLACES = 16  # For a tool's name, which its arguments and the reasoning may repeat.


class Call(NamedTuple):
    name: Value
    arguments: Tree | None
    """None if they are not JSON."""


def read_calls(generation: Generation) -> list[Call]:
    """The server has parsed each call out of the model's own markup, so its values are looked for in that."""
    text, calls = generation.text, []
    end = len(text)
    for call in reversed(generation.calls):  # From the end, since reasoning may come first.
        name, given = str(call["name"] or ""), call.get("args", {})
        arguments, start = _find_arguments(text, given, name, end) if isinstance(given, Mapping) else (None, end)
        places = _places(name, text, end)
        at = next((at for at in places if at < start), places[-1] if places else -1)
        calls.append(Call(Value(name, at, at + len(name)) if at >= 0 else Value(name), arguments))
        end = min(start, at) if at >= 0 else start
    return calls[::-1]


def text_beside(generation: Generation) -> str:
    """What the model said beside its calls: its `content`, or else what stands before their markup."""
    if isinstance(content := generation.extra("content"), str):
        return content
    text, calls = generation.text, read_calls(generation)
    if not calls or not (calls[0].name.end or text.lstrip().startswith(("{", "["))):
        return text
    before = text[: calls[0].name.start]
    return re.split(r"[<{\[]|```", before)[0] if re.search(r"[<{\[]|```", before) else ""


def _find_arguments(text: str, given: Mapping[str, Any], name: str, end: int) -> tuple[Tree, int]:
    start = end
    while (start := text.rfind("{", 0, start)) >= 0:
        try:
            if DECODER.raw_decode(text, start)[0] == given:
                return tree_at(text, start) or {}, start
        except (RecursionError, ValueError):
            continue
    # Some models write XML or Python: the name then comes first, and each value follows its key.
    starts = [at + len(name) for at in _places(name, text, end)] or [0]
    tries = [(_search(given, text[:end], start, 0)[0], start) for start in starts]
    return min(tries, key=lambda each: _lost_values(each[0]))


def _places(name: str, text: str, end: int) -> list[int]:
    """Where the name stands as a word, the last place first."""
    return (
        [found.start() for found in _as_word(re.escape(name)).finditer(text, 0, end)][: -_MOST_PLACES - 1 : -1]
        if name
        else []
    )


def _as_word(pattern: str) -> re.Pattern[str]:
    return re.compile(f"{_NO_LETTER_BEFORE}(?:{pattern}){_NO_LETTER_BEHIND}")


def _lost_values(tree: Tree) -> int:
    if isinstance(tree, Value):
        return not tree.end
    return sum(map(_lost_values, tree.values() if isinstance(tree, dict) else tree))


def _search(given: Any, text: str, start: int, depth: int, key: str | None = None) -> tuple[Tree, int]:
    """Only markup stands before a value, so it is never taken from the reasoning, or from another value."""
    check_depth(depth)
    if key is not None:
        named = _key_pattern(key).search(text, start)
        if not named and not start:
            return _search(given, "", 0, depth)
        start = named.end() if named else start
    if isinstance(given, Mapping):
        found, end = {}, start
        for name, item in given.items():  # Where no key is written, the values come in order.
            is_named = _key_pattern(str(name)).search(text, start)
            found[str(name)], behind = _search(item, text, start if is_named else end, depth + 1, str(name))
            end = max(end, behind)
        return found, end
    if isinstance(given, list):
        items = []
        for item in given:
            tree, start = _search(item, text, start, depth + 1)
            items.append(tree)
        return items, start
    is_number = type(given) in (int, float)
    value = Decimal(str(given)) if is_number else given
    at = re.compile(f"{_MARKUP}({_NUMBER if is_number else _spellings(given)}){_NO_LETTER_BEHIND}").match(text, start)
    if at and (not is_number or Decimal(at[1]) == value):
        return Value(value, at.start(1), max(at.end(1), at.start(1) + 1)), at.end()
    return Value(value), start


def _key_pattern(key: str) -> re.Pattern[str]:
    return re.compile(f"{_NO_LETTER_BEFORE}{_spellings(key)}{_SIGN_FOLLOWS}")


def _spellings(given: object) -> str:
    """A pattern for it as JSON, Python or XML would write it. A character outside ASCII may be garbled."""
    quoted = (json.dumps(given, ensure_ascii=False, default=str), json.dumps(given, default=str), repr(given))
    texts = {text[1:-1] if isinstance(given, str) else text for text in quoted}
    texts |= {plain := str(given).strip(), html.escape(plain, quote=False), plain.replace("'", "\\'")}
    patterns = (_OUTSIDE_ASCII.sub(_or_garbled, re.escape(text)) for text in sorted(texts, key=len, reverse=True))
    return f"(?:{'|'.join(patterns)})"


def _or_garbled(run: re.Match[str]) -> str:
    """A garbled character has two pieces or more."""
    return rf"(?:{run[0]}|(?=[^\x00-\x7f]*\ufffd)[^\x00-\x7f]{{{len(run[0]) + 1},}}+)"
