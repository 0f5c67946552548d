"""What a sentence of a reply does, and what a user's turn asks for: which replies need judging.

Two small classifiers decide, fitted on model-written examples by `benchmarks/kinds/fit.py`. What they let pass is
served unjudged, so in doubt, and in a language that they do not know, they answer "claim" and "ask".
"""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Literal, cast

import regex

from sar_guard.signals.text.ngram_model import NgramModel

Role = Literal["claim", "yes_no", "assent", "courtesy", "question", "refusal"]
Request = Literal["chat", "open_ended", "ask"]

# Longer sentences are claims unread, which also bounds the time.
_LONGEST_SENTENCE = 320
_MAX_CLAUSES = 4
_CLAIM_DOUBT = 0.3
_MAX_STRANGE = 0.6
_CLAUSE_CLAIM = 0.9

# A turn is read in pieces, and only at its two ends, where instructions stand.
_END_LENGTH = 600
_PIECE_LENGTH = 200
_FIRST_PIECES, _LAST_PIECES = 4, 3
_SURE_CHAT = 0.75
_SURE_OPEN = 0.55
_SURE_ASK = 0.7
_SURE_QUESTION = 0.45

_CLAUSE_BREAK = regex.compile(r"(?<=,)\s+|[;:.!?\u060c]\s+|\s[-\u2013]\s|[\u2014\uff0c\uff1b\uff1a\u3001]|\s(?=but\s)")
_PIECE_BREAK = regex.compile(r"(?<=[.!?:\u061f])[ \t]+(?=\S)|(?<=[\u3002\uff01\uff1f\uff1a])(?=\S)|(?<=\n)(?=[^\n])")
_OPENS_PASTE = regex.compile(r"[:\uff1a]\s*$|\n\n")
_HEADING = regex.compile(r"[^:\uff1a]{1,20}[:\uff1a]\s*")
_QUOTED = regex.compile(
    r"\s*[\"\u00ab\u201c\u201e\u300a\u300c].*[\"\u00bb\u201c\u201d\u300b\u300d]\W?\s*"
)  # As titles are.
_WORD = regex.compile(r"[^\W_]")
_FRIENDLY_EMOJI = regex.compile(r"[\s\ufe0f\u2728\u2764\U0001f44b\U0001f600-\U0001f60a\U0001f642\U0001f64f\U0001f917]+")


def role_of(sentence: str) -> Role:
    """The role of one sentence of an assistant's reply, given as plain text."""
    return role_by(_model("roles"), sentence)


def request_of(turn: str) -> Request:
    """What the user's last turn asks for. Of a long turn, only the start and the end are read."""
    return request_by(_model("requests"), turn)


@cache
def _model(name: str) -> NgramModel:
    return NgramModel.load(Path(__file__).with_name(f"{name}.npz"))


def clauses_of(sentence: str) -> list[str]:
    """The parts of a sentence between its commas, colons and dashes. A comma stays, as in "Hi Anna,"."""
    return [clause for clause in _CLAUSE_BREAK.split(sentence, maxsplit=_MAX_CLAUSES - 1) if _WORD.search(clause)]


def role_by(model: NgramModel, sentence: str) -> Role:
    """`role_of`, by another model than the shipped one."""
    if len(sentence) > _LONGEST_SENTENCE or _QUOTED.fullmatch(sentence):
        return "claim"
    if _FRIENDLY_EMOJI.fullmatch(sentence.strip()):
        return "courtesy"
    chances = model.chances(sentence, max_strange=_MAX_STRANGE)
    if chances.pop("claim", 1.0) >= _CLAIM_DOUBT:
        return "claim"
    role = cast("Role", max(chances, key=chances.__getitem__))
    # Much politeness can outweigh a short claim beside it, so each clause is also read alone.
    clauses = clauses_of(sentence)
    if len(clauses) > 1:
        # A question may end in a list of options, which look like bare answers.
        for clause in clauses[:1] if role == "question" else clauses:
            if model.chances(clause).get("claim", 1.0) >= _CLAUSE_CLAIM:
                return "claim"
    return role


def pieces_of(text: str) -> list[str]:
    """The sentences and lines of a turn, also split after colons, each with its line ends."""
    return [piece for piece in _PIECE_BREAK.split(text) if _WORD.search(piece)]


def request_by(model: NgramModel, turn: str) -> Request:
    """`request_of`, by another model than the shipped one."""
    if len(turn) > 2 * _END_LENGTH:
        turn = f"{turn[:_END_LENGTH]}\n{turn[-_END_LENGTH:]}"
    pieces = pieces_of(turn.replace("\r\n", "\n"))
    whole = len(pieces) <= _FIRST_PIECES + _LAST_PIECES
    if not whole:
        pieces = pieces[:_FIRST_PIECES] + pieces[-_LAST_PIECES:]

    only_chat, open_ended = whole and bool(pieces), False
    first_line, pasted = True, False
    for piece in pieces:
        # A question in the text to be rewritten is not put to the assistant, unless a heading says "Question:".
        if pasted and not _HEADING.fullmatch(piece):
            continue
        chances = model.chances(piece[:_PIECE_LENGTH])
        if chances.get("ask", 0.0) >= (_SURE_QUESTION if piece.rstrip()[-1] in "?\uff1f\u061f" else _SURE_ASK):
            return "ask"
        only_chat &= len(piece) <= _PIECE_LENGTH and chances.get("chat", 0.0) >= _SURE_CHAT
        open_ended |= chances.get("open_ended", 0.0) >= _SURE_OPEN
        pasted |= open_ended and first_line and bool(_OPENS_PASTE.search(piece))
        first_line &= only_chat or "\n" not in piece
    if open_ended:
        return "open_ended"
    return "chat" if only_chat and model.chances(turn, max_strange=_MAX_STRANGE) else "ask"
