"""Tells which pieces of a reply claim something, given the turn before it."""

import re
from functools import lru_cache
from typing import NamedTuple

from sar_guard.core.records import Trace
from sar_guard.core.turns import last_user_text
from sar_guard.signals.text.markdown import Piece, pieces_of
from sar_guard.signals.text.roles import Request, Role, request_of, role_of

_NUMBERED_TITLE = re.compile(r"^\W*(?:\w+\s+)?\d{1,2}\s*[.:)]")
_BOLD_TITLE = re.compile(r"(\*\*|__)[^*_.!?]{1,80}\1:?")
_LEAD_IN = re.compile(r"[:\uff1a][*_]*$")


class Reading(NamedTuple):
    claims: tuple[Piece, ...]
    refuses: bool
    """It says that it does not know, and gives no answer."""


def request_in(trace: Trace) -> Request:
    return _request_of(last_user_text(trace.messages) or trace.question)


def read(text: str, request: Request = "ask") -> Reading:
    return _read(text, request)


def claims_or_all(text: str, request: Request = "ask") -> tuple[Piece, ...]:
    """For a text that must be judged even if it seems to claim nothing."""
    return _read(text, request).claims or pieces_of(text)


_request_of = lru_cache(maxsize=16)(request_of)


@lru_cache(maxsize=128)
def _read(text: str, request: Request) -> Reading:
    pieces = pieces_of(text)
    roles = [_role(text, piece, is_last=piece is pieces[-1]) for piece in pieces]
    refuses = "refusal" in roles
    # Beside "I don't know", where else to ask is no answer.
    counted = {"claim", "yes_no"} if refuses else {"claim", "yes_no", "referral"}
    claims = [piece for piece, role in zip(pieces, roles, strict=True) if role in counted]
    if not claims and not refuses and "question" not in roles:
        # With nothing else, a title is the answer; and so is "Sure!", to a question of fact.
        alone = {"title", "assent"} if request == "ask" else {"title"}
        claims = [piece for piece, role in zip(pieces, roles, strict=True) if role in alone]
    return Reading(tuple(claims), refuses and not claims)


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
    if role == "claim" and not has_numbers and not is_last and (is_title or _is_short_lead_in(source, piece)):
        return "title"
    return role


def _is_short_lead_in(source: str, piece: Piece) -> bool:
    """It only names what follows, such as "To reset it:"."""
    return bool(_LEAD_IN.search(source)) and len(piece.plain) <= 60
