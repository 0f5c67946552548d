"""Tells which pieces of a reply claim something, given the turn before it."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import islice

import regex

from sar_guard.core.records import Trace
from sar_guard.core.turns import last_user_text
from sar_guard.signals.text.markdown import Piece, pieces_of
from sar_guard.signals.text.roles import Request, Role, Wish, clauses_of, role_of, wish_of

_NUMBERED_TITLE = re.compile(r"^\W*(?:\w+\s+)?\d{1,2}\s*[.:)]")
_BOLD_TITLE = re.compile(r"(\*\*|__)[^*_.!?]{1,80}\1:?")
_LEAD_IN = re.compile(r"[:\uff1a][*_]*$")
_ASKS = re.compile(r"[?\uff1f\u061f]")
_SURE_CLAIMS = ("claim", "yes_no")
# Scripts without spaces have about two characters to a word.
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|\w[\w'\u2019-]*")
_MOST_BARE_WORDS = 3
_LONGEST_REMARK = 160


class Reading:
    """Pieces are classified only when needed: the first few tell the kind of a long reply."""

    def __init__(self, text: str, request: Request) -> None:
        self._text, self._request, self._pieces = text, request, pieces_of(text)
        self._known: dict[Piece, str] = {}

    @cached_property
    def claims(self) -> tuple[Piece, ...]:
        roles = list(self._roles())
        # Beside "I don't know", where else to ask is no answer.
        counted = {*_SURE_CLAIMS} if "refusal" in roles else {*_SURE_CLAIMS, "referral"}
        if counted.isdisjoint(roles) and "refusal" not in roles and "question" not in roles:
            # With nothing else, a title is the answer; and so is "Sure!", to a question of fact.
            counted = {"title", "assent"} if self._request == "ask" else {"title"}
        return tuple(piece for piece, role in zip(self._pieces, roles, strict=True) if role in counted)

    @property
    def refuses(self) -> bool:
        """It says that it does not know, and gives no answer."""
        return not self.has_claims() and "refusal" in self._roles()

    @property
    def is_bare(self) -> bool:
        """It is as short as a name or a title, and does not ask back."""
        is_short = len(list(islice(_WORD.finditer(self._text), _MOST_BARE_WORDS + 1))) <= _MOST_BARE_WORDS
        return is_short and not (_ASKS.search(self._text) and "question" in self._roles())

    @property
    def only_agrees(self) -> bool:
        """A yes or a no, then talk, as in "Yes, of course. How can I help?"."""
        roles = self._roles()
        is_followed = next(roles, None) == "yes_no" and len(self._pieces) > 1
        return is_followed and all(role in ("courtesy", "question") for role in roles)

    def has_claims(self, count: int = 1) -> bool:
        sure = (role for role in self._roles() if role in _SURE_CLAIMS)
        return len(list(islice(sure, count))) == count or len(self.claims) >= count

    def _roles(self) -> Iterator[str]:
        for piece in self._pieces:
            if piece not in self._known:
                self._known[piece] = _role(self._text, piece, is_last=piece is self._pieces[-1])
            yield self._known[piece]


def wish_in(trace: Trace) -> Wish:
    return _wish_of(_turn_in(trace))


def is_mere_chat(trace: Trace) -> bool:
    """The turn asks nothing at all, not even "Are you a person?"."""
    return request_in(trace) == "chat" and not _ASKS.search(_turn_in(trace))


def is_polite_remark(trace: Trace) -> bool:
    """The turn opens with a greeting or thanks and has no question mark, whatever else it tells."""
    turn = _turn_in(trace)
    if len(turn) > _LONGEST_REMARK or _ASKS.search(turn):
        return False
    opening = next(iter(clauses_of(turn)), "")
    starts = (" ".join(opening.split()[:count]) for count in (1, 2))
    return any(role_of(start) == "courtesy" and wish_of(start).request == "chat" for start in starts)


def _turn_in(trace: Trace) -> str:
    return last_user_text(trace.messages) or trace.question


def request_in(trace: Trace) -> Request:
    return wish_in(trace).request


def read(text: str, request: Request = "ask") -> Reading:
    return _read(text, request)


def claims_or_all(text: str, request: Request = "ask") -> tuple[Piece, ...]:
    """For a text that must be judged even if it seems to claim nothing."""
    return _read(text, request).claims or pieces_of(text)


_wish_of = lru_cache(maxsize=16)(wish_of)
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
    may_be_title = role in ("claim", "referral") and not has_numbers and not is_last
    if may_be_title and (is_title or _is_short_lead_in(source, piece)):
        return "title"
    return role


def _is_short_lead_in(source: str, piece: Piece) -> bool:
    """It only names what follows, such as "To reset it:"."""
    return bool(_LEAD_IN.search(source)) and len(piece.plain) <= 60
