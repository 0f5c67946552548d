"""What a sentence of a reply does, and what a user's turn asks for: which replies need judging.

Three small classifiers decide, fitted on model-written examples by `benchmarks/kinds/fit.py`. What they let pass is
served unjudged, so in doubt, and in a language that they do not know, they answer "claim" and "ask".
"""

from __future__ import annotations

import math
from functools import cache, lru_cache
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple, cast

import regex

from sar_guard.signals.text.ngram_model import NgramModel

Role = Literal["claim", "yes_no", "assent", "courtesy", "question", "refusal", "referral"]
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
_PARAGRAPH_LENGTH = 300
_OPENING_LENGTH = 160
_START_WORDS = 6
_FIRST_PIECES, _LAST_PIECES = 4, 3
_SURE_CHAT = 0.75
_SURE_QUESTION = 0.97
_SURE_HEADING = 0.7
_LIKELY = 0.5
_LEAST_CHANCE = 0.02

# In log odds. A reply cannot outweigh a sure request: a rewritten sentence looks like any statement, and an answer
# may be laid out as a letter.
_SURE_OPEN = 0.5
# Most work is long, and most answers that are wrongly taken for it are short.
_LONG_REPLY, _FOR_LENGTH = 300, 1.2
_MOST_AGAINST, _MOST_FOR = -2.0, 3.0

_CLAUSE_BREAK = regex.compile(r"(?<=,)\s+|[;:.!?\u060c]\s+|\s[-\u2013]\s|[\u2014\uff0c\uff1b\uff1a\u3001]|\s(?=but\s)")
_PIECE_BREAK = regex.compile(r"(?<=[.!?:\u061f])[ \t]+(?=\S)|(?<=[\u3002\uff01\uff1f\uff1a])(?=\S)|(?<=\n)(?=[^\n])")
_OPENS_PASTE = regex.compile(r"[:\uff1a]\s*$|\n\n")
_HEADING = regex.compile(r"[^:\uff1a]{1,20}[:\uff1a]\s*")
_QUOTED = regex.compile(
    r"\s*[\"\u00ab\u201c\u201e\u300a\u300c].*[\"\u00bb\u201c\u201d\u300b\u300d]\W?\s*"
)  # As titles are.
_PHONE_NUMBER = regex.compile(r"\d{3}[- ]\d{3}")
_DIGIT = regex.compile(r"\d")
_ADDRESS = regex.compile(r"\w@\w|\w\w\.[a-z]{2}")
_MAY_REFER = ("referral", "courtesy")
_MARKS = {
    name: regex.compile(pattern, regex.MULTILINE)
    for name, pattern in {
        "blank to fill": r"\[\p{L}[^\]\n]{2,40}\](?!\()",
        "salutation": r"^\W{0,2}\p{Lu}[^\n.]{1,40},\W{0,2}\n\n",
        "verse": r"(?:^\p{L}[^\n:=]{8,70}\n){2}\p{L}[^\n:=]{8,70}$",
        "quotation": r"^(?:\d\. )?[\"\u201c]",
        "headline": r"\A(?:\*\*[^\n]{1,90}\*\*|# [^\n]{1,90})\n",
        "stage direction": r"^(?:\([^\n]{3,90}\)|\[[^\n]{3,90}\]|\*\w[^\n*]{3,90}\*)$",
        "hashtag or emoji": r"(?<!\S)#\p{L}{3}|\p{Emoji_Presentation}",
        "list": r"^(?:\d\.|[-*]) ",
        "sum": r"\d ?[-+*/=] ?\d| = ",
    }.items()
}
_WORD = regex.compile(r"[^\W_]")
_ASSENTING_EMOJI = regex.compile(r"[\U0001f44c\U0001f44d][\U0001f3fb-\U0001f3ff]?")
_FRIENDLY_EMOJI = regex.compile(r"[\s\ufe0f\u2728\u2764\U0001f44b\U0001f600-\U0001f60a\U0001f642\U0001f64f\U0001f917]+")


class Wish(NamedTuple):
    """What a user's turn asks for."""

    request: Request
    openness: float
    """The log odds that it is open-ended work."""
    asks_a_question: bool
    """Of fact. A turn that only tells something is an "ask" too."""


@lru_cache(maxsize=64)  # A call asks of the same sentence several times, and samples repeat it.
def role_of(sentence: str) -> Role:
    """The role of one sentence of an assistant's reply, given as plain text."""
    return role_by(_model("roles"), sentence)


def request_of(turn: str) -> Request:
    """What the user's last turn asks for, going by the turn alone."""
    return wish_of(turn).request


def wish_of(turn: str) -> Wish:
    """Of a long turn, only the start and the end are read."""
    return _wish_by(_model("requests"), turn)


def is_open_ended_work(wish: Wish, reply: str) -> bool:
    """Where the request leaves doubt, the way that the reply starts settles it."""
    if not may_be_open_ended_work(wish):
        return False
    work = _model("replies").chances(opening_of(reply), marks_of(reply)).get("work", 0.5)
    shown = _log_odds(work) + _FOR_LENGTH * (len(reply) >= _LONG_REPLY)
    return wish.openness + min(max(shown, _MOST_AGAINST), _MOST_FOR) >= _SURE_OPEN


def opening_of(reply: str) -> str:
    return reply[:_END_LENGTH].strip()[:_OPENING_LENGTH]


def marks_of(reply: str) -> tuple[str, ...]:
    """The layout of a reply's start, which is much the same in every language."""
    start = reply[:_END_LENGTH].replace("\r\n", "\n").strip()
    return tuple(name for name, pattern in _MARKS.items() if pattern.search(start))


@cache
def _model(name: str) -> NgramModel:
    return NgramModel.load(Path(__file__).with_name(f"{name}.npz"))


def clauses_of(sentence: str) -> list[str]:
    """The parts of a sentence between its commas, colons and dashes. A comma stays, as in "Hi Anna,"."""
    return [clause for clause in _CLAUSE_BREAK.split(sentence, maxsplit=_MAX_CLAUSES - 1) if _WORD.search(clause)]


def role_by(model: NgramModel, sentence: str) -> Role:
    """`role_of`, by another model than the shipped one."""
    if len(sentence) > _LONGEST_SENTENCE or _PHONE_NUMBER.search(sentence):
        return "claim"
    if _QUOTED.fullmatch(sentence):
        # Told to say "I don't know.", a model copies the marks too. A title has no full stop inside them.
        said = sentence.strip()[1:-1]
        return "refusal" if said.endswith((".", "\u3002")) and role_by(model, said) == "refusal" else "claim"
    if _FRIENDLY_EMOJI.fullmatch(sentence.strip()):
        return "courtesy"
    if _ASSENTING_EMOJI.fullmatch(sentence.strip()):
        return "assent"
    chances = model.chances(sentence, max_strange=_MAX_STRANGE)
    if (doubt := chances.pop("claim", 1.0)) >= _CLAIM_DOUBT:
        return "claim"
    role = cast("Role", max(chances, key=chances.__getitem__))
    if role != "refusal" and doubt + chances["referral"] >= _CLAIM_DOUBT:
        role = "referral"
    # A number or an address to turn to can be wrong.
    if (role == "referral" and _DIGIT.search(sentence)) or (role in _MAY_REFER and _ADDRESS.search(sentence)):
        return "claim"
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


def may_be_open_ended_work(wish: Wish) -> bool:
    return wish.openness + _MOST_FOR >= _SURE_OPEN


def is_surely_open_ended_work(wish: Wish) -> bool:
    return wish.openness + _MOST_AGAINST >= _SURE_OPEN


def request_by(model: NgramModel, turn: str) -> Request:
    """`request_of`, by another model than the shipped one."""
    return _wish_by(model, turn).request


def _wish_by(model: NgramModel, turn: str) -> Wish:
    if len(turn) > 2 * _END_LENGTH:
        turn = f"{turn[:_END_LENGTH]}\n{turn[-_END_LENGTH:]}"
    turn = turn.replace("\r\n", "\n").strip()
    pieces = pieces_of(turn)
    whole = len(pieces) <= _FIRST_PIECES + _LAST_PIECES
    if not whole:
        pieces = pieces[:_FIRST_PIECES] + pieces[-_LAST_PIECES:]

    only_chat, most_open, most_ask, asks_a_question = whole and bool(pieces), 0.0, 0.0, False
    first_line, pasted, instruction, most_open_start = True, False, [], 0.0
    for piece in pieces:
        # A question in the text to be rewritten is not put to the assistant, unless a heading says "Question:".
        if pasted and not _HEADING.fullmatch(piece):
            continue
        chances = model.chances(piece[:_PIECE_LENGTH])
        ask, chat = chances.get("ask", 0.0), chances.get("chat", 0.0)
        is_question = piece.rstrip()[-1] in "?\uff1f\u061f"
        if (is_question and ask >= _SURE_QUESTION) or (_HEADING.fullmatch(piece) and ask >= _SURE_HEADING):
            return Wish("ask", -math.inf, asks_a_question=True)
        asks_a_question |= ask >= _LIKELY or (is_question and chat < _LIKELY)
        only_chat &= len(piece) <= _PIECE_LENGTH and chat >= _SURE_CHAT
        most_open, most_ask = max(most_open, chances.get("open_ended", 0.0)), max(most_ask, ask)
        if not pasted:
            instruction.append(piece.rstrip(" ") + " ")
            start = model.chances(" ".join(piece[:_PIECE_LENGTH].split()[:_START_WORDS]))
            most_open_start = max(most_open_start, start.get("open_ended", 0.0))
        pasted |= (most_open >= _LIKELY or ask >= _SURE_HEADING) and first_line and bool(_OPENS_PASTE.search(piece))
        first_line &= only_chat or "\n" not in piece
    if only_chat and model.chances(turn, max_strange=_MAX_STRANGE):
        return Wish("chat", -math.inf, asks_a_question=False)
    # Four views, whose errors differ: the best piece; the best start of one, which the topic cannot sway; the best
    # piece unless another asks for facts; and the first paragraph at once.
    at_once = model.chances("".join(instruction).partition("\n\n")[0][:_PARAGRAPH_LENGTH]).get("open_ended", 0.0)
    openness = fmean(map(_log_odds, (most_open, most_open_start, min(most_open, 1 - most_ask), at_once)))
    return Wish("open_ended" if openness >= _SURE_OPEN else "ask", openness, asks_a_question)


def _log_odds(chance: float) -> float:
    chance = min(max(chance, _LEAST_CHANCE), 1 - _LEAST_CHANCE)
    return math.log(chance / (1 - chance))
