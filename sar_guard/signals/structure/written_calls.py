"""Finds the name and the arguments of each tool call in the markup that the model wrote."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from sar_guard.core.json_text import DECODER
from sar_guard.core.records import Generation
from sar_guard.signals.structure.json_tree import Tree, Value, check_depth, tree_at

_NO_LETTER_BEFORE, _NO_LETTER_BEHIND = "(?<![A-Za-z0-9_])", "(?![A-Za-z0-9_])"
# A sign such as "=" or ">", or an attribute; then any tags, attributes and signs.
_MARKUP = r"""(?=[\s\\"']*(?:[^\w\s\\"',.]|(?<=\s)\w+="))(?:<[^<>]{0,80}>|\w+="[^"]{0,40}"|[^\w<]){0,40}?"""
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
    check_depth(depth)
    named = _as_word(_spellings(key)).search(text, start) if key is not None else None
    if isinstance(given, Mapping):
        inside = named.end() if named else start
        found = {str(name): _search(item, text, inside, depth + 1, str(name)) for name, item in given.items()}
        return {name: tree for name, (tree, _) in found.items()}, max((at for _, at in found.values()), default=start)
    if isinstance(given, list):
        items, start = [], named.end() if named else start
        for item in given:
            tree, start = _search(item, text, start, depth + 1)
            items.append(tree)
        return items, start
    value = Decimal(str(given)) if type(given) in (int, float) else given
    # Only markup stands between a key and its value, so the same words in the model's reasoning do not count.
    before = rf"{_NO_LETTER_BEFORE}{_spellings(key)}{_MARKUP}" if named else _NO_LETTER_BEFORE if start else "(?!)"
    if at := re.compile(rf"{before}({_spellings(given)}){_NO_LETTER_BEHIND}").search(text, start):
        return Value(value, at.start(1), max(at.end(1), at.start(1) + 1)), at.end()
    return Value(value), start


def _spellings(given: object) -> str:
    """A pattern for it as Python or JSON would write it. A character outside ASCII may be garbled."""
    as_json = (json.dumps(given, ensure_ascii=escapes, default=str) for escapes in (False, True))
    texts = {str(given).strip(), *(text[1:-1] if isinstance(given, str) else text for text in as_json)}
    texts |= {str(given).removesuffix(".0")} if isinstance(given, float) else set()
    texts |= {f"{given}.0"} if type(given) is int else set()
    patterns = (_OUTSIDE_ASCII.sub(_or_garbled, re.escape(text)) for text in sorted(texts, key=len, reverse=True))
    return f"(?:{'|'.join(patterns)})"


def _or_garbled(run: re.Match[str]) -> str:
    return rf"(?:{run[0]}|(?=[^\x00-\x7f]*\ufffd)[^\x00-\x7f]++)"
