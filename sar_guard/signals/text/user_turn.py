"""What the user's last turn asks for, seen through a prompt's template and in the light of the turns before."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from sar_guard.core.records import Trace
from sar_guard.core.turns import last_user_text
from sar_guard.signals.text.roles import Request, Wish, clauses_of, role_of, wish_of

Prompt = Request | Literal["question"]
"""`question` is an `ask` that is put as a question, so that "Of course!" can answer it."""

ASKS = re.compile(r"[?\uff1f\u061f]")
_LABELLED = re.compile(r"^[ \t#*]*+(?:question|query|frage|pregunta)\**:\**\s*+(\S.*)\s*+(?:\w+:\s*)?\Z", re.I | re.M)
_LONGEST_REMARK = 160
_LONGEST_FOLLOW_UP = 40
_TURNS_BACK = 4
_OF_A_FOLLOW_UP = -0.3

_wish_of = lru_cache(maxsize=32)(wish_of)


def wish_in(trace: Trace) -> Wish:
    turn = _turn_in(trace)
    wish = _wish_of(turn)
    if len(turn) <= _LONGEST_FOLLOW_UP and not ASKS.search(turn) and _goes_on(trace) and not _is_polite_remark(turn):
        return wish._replace(openness=max(wish.openness, _OF_A_FOLLOW_UP))  # "One more": the reply will tell.
    return wish


def request_in(trace: Trace) -> Prompt:
    wish = _wish_of(turn := _turn_in(trace))
    if wish.request == "ask" and _is_polite_remark(turn):
        return "chat"
    return "question" if wish.request == "ask" and wish.asks_a_question and ASKS.search(turn) else wish.request


def is_mere_chat(trace: Trace) -> bool:
    """The turn asks nothing at all, not even "Are you a person?"."""
    return wish_in(trace).request == "chat" and not ASKS.search(_turn_in(trace))


def _is_polite_remark(turn: str) -> bool:
    """The turn opens with a greeting or thanks and has no question mark, whatever else it tells."""
    if len(turn) > _LONGEST_REMARK or ASKS.search(turn):
        return False
    opening = next(iter(clauses_of(turn)), "")
    starts = (" ".join(opening.split()[:count]) for count in (1, 2))
    return any(role_of(start) == "courtesy" and _wish_of(start).request == "chat" for start in starts)


def _turn_in(trace: Trace) -> str:
    """The user's own words, where those ask for something. Else the template's instruction counts."""
    turn = last_user_text(trace.messages) or trace.question
    labelled = _LABELLED.search(turn[-2000:])
    own = trace.question if trace.question != turn and trace.question in turn else labelled and labelled[1]
    if not own or not own.strip():
        return turn
    wish, is_put_as_one = _wish_of(own), bool(labelled or ASKS.search(own))
    may_be_pasted = wish.request == "ask" and not (wish.asks_a_question and is_put_as_one)
    return turn if may_be_pasted and _wish_of(turn).request == "open_ended" else own


def _goes_on(trace: Trace) -> bool:
    """Whether the last turn that said more than a few words asked for open-ended work."""
    turns = [
        each for each in trace.messages or () if isinstance(each, Mapping) and each.get("role") in ("user", "human")
    ]
    for turn in reversed(turns[-_TURNS_BACK - 1 : -1]):
        text = last_user_text([turn]) or ""
        if _wish_of(text).request == "open_ended":
            return True
        if len(text) > _LONGEST_FOLLOW_UP or ASKS.search(text):
            break
    return False
