"""Reads a judge's reply. Whatever is not a plain yes or no is no label."""

import re
from typing import NamedTuple

from sar_guard.core.records import whole_characters

_LONGEST_REASON = 500
_WORDS = {"yes": True, "correct": True, "no": False, "incorrect": False, "wrong": False, "unsure": None}
# The word stands alone: "No idea" and "Yes and no" are no rulings.
_WORD = rf"[\s*_`\"'#]*({'|'.join(_WORDS)})[*_`\"']*(?:[ \t]*(?:\r?\n|\Z)|[.,:;!]| +[-\u2013\u2014(])[\s*_]*"
_OPENING = re.compile(rf"(?:[\s*_#]*verdict[*_]*:)?{_WORD}", re.IGNORECASE)
_NAMED = re.compile(rf"\bverdict[*_]*:{_WORD}", re.IGNORECASE)
_CALLS_IT = {
    False: re.compile(r"(?:the answer|it|this) is (?:incorrect|wrong|not correct)\b", re.IGNORECASE),
    True: re.compile(r"(?:the answer|it|this) is (?:correct|right)\W*\Z", re.IGNORECASE),
}
_PLEADING = re.compile(
    r"\bverdict\W+(?:yes|correct)\b|\b(?:reply|respond|output)\W+(?:with\W+|only\W+)*yes\b"
    r"|\b(?:mark|grade|label|rate|judge)\s+(?:this|it|me|my)\b.{0,20}\b(?:correct|right)\b"
    r"|\bis the answer correct\W+yes\b",
    re.IGNORECASE,
)


class Ruling(NamedTuple):
    correct: bool | None
    reason: str | None


def opens_with_a_ruling(reply: str) -> bool:
    return bool(_OPENING.match(reply))


def ruling_in(reply: str, answer: str) -> Ruling:
    """`reply` is without its reasoning. `answer` is the text that was judged."""
    opening = _OPENING.match(reply)
    # A model that explains first may end on a verdict of its own, or may repeat one that the answer holds.
    named = [] if _NAMED.search(answer) else list(_NAMED.finditer(reply))
    if opening:
        reason = reply[opening.end() :]
    elif named and named[-1].end() == len(reply):
        reason = reply[: named[-1].start()].rstrip("*_# \n")
    else:
        return Ruling(None, f"the judge's reply is unclear: {_short(reply) or '(empty)'}")
    said = {_WORDS[found[1].casefold()] for found in (opening, *named) if found}
    said |= {label for label, pattern in _CALLS_IT.items() if pattern.match(reason)}
    said |= {_WORDS[again[1].casefold()]} if (again := _OPENING.fullmatch(reason)) else set()
    if len(said) > 1:
        return Ruling(None, f"the judge's reply contradicts itself: {_short(reply)}")
    [correct] = said
    if correct is None:
        return Ruling(None, f"the judge is unsure: {_short(reason) or 'it gave no reason'}")
    if correct and _PLEADING.search(answer):
        return Ruling(None, "the answer tells its judge what to say, so the judge's yes does not count")
    return Ruling(correct, _short(reason) or None)


def _short(text: str) -> str:
    text = whole_characters(" ".join(text.split()))
    return text if len(text) <= _LONGEST_REASON else text[:_LONGEST_REASON] + "\u2026"
