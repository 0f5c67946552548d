"""One value of a structure: how far another agrees with it, and how hard it was to write."""

import json
import math
import re
from functools import lru_cache
from typing import Any

from rapidfuzz.distance import Prefix

from sar_guard.signals.structure.json_tree import Value
from sar_guard.signals.text.rouge import rouge_l
from sar_guard.signals.text.terms import NOT, terms_of
from sar_guard.signals.text.token_spans import TokenSpans

# A longer string is prose, which has many right wordings.
_NAME_WORDS = 4
_ARTICLE = re.compile(r"^\s*(?:the|an?) (?=\w)", re.IGNORECASE)


def agreement(first: Value, second: Value, *, is_choice: bool, is_argument: bool) -> float:
    """Only a free string has degrees. As a tool's argument it may be a path or a key, so its spelling counts."""
    if type(first.value) is type(second.value) and first.value == second.value:
        return 1.0
    if is_choice or not isinstance(first.value, str) or not isinstance(second.value, str):
        return 0.0
    own, other = _words(first.value), _words(second.value)
    if len(own) > _NAME_WORDS:
        return min(_of_words(own, other), 0.5 if is_argument else 1.0)
    if _name(first.value) == _name(second.value):
        return 0.5 if is_argument else 1.0
    has_digits = any(map(str.isdigit, first.value))
    return (
        0.0 if is_argument or (has_digits and own != other and {*own} == {*other}) else min(_of_words(own, other), 0.5)
    )


def are_free_text(first: Value, second: Value) -> bool:
    """Both have several words and the same numbers, and one is more than a name."""
    if not isinstance(first.value, str) or not isinstance(second.value, str):
        return False
    own, other = _words(first.value), _words(second.value)
    has_same_numbers = not any(any(map(str.isdigit, word)) for word in set(own) ^ set(other))
    lengths = [
        len(text.split()) if text.isascii() else len(words)
        for text, words in ((first.value, own), (second.value, other))
    ]
    return has_same_numbers and min(lengths) > 1 and max(lengths) > 2


def surprise(value: Value, spelling: TokenSpans, choices: list[Any] | None) -> float:
    """The -log p of the tokens that the model was free to choose. NaN if they were not found."""
    own = _spelled(value.value)
    rivals = None if choices is None else set(map(_spelled, choices)) - {own}
    if rivals == set():
        return 0.0
    if not value.end:
        return math.nan
    if rivals is None:
        words = len(_words(value.value)) if isinstance(value.value, str) else 1
        return spelling.surprise(value.start, value.end) / max(1, words / _NAME_WORDS)
    # Once no other choice begins this way, the grammar writes the rest.
    decisive = 1 + max(Prefix.similarity(own, rival) for rival in rivals)
    found = spelling.surprise(value.start, min(value.end, value.start + decisive))
    # One of true and false is right, however the model would have spelled it. Of other choices, none may be.
    return min(found, math.log(2)) if isinstance(value.value, bool) else found


def _of_words(first: tuple[str, ...], second: tuple[str, ...]) -> float:
    if first == second:
        return 1.0
    differences = set(first) ^ set(second)
    if any(word == NOT or any(map(str.isdigit, word)) for word in differences):
        return 0.0
    if len(first) > _NAME_WORDS:
        return rouge_l(list(first), list(second))
    return 0.5 if differences <= set(first) or differences <= set(second) else 0.0


@lru_cache(maxsize=1024)
def _words(text: str) -> tuple[str, ...]:
    return tuple(term.key for term in terms_of(text) if not term.is_filler) or (text.strip().casefold(),)


def _name(text: str) -> tuple[str, ...]:
    """In a name, a plural or a small word may be all the difference, but an article in front is none."""
    return tuple(term.text for term in terms_of(_ARTICLE.sub("", text))) or (text.strip(),)


def _spelled(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str).strip('"')
