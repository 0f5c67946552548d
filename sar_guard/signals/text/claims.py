"""Tells which pieces of a reply claim something, given the turn before it."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import islice

import regex

from sar_guard.signals.text.markdown import Piece, announces, marks_before, pieces_of
from sar_guard.signals.text.roles import Role, clauses_of, role_of
from sar_guard.signals.text.terms import asked_words, terms_of
from sar_guard.signals.text.user_turn import ASKS, Prompt

_NUMBERED_TITLE = re.compile(r"^\W*(?:\w+\s+)?\d{1,2}\s*[.:)]")
_BOLD_TITLE = re.compile(r"(\*\*|__)[^*_.!?]{1,80}\1:?")
_IN_A_LIST = re.compile(r"[ \t>]*(?:[-+*]|\d+[.)])[ \t]+")
_LABEL = re.compile(r"^(?:a|answer|antwort|r\u00e9ponse|respuesta|\u7b54\u6848?) ?[:\uff1a]\s*", re.IGNORECASE)
_TO_THE_USER = re.compile(
    r"\b(?:[Yy]our?|Sie|Ihr\w*|du|dein\w*|vous|votre|tu|usted|quieres?|refieres?)\b|[\u4f60\u60a8]"
)
# There a capital shows no name.
_IS_GERMAN = re.compile(r"\b(?:die|der|das|sind|und|hier|folgende\w*)\b", re.IGNORECASE)
_SURE_CLAIMS = ("claim", "yes_no")
# Scripts without spaces have about two characters to a word.
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|\w[\w'\u2019-]*")
_MOST_BARE_WORDS = 3
_MOST_OPTION_WORDS = 4


class Reading:
    """Pieces are classified only when needed: the first few tell the kind of a long reply."""

    def __init__(self, text: str, request: Prompt) -> None:
        self._text, self._request, self._pieces = text, request, pieces_of(text)
        self._known: dict[Piece, str] = {}

    @cached_property
    def claims(self) -> tuple[Piece, ...]:
        roles = list(self._roles())
        # Beside "I don't know", where else to ask is no answer.
        counted = {*_SURE_CLAIMS} if "refusal" in roles else {*_SURE_CLAIMS, "referral"}
        if counted.isdisjoint(roles) and "refusal" not in roles:
            # With nothing else, a title is the answer; and so is "Sure!", to a question of fact.
            counted = {"title"} if "question" not in roles or self._request != "chat" else set()
            if self._request == "question" or (self._request == "ask" and "question" not in roles):
                counted.add("assent")
        return self.with_role(*counted)

    def with_role(self, *roles: str) -> tuple[Piece, ...]:
        return tuple(piece for piece, role in zip(self._pieces, self._roles(), strict=True) if role in roles)

    def titles_that_answer(self, question: str) -> tuple[Piece, ...]:
        """An opening title on no word of the question, or a lead-in with a new name, is an answer in itself."""
        return tuple(title for title in self.with_role("title") if self._answers(title, asked_words(question)))

    @property
    def refuses(self) -> bool:
        """It says that it does not know, and gives no answer."""
        return not self.has_claims() and "refusal" in self._roles()

    @property
    def is_bare(self) -> bool:
        """It is as short as a name or a title, and does not ask back."""
        is_short = len(list(islice(_WORD.finditer(self._text), _MOST_BARE_WORDS + 1))) <= _MOST_BARE_WORDS
        return is_short and not (ASKS.search(self._text) and "question" in self._roles())

    @property
    def only_agrees(self) -> bool:
        """A yes or a no, then talk, as in "Yes, of course. How can I help?"."""
        roles = self._roles()
        is_followed = next(roles, None) == "yes_no" and len(self._pieces) > 1
        return is_followed and all(role in ("courtesy", "question") for role in roles)

    @property
    def is_eager(self) -> bool:
        """It opens with more than a bare yes, as in "Yes, of course!"."""
        return len(clauses_of(self._pieces[0].plain)) > 1

    def has_claims(self, count: int = 1) -> bool:
        sure = (role for role in self._roles() if role in _SURE_CLAIMS)
        return len(list(islice(sure, count))) == count or len(self.claims) >= count

    def _roles(self) -> Iterator[str]:
        for at, piece in enumerate(self._pieces):
            if piece not in self._known:
                self._known[piece] = self._role_at(at)
            yield self._known[piece]

    def _role_at(self, at: int) -> str:
        piece, following = self._pieces[at], self._pieces[at + 1 : at + 2]
        role = _role(self._text, piece, is_last=not following)
        if role == "courtesy" and self._request == "question" and not at:
            opening = next(iter(clauses_of(piece.plain)), "")
            return "assent" if role_of(opening) in ("assent", "yes_no") else role  # "Sure, go ahead!"
        if role == "refusal" and following and _TO_THE_USER.search(piece.plain):
            # What it lacks is something that the user can tell it.
            return "question" if ASKS.search(following[0].plain) and not _offers_help(following[0]) else role
        return "question" if role == "claim" and at and self._is_an_option(piece, self._pieces[at - 1]) else role

    def _is_an_option(self, piece: Piece, before: Piece) -> bool:
        """As in "Which plan do you mean?", above a list of them."""
        is_short = len(piece.plain.split()) <= _MOST_OPTION_WORDS and not any(map(str.isdigit, piece.plain))
        if piece.form != "sentence" or not is_short:
            return False
        is_to_the_user = bool(_TO_THE_USER.search(before.plain))
        if not _is_an_item(self._text, piece):
            return is_to_the_user and self._known[before] != "claim" and bool(ASKS.search(piece.plain))
        return self._known[before] == "question" and (is_to_the_user or _is_an_item(self._text, before))

    def _answers(self, title: Piece, asked: frozenset[str]) -> bool:
        terms = [term for term in terms_of(title.plain) if not term.is_filler]
        if title.form != "heading" and not title.plain.istitle() and self._text[title.start] not in "*_":
            names = [term for term in terms if term.start and title.plain[term.start].isupper()]
            new = [term for term in names if term.key not in asked and term.text[:2] not in ("i", "i'")]
            return len(new) > bool(_IS_GERMAN.search(title.plain))
        is_opening = title is self._pieces[0] and self._text.startswith(("#", "**", "__"))
        return is_opening and asked.isdisjoint(term.key for term in terms) and not announces(title.plain)


def read(text: str, request: Prompt = "ask") -> Reading:
    return _read(text, request)


def claims_or_all(text: str, request: Prompt = "ask") -> tuple[Piece, ...]:
    """For a text that must be judged even if it seems to claim nothing."""
    return _read(text, request).claims or pieces_of(text)


_read = lru_cache(maxsize=128)(Reading)


def _role(text: str, piece: Piece, *, is_last: bool) -> Role | str:
    if piece.form in ("code", "row"):
        return "claim"
    source = text[piece.start : piece.end]
    is_on_its_own_line = (
        text[piece.end : piece.end + 1] in "\r\n" and text[max(0, piece.start - 1) : piece.start] in "\r\n"
    )
    is_title = piece.form == "heading" or (not is_last and is_on_its_own_line and _BOLD_TITLE.fullmatch(source))
    has_numbers = any(map(str.isdigit, _NUMBERED_TITLE.sub("", piece.plain)))
    role = role_of(piece.plain)
    if role == "claim" and _LABEL.match(piece.plain) and role_of(_LABEL.sub("", piece.plain)) == "refusal":
        return "refusal"
    # The items of a list are what it claims, however they are set.
    is_listed = (is_title and _NUMBERED_TITLE.match(piece.plain)) or (
        source.startswith(("**", "__")) and _is_an_item(text, piece)
    )
    may_be_title = role in ("claim", "referral") and not has_numbers and not is_last and not is_listed
    if may_be_title and (is_title or _is_short_lead_in(source, piece)):
        return "title"
    return role


def _is_an_item(text: str, piece: Piece) -> bool:
    return bool(_IN_A_LIST.fullmatch(marks_before(text, piece)))


def _offers_help(piece: Piece) -> bool:
    return role_of(piece.plain) == "courtesy"


def _is_short_lead_in(source: str, piece: Piece) -> bool:
    """It only names what follows, such as "To reset it:"."""
    return announces(source) and len(piece.plain) <= 60
