"""Pulls the key items out of a response."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

from sar_guard.core import extras
from sar_guard.core.json_text import DECODER, OPENING, is_json
from sar_guard.models.similarity.protocol import UNSPACED
from sar_guard.offline.variability.responses import written

Items = Iterable[str] | re.Pattern[str] | str | Callable[[str], Iterable[Any]] | None
Extractor = Callable[[str], list[str] | None]
"""None is for a response that could not be read."""

_IN_A_WORD = rf"[^\W{UNSPACED}]"


def extractor(items: Items) -> Extractor:
    if items is None:
        return lambda text: [text] if text else []
    if isinstance(items, re.Pattern):
        return lambda text: [
            " ".join(filter(None, match.groups())) or match[0] for match in items.finditer(text) if match[0]
        ]
    if isinstance(items, str):
        return _at_path(items)
    return _by_function(items) if callable(items) else _of_terms(items)


def plain(text: str) -> str:
    """Case and spacing make no variant."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u2019", "'").casefold().split())


def _of_terms(terms: Iterable[str]) -> Extractor:
    """Whole words, in the order of their first mention. The longest term wins, so York is not found in New York."""
    given = list(terms)
    if not given or not all(isinstance(term, str) and term.strip() for term in given):
        raise ValueError("the terms must be a list of texts, none of them empty")
    # A capital letter alone is a name, which the article "a" is not.
    letters = {term.strip() for term in given if re.fullmatch("[A-Z]", term.strip())}
    spelled = {plain(term): term.strip() for term in given}
    longest_first = sorted(spelled.values(), key=len, reverse=True)
    pattern = re.compile("|".join(_whole(term, exact=term in letters) for term in longest_first), re.IGNORECASE)

    def find(text: str) -> list[str]:
        found = pattern.findall(unicodedata.normalize("NFC", text).replace("\u2019", "'"))
        return list(dict.fromkeys(spelled.get(plain(each), each) for each in found))

    return find


def _whole(term: str, *, exact: bool) -> str:
    words = r"\s+".join(map(re.escape, unicodedata.normalize("NFC", term).replace("\u2019", "'").split()))
    before = f"(?<!{_IN_A_WORD})" if re.match(_IN_A_WORD, term) else ""
    after = f"(?!{_IN_A_WORD}|[+#])" if re.match(_IN_A_WORD, term[-1]) else ""
    return before + (f"(?-i:{words})" if exact else words) + after


def _at_path(path: str) -> Extractor:
    if not path.startswith("$"):
        raise ValueError("a JSON path begins with $; give terms as a list, and a regular expression compiled")
    extras.require("evaluation", "jsonpath")
    import jsonpath

    try:
        query = jsonpath.compile(path)
    except jsonpath.JSONPathError as error:
        raise ValueError(f"{path!r} is not a JSON path: {error.message}") from None

    def find(text: str) -> list[str] | None:
        if not is_json(text):  # A model may say a few words first.
            text = text[first.start() :] if (first := re.search(r"```|[{\[]", text)) else text
        if not is_json(text) or not (opening := OPENING.match(text)):
            return None
        found = query.findall(DECODER.raw_decode(text, opening.end())[0])
        return [_item(item) for each in found for item in (each if isinstance(each, list) else [each])]

    return find


def _by_function(function: Callable[[str], Iterable[Any]]) -> Extractor:
    def find(text: str) -> list[str]:
        found = function(text)
        if isinstance(found, set | frozenset):  # Its order is an accident.
            return sorted(map(_item, found))
        is_one = isinstance(found, str | dict) or not isinstance(found, Iterable)
        return [] if found is None else [_item(found)] if is_one else list(map(_item, found))

    return find


def _item(value: object) -> str:
    return json.dumps(int(value)) if isinstance(value, float) and value.is_integer() else written(value)
