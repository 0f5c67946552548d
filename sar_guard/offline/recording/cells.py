"""Reads what a cell holds: a text, a list of texts, or options with their keys."""

import ast
import json
import math
import re
from collections.abc import Iterable, Mapping
from itertools import count
from string import ascii_lowercase
from typing import Any

from sar_guard.offline.data_file import DataError

_QUOTED_ITEM = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""


def text_of(value: Any, name: str) -> str:
    if isinstance(value, list | dict):
        raise DataError(f"the {name} must be text, not a list or an object; a column such as a.b reaches into one")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = str(value).strip()
    if re.search("[\ud800-\udfff]", text):
        raise DataError(f"the {name} holds half of a surrogate pair, which is not Unicode text")
    return text


def texts_of(cells: list[Any], name: str) -> list[str]:
    return [text_of(item, name) for cell in cells for item in (cell if isinstance(cell, list) else [cell])]


def unpacked(cells: list[Any], separator: str | None) -> list[Any]:
    def unpack(cell: Any) -> Any:
        if isinstance(cell, dict):
            return cell.get("text", cell)
        if not isinstance(cell, str):
            return cell
        written = _written_list(cell.strip())
        return written if written is not None else cell.split(separator) if separator else cell

    return list(map(unpack, cells))


def options_by_key(cells: list[Any], separator: str | None, first_option: int | None) -> dict[str, str]:
    """An empty option keeps its place, or the letters after it would move."""
    keys: Iterable[Any] = ascii_lowercase if first_option is None else count(first_option)
    if len(cells) == 1 and isinstance(given := cells[0], dict):
        keys, cells = (given.get("label", keys), [given["text"]]) if "text" in given else (given, list(given.values()))
    texts = texts_of(unpacked(cells, separator), "options")
    options = {
        option_key(str(key)): text
        for key, text in zip(keys if isinstance(keys, Iterable) else (), texts, strict=False)
        if text
    }
    if len(options) < sum(map(bool, texts)):
        raise DataError("the options need a different letter each; there can be 26, or more with --first-option")
    if len(options) == 1:
        raise DataError("there is one option only; if the cell holds several, name the --separator")
    return options


def option_key(text: str) -> str:
    return text.casefold().strip("().")


def option_meant(answer: str, options: Mapping[str, str], by_key: bool) -> str:
    by_text = {text.casefold(): text for text in options.values()}
    same = answer if answer in options.values() else by_text.get(answer.casefold())
    if found := (None if by_key else same) or options.get(option_key(answer)):
        return found
    raise DataError(
        f"the answer {answer!r:.60} is neither the text nor the letter of an option;"
        " if it is a number, say with --first-option whether they count from 0 or 1"
    )


def _written_list(cell: str) -> list[Any] | None:
    """A list of texts in one cell, as JSON, Python or NumPy writes it. "[0, 1]" is an answer, not a list."""
    if not re.fullmatch(rf"\[\s*(?:{_QUOTED_ITEM}[\s,]*)*\]", cell):
        return None
    try:
        return list(json.loads(cell))
    except ValueError:
        try:
            return [ast.literal_eval(item) for item in re.findall(_QUOTED_ITEM, cell)]
        except (SyntaxError, ValueError):
            return None
