"""Puts a claim into words that stand alone, for the checker."""

import re

from sar_guard.signals.documents.statements import Statement
from sar_guard.signals.documents.words import stems_of

_ASKING = r"(?P<verb>is|are|was|were|am|can|could|may|must|should|will|would|has|have|do|does|did)"
_SUBJECT = r"(?P<subject>i|you|we|they|he|she|it|there|(?:the|my|your|our|this|that|these|an?) \S+|\S+)"
_INVERTED = re.compile(rf"{_ASKING} {_SUBJECT} (?P<rest>.+)", re.IGNORECASE)
_JOINT = re.compile(r"[;\uff1b\uff0c]|, (?:and|but|while|whereas|und|aber|et|mais|y|pero) ")
_LEAST_CLAUSE_WORDS = 2
_LAST_SENTENCE = re.compile(r"(?<=[.!?\u3002]) ")


def worded(statement: Statement) -> str:
    if statement.says_yes is None:
        return f"{statement.lead} {statement.text}".strip()
    return _as_a_statement(statement.lead)


def clauses_in(claim: str) -> list[str]:
    """The whole claim, unless each clause has enough words to stand alone."""
    clauses = [each.strip() for each in _JOINT.split(claim)]
    return clauses if all(len(stems_of(each)) >= _LEAST_CLAUSE_WORDS for each in clauses) else [claim]


def _as_a_statement(question: str) -> str:
    """What a yes would say. The word order may be poor, but a question is never entailed."""
    asked = _LAST_SENTENCE.split(question)[-1].strip("?\uff1f\u00bf\u5417 ")
    if found := _INVERTED.fullmatch(asked):
        is_helper = found["verb"].lower() in ("do", "does", "did")
        is_pronoun = found["subject"].lower() in ("i", "you", "we", "they", "he", "she", "it", "there")
        verb = "" if is_helper else f" {found['verb'].lower()}"
        asked = (
            f"{found['subject']}{verb} {found['rest']}" if is_pronoun or is_helper or " " in found["subject"] else asked
        )
    return f"{asked[:1].upper()}{asked[1:]}."
