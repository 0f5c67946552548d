"""Splits a text into words, numbers and signs, so that -5 is not 5 and C++ is not C#."""

import unicodedata
from functools import lru_cache
from typing import NamedTuple

import regex

from sar_guard.models.similarity.protocol import UNSPACED

NOT = "not"

_QUESTION_WORDS = 64
_LONGEST_WORD = 128
_LONGEST_KEPT = 2000

_LETTERS = rf"[^\W_{UNSPACED}]+"
_NUMBER = r"(?:(?<![\w)])[-\u2212\u2013]\p{Sc}?)?(?:(?<![\w.])\.)?\d+(?:[.,:/]\d+)*"
_SIGN = r"[\p{Sm}\p{Sc}\p{So}#%]|(?<=\w)[*/^](?=\w)|(?<=\b\p{Lu}{1,2})-(?!\w)"
_TERM = regex.compile(rf"{_NUMBER}|(?=\w)[{UNSPACED}]|{_LETTERS}(?:['\u2019]{_LETTERS})*|{_SIGN}")
_ARTICLE = regex.compile(r"(?<!\w )A \w")  # Not the A of "vitamin A is", or of "A."
_SPELLINGS = str.maketrans("\u2212\u2013\u2019", "--'")
_THOUSANDS = regex.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_FILLER_WORDS = (
    "a an the of in on at to for by with and as than is are was were be been has have had do does can will"
    " it its they them their this that these those which who what also such like called known named referred term"
)
_FILLER = frozenset(_FILLER_WORDS.split())
_NEGATION_WORDS = (
    "no not never none nothing neither nor non without cannot"
    " nein nicht nichts nie niemals kein keine keinen keinem keiner ohne pas jamais aucun aucune nunca ninguno ninguna"
    " n\u00e3o niet geen nee \u043d\u0435 \u043d\u0435\u0442 \u4e0d \u6ca1 \u6c92 \u65e0 \u7121 \u5426"
)
_NEGATIONS = frozenset(_NEGATION_WORDS.split())


class Term(NamedTuple):
    text: str
    """Without case, a possessive, or what a number can be written without."""
    is_filler: bool
    start: int
    end: int

    @property
    def key(self) -> str:
        """The same for a word and its plural, and for all negations."""
        if self.text in _NEGATIONS or self.text.endswith("n't"):
            return NOT
        return self.text.removesuffix("s") if len(self.text) > 3 and not self.text.endswith("ss") else self.text


def terms_of(text: str) -> tuple[Term, ...]:
    return _kept_terms_of(text) if len(text) <= _LONGEST_KEPT else _terms_of(text)


def _terms_of(text: str) -> tuple[Term, ...]:
    terms = []
    for match in _TERM.finditer(text):
        plain = _plain(match[0])
        is_the_letter = match[0] == "A" and not _ARTICLE.match(text, match.start())
        terms.append(Term(plain, plain in _FILLER and not is_the_letter, *match.span()))
    return tuple(terms)


_kept_terms_of = lru_cache(maxsize=16)(_terms_of)  # Judging one claim reads it, and each sample, several times.


@lru_cache(maxsize=8)  # Each sample is read beside the same question.
def asked_words(question: str) -> frozenset[str]:
    """Only the question's end counts, as for SAR: a passage in front would hold the answer's own words."""
    asked = terms_of(question[-_QUESTION_WORDS * _LONGEST_WORD :])[-_QUESTION_WORDS:]
    return frozenset(term.key for term in asked if not term.is_filler)


def _plain(term: str) -> str:
    if term.isascii() and term.isalpha():
        return term.lower()
    plain = unicodedata.normalize("NFKC", term).casefold().translate(_SPELLINGS).removesuffix("'s")
    return (plain.replace(",", "") if _THOUSANDS.fullmatch(plain) else plain).removesuffix(".0") or plain
