"""Splits prose into sentences. A line break ends one too, so an item of a list is a sentence."""

import re

import regex

Span = tuple[int, int]

_END = regex.compile(
    r"""(?<![.!?\u2026])[.!?\u2026]++["'\u201d\u2019)\]*]*+(?:\[\d+\])*+(?=\s++[^\s\p{Ll}])|[\u3002\uff01\uff1f\u0964]++["\u201d\u300d]?|\n"""
)
_SHORTENED = regex.compile(
    r"(?r)(?<![\w'\u00b0])(?:\p{Lu}|\p{Ll}\.\p{Ll}|Mrs?|Ms|Dr|Prof|St|Mt|Gen|Rev|Fig|vs|ca?|approx|Jan|Feb|Aug|Sept?|Oct|Nov|Dec"
    r"|[zdu]|bzw|Nr|ggf|inkl|zzgl|vgl|Mme|Sra?|(?<!I )(?:[Aa]m|[Ii]m|zum|vom|[Dd]e[rnms]|bis|seit|ab) \d\d?)\.\Z"
)
_LIST_MARK = regex.compile(r"\s*(?:\d{1,3}|\p{L})\.")
_LONGEST_SHORTENING = 12


def sentences_of(text: str) -> list[Span]:
    """Spans with no space at their ends, which hold all the rest of the text. Later text never moves an earlier one."""
    spans, start = [], 0
    for end in (*(match.end() for match in _END.finditer(text)), len(text)):
        goes_on = _SHORTENED.search(text, max(start, end - _LONGEST_SHORTENING), end) or _LIST_MARK.fullmatch(
            text, start, end
        )
        if goes_on and end < len(text):
            continue
        piece = text[start:end]
        if piece.strip():
            spans.append((end - len(piece.lstrip()), start + len(piece.rstrip())))
        start = end
    return spans


def is_aside(sentence: str) -> bool:
    """Such as "Sure!", which says nothing without the sentences after it."""
    return bool(re.fullmatch(r"\W*(?:sure|certainly|of course|ok(?:ay)?|yes|no)?\W*", sentence, re.IGNORECASE))
