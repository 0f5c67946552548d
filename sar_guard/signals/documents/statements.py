"""What a reply asks its documents to back: its claims, each with what it is to be read with."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sar_guard.core.records import Trace
from sar_guard.signals.claim_support import polarity
from sar_guard.signals.documents.source_talk import claimed_in
from sar_guard.signals.documents.words import stem, stems_of, telling_terms
from sar_guard.signals.text.claims import claims_or_all, read
from sar_guard.signals.text.markdown import Piece, announces, marks_before, pieces_of
from sar_guard.signals.text.roles import role_of
from sar_guard.signals.text.terms import terms_of
from sar_guard.signals.text.user_turn import request_in

_PRESENTS = re.compile(r"\b(?:here(?:['\u2019]s| is| are)|following|follows?|steps|answer)\b", re.IGNORECASE)
_HERE_IS = re.compile(r"^here(?:['\u2019]s| is| are) (?:an? \w+ guide on )?", re.IGNORECASE)
_POINTS_BACK = re.compile(r"(?:it|its|they|their|he|she|his|her|this|these|that|those)\b", re.IGNORECASE)
_FIRST_WORD = re.compile(r"(\w+)[,\uff0c] ?")
_ITEM = re.compile(r"([ \t>]*)(?:[-+*\u2022]|\d+[.)])[ \t]+")
_MOST_FRAGMENT_WORDS = 4
_LONGEST_LEAD = 160


class Statement(NamedTuple):
    piece: Piece
    text: str
    lead: str = ""
    """What it is to be read with: its heading, or the question."""
    topic: str = ""
    """Other words that help to find its passage."""
    says_yes: bool | None = None
    """For a bare yes or no to the question in `lead`."""
    opening: "Statement | None" = None
    """The yes or no that it starts with."""
    referent: frozenset[str] = frozenset()
    """The stems of the names that its opening pronoun stands for."""
    announces: bool = False
    """A title or a lead-in, which needs no support, but must not give a wrong value or say the reverse."""
    is_listed: bool = False
    is_alone: bool = False
    """It is all that the reply claims."""

    @property
    def subject(self) -> str:
        """The words to look for in the documents."""
        return self.text if self.says_yes is None else self.lead


class _Context(NamedTuple):
    heading: str = ""
    earlier: str = ""
    referent: frozenset[str] = frozenset()


def statements_in(trace: Trace) -> list[Statement]:
    """None depends on what follows it, so a stream can be checked as it comes."""
    before = trace.extra("before") if trace.extra("is_part") else None
    text, before, request = trace.answer.text, before if isinstance(before, str) else "", request_in(trace)
    contexts = {piece.end - len(before): context for piece, context in _contexts(before + text)}
    reading, question = read(text, request), " ".join(trace.question[-_LONGEST_LEAD:].split())
    claims, found = {*claims_or_all(text, request), *reading.titles_that_answer(trace.question)}, []
    for piece in sorted({*claims, *reading.with_role("title")}):
        if not (said := piece.plain if piece.form == "code" else claimed_in(piece.plain)):
            continue
        is_last = not trace.extra("is_part") and not text[piece.end :].strip()
        if piece not in claims or (not is_last and (said.endswith("?") or _only_announces(piece, said, question))):
            found.append(Statement(piece, _PRESENTS.sub("", said), announces=True))
        else:
            is_listed = piece.form != "sentence" or bool(_ITEM.fullmatch(marks_before(text, piece)))
            statement = _with_its_opening(piece, said, contexts.get(piece.end, _Context()), question)
            found.append(statement._replace(is_listed=is_listed))
    is_alone = sum(not each.announces for each in found) == 1 and not trace.extra("is_part")
    return [each._replace(is_alone=is_alone) for each in found]


def _only_announces(piece: Piece, said: str, question: str) -> bool:
    """A line before a colon is read with what follows it, unless it has a name or a number of its own."""
    if piece.form == "code" or not announces(piece.plain):
        return False
    asked = {term.text for term in terms_of(question)}
    details = [each for each in telling_terms(said) if each.text[0].isdigit() or said[each.start].isupper()]
    return bool(_PRESENTS.search(said)) or all(each.text in asked or not each.start for each in details)


def _contexts(text: str) -> Iterator[tuple[Piece, _Context]]:
    earlier, referent = "", frozenset[str]()
    for piece, heading in _under_headings(text):
        yield piece, _Context(heading, earlier, referent)
        earlier = piece.plain[-_LONGEST_LEAD:]
        if not _POINTS_BACK.match(piece.plain):
            names = (each for each in telling_terms(earlier) if earlier[each.start].isupper())
            referent = frozenset(stem(each.text) for each in names if each.start or piece.form == "heading")


def _under_headings(text: str) -> Iterator[tuple[Piece, str]]:
    """Each with the line that it is listed under, or the head of its table."""
    above: list[tuple[int, str]] = []
    for piece in pieces_of(text):
        marks = marks_before(text, piece)
        item = _ITEM.fullmatch(marks)
        depth = len(item[1].expandtabs(4)) if item else 0 if piece.form == "row" else -1
        if item or piece.form == "row" or not marks.strip(" #>\t"):
            above = [each for each in above if each[0] < depth]
        yield piece, above[-1][1] if above and depth >= 0 else ""
        is_title = piece.form == "heading" or announces(piece.plain) or piece.plain[-1:].isalnum()
        if is_title and piece.form not in ("row", "code"):
            above.append((depth, claimed_in(piece.plain[-_LONGEST_LEAD:])))


def _with_its_opening(piece: Piece, said: str, context: _Context, question: str) -> Statement:
    if piece.form == "code":
        return Statement(piece, said)
    if role_of(said) in ("yes_no", "assent") and (says_yes := polarity(said)) is not None:
        return Statement(piece, said, question, says_yes=says_yes)
    if (first := _FIRST_WORD.match(said)) and role_of(word := f"{first[1]}.") == "yes_no" and not context.heading:
        vote, rest = Statement(piece, word, question, says_yes=polarity(word)), said[first.end() :]
        if not stems_of(rest):
            return vote
        return _in_context(piece, rest[0].upper() + rest[1:], context, question)._replace(opening=vote)
    return _in_context(piece, said, context, question)


def _in_context(piece: Piece, said: str, context: _Context, question: str) -> Statement:
    is_fragment = len(terms_of(said[:200])) <= _MOST_FRAGMENT_WORDS
    if heading := _HERE_IS.sub("", context.heading).rstrip(":\uff1a "):
        is_short = len(heading.split()) <= 2 * _MOST_FRAGMENT_WORDS and not _PRESENTS.search(heading)
        return Statement(piece, said, f"{heading}:" if is_fragment or is_short else "", heading)
    if _POINTS_BACK.match(said):
        return Statement(piece, said, topic=context.earlier or question, referent=context.referent)
    return Statement(piece, said, question if is_fragment else "", question)
