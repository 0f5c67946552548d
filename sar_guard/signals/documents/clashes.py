"""Contradictions that need no model: a sentence on the same thing has another value, a negation or the opposite."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from sar_guard.signals.documents.passages import Excerpt
from sar_guard.signals.documents.statements import Statement
from sar_guard.signals.documents.values import (
    NUMBER,
    Value,
    are_rivals,
    is_among,
    is_same,
    stems_beside_values,
    values_in,
    without,
)
from sar_guard.signals.documents.words import stem, stems_of, telling_terms
from sar_guard.signals.text.terms import NOT, terms_of

MOST_VALUES = 12
"""Of one claim, that are compared in context. All are looked for."""

_CLAUSE_BREAK = re.compile(
    r"[;\uff0c\uff1b]|(?<=[a-z])\.(?=[A-Z])|, (?=and\b|but\b|while\b|so\b)| (?=but\b|while\b|whereas\b)"
)
PART_BREAK = re.compile(rf"{_CLAUSE_BREAK.pattern}|, | and ")
_OPPOSITES = (
    ("at least|a minimum of|minimum|no less than|no fewer than", "at most|a maximum of|maximum|up to|no more than"),
    ("(?<!no )(?:more|longer|greater|higher) than|over|above", "(?<!no )(?:less|fewer|shorter|lower) than|under|below"),
    ("before", "after"),
    ("first|earliest", "last|latest"),
    ("increase[sd]?|rises?|rose", "decrease[sd]?|falls?|fell"),
    ("required|mandatory", "optional"),
)
_SIDES = [[re.compile(rf"\b(?:{side})\b", re.IGNORECASE) for side in sides] for sides in _OPPOSITES]
_MAY_DENY = re.compile(
    r"\b(?:un\w{4,}|\w{3,}less|false|only|free|except|exclud\w+|avoid\w*|prohibit\w+|forbid\w+|fail\w*|lack\w*|if|all|every|always)\b",
    re.IGNORECASE,
)
_SAME_SUBJECT, _CLOSER = 0.6, 0.24
_SHORT_CLAIM = 8


class _Clause(NamedTuple):
    text: str
    stems: frozenset[str]
    negated: str | None
    """The stem behind its "not"."""


def value_clash(statement: Statement, question: str, near: Sequence[Excerpt]) -> Excerpt | None:
    """A sentence that gives another value, and fits the claim clearly better than any that gives the claim's own."""
    claim, lead = statement.text, statement.lead
    claimed, asked, subject = values_in(claim), values_in(question), stems_beside_values(lead)
    # A longer one may join what several sentences say.
    is_short = len(stems_of(claim)) <= _SHORT_CLAIM and len(claimed) == 1
    for value in claimed[:MOST_VALUES]:
        if value.is_soft or is_among(value, asked):
            continue
        about = _stems_around(claim, value, claimed) | statement.referent
        about = about if len(about) > 1 else about | subject
        best, own_fit, best_fit = None, -1.0, 0.0
        for excerpt in near:
            given, fit = values_in(excerpt.text), len(about & excerpt.stems) / max(1, len(about))
            if is_among(value, given):
                own_fit = max(own_fit, fit)
            elif fit > best_fit and any(_competes(claim, value, claimed, excerpt.text, each) for each in given):
                best, best_fit = excerpt, fit
        if best_fit >= _SAME_SUBJECT and best_fit > own_fit + _CLOSER and (own_fit < 0 or is_short):
            return best
    return None


def wording_clash(claim: str, near: Sequence[Excerpt]) -> Excerpt | None:
    """A sentence with the words of one of the claim's clauses, which says the reverse; unless another says the same."""
    for own in _clauses(claim):
        alike = [
            (_is_reversed(own, theirs), excerpt)
            for excerpt in near
            for theirs in _clauses(excerpt.text)
            if len(own.stems) > 1 and own.stems <= theirs.stems and len(theirs.stems) <= 2 * len(own.stems)
        ]
        if alike and all(is_reversed for is_reversed, _ in alike):
            return alike[0][1]
    return None


def _stems_around(claim: str, value: Value, claimed: Sequence[Value]) -> frozenset[str]:
    bare = without(claim, claimed)
    cuts = [0, *(found.start() for found in PART_BREAK.finditer(bare)), len(bare)]
    start, end = max(at for at in cuts if at <= value.start), min(at for at in cuts if at >= value.end)
    return stems_of(bare[start:end]) or stems_of(bare)


def _competes(claim: str, value: Value, claimed: Sequence[Value], text: str, given: Value) -> bool:
    if any(is_same(each, given) for each in claimed[:MOST_VALUES]):
        return False
    if value.kind == given.kind == NUMBER:  # As in "Pier 2" and "Pier 4".
        return not set(_neighbours(claim, value)).isdisjoint(_neighbours(text, given))
    return are_rivals(value, given)


def _neighbours(text: str, value: Value) -> Iterator[tuple[int, str]]:
    for side, words in enumerate((text[: value.start].split()[-1:], text[value.end :].split()[:1])):
        yield from ((side, each) for each in stems_of("".join(words)))


@lru_cache(maxsize=4096)
def _clauses(text: str) -> list[_Clause]:
    found = []
    for clause in _CLAUSE_BREAK.split(text):
        bare = clause
        for sides in _SIDES:
            bare = sides[1].sub(" ", sides[0].sub(" ", bare))
        negation = next((term for term in terms_of(bare) if term.key == NOT), None)
        behind = telling_terms(bare[negation.end :]) if negation else []
        found.append(_Clause(clause, stems_of(bare), negation and (stem(behind[0].text) if behind else "")))
    return found


def _is_reversed(own: _Clause, theirs: _Clause) -> bool:
    is_opposite = any(
        {_side(sides, own.text), _side(sides, theirs.text)} == {(True, False), (False, True)} for sides in _SIDES
    )
    if (own.negated is None) == (theirs.negated is None):
        return is_opposite
    # "Not before noon" is "after noon"; and a "not" before a word that the claim lacks is about something else.
    is_plain = (own.negated or theirs.negated) in own.stems and _MAY_DENY.findall(own.text) == _MAY_DENY.findall(
        theirs.text
    )
    return is_plain and not is_opposite


def _side(sides: Sequence[re.Pattern[str]], text: str) -> tuple[bool, ...]:
    return tuple(bool(side.search(text)) for side in sides)
