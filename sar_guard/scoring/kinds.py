"""The kinds of reply, and how `sar_auto` judges each."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from sar_guard.core.records import Generation, Trace
from sar_guard.scoring.blend import Blend, blend_of
from sar_guard.signals.documents.statements import statements_in
from sar_guard.signals.fields import answer_tools, is_structure
from sar_guard.signals.structure.json_tree import Value, read_json
from sar_guard.signals.text.claims import Reading, read
from sar_guard.signals.text.final_answers import is_solution
from sar_guard.signals.text.markdown import pieces_of
from sar_guard.signals.text.roles import (
    clauses_of,
    is_open_ended_work,
    is_surely_open_ended_work,
    may_be_open_ended_work,
    role_of,
)
from sar_guard.signals.text.user_turn import ASKS, is_mere_chat, request_in, wish_in
from sar_guard.signals.text.working import numbers_in

_SUM = re.compile(r"\d ?[-+*/x\u00d7\u00f7] ?\W?\d[\d.,]{0,15} ?= ?\W?\d")
_CODE_SIGNS = re.compile(r"[={}<>_]|\w\(")


class Kind(NamedTuple):
    name: str
    matches: Callable[[Trace], bool]
    blend: Blend
    is_prose: bool = True
    """Only prose is checked for a refusal, and against documents."""
    why_skipped: str | None = None


def reading_of(trace: Trace) -> Reading:
    return read(trace.answer.text, request_in(trace))


def tools_to_run(trace: Trace) -> list[str]:
    never_run = answer_tools(trace)
    return [name for call in trace.answer.calls if (name := str(call["name"])) not in never_run]


def lone_text_in(answer: Generation, kind: Kind | None) -> str | None:
    """The sentence in a structure that only wraps one, as {"answer": ...} does."""
    if kind is not STRUCTURE:
        return None
    tree = answer.calls[0].get("args") if answer.calls else read_json(answer.text)
    if not isinstance(tree, Mapping):
        return None
    value = next(iter(tree.values())) if len(tree) == 1 else tree.get("answer")
    value = value.value if isinstance(value, Value) else value
    return value if isinstance(value, str) and " " in value else None  # "unknown" may be a label.


def was_asked_for_a_structure(trace: Trace) -> bool:
    return isinstance(trace.extra("schema"), Mapping) or bool(answer_tools(trace))


def _is_free_text(trace: Trace) -> bool:
    """Skipping serves a reply unjudged, so it is not for an empty one, a refusal, or one in a forced form."""
    is_forced = was_asked_for_a_structure(trace) or trace.extra("tool_choice") not in (None, "auto", "none")
    return bool(trace.answer.text.strip()) and not is_forced and not reading_of(trace).refuses


def _is_open_ended(trace: Trace) -> bool:
    wish = wish_in(trace)
    # A stretch from the middle of a stream does not show what the whole is.
    is_work = is_surely_open_ended_work(wish) if trace.extra("is_part") else is_open_ended_work(wish, trace.answer.text)
    return is_work and _is_free_text(trace) and not _has_a_right_answer(trace)


def _is_small_talk(trace: Trace) -> bool:
    reading, request = reading_of(trace), request_in(trace)
    is_willing = reading.only_agrees and (
        is_mere_chat(trace) or (wish_in(trace).request == "chat" and reading.is_eager)
    )
    if trace.answer.was_cut_off or (reading.has_claims() and not is_willing):
        return False
    # "Cheers" is also a sitcom, and "Go right ahead!" answers a question.
    is_asked = request != "chat" and wish_in(trace).asks_a_question and not trace.extra("is_part")
    may_be_an_answer = reading.is_bare or (request == "question" and not ASKS.search(trace.answer.text))
    return not (is_asked and may_be_an_answer) and _is_free_text(trace)


def asks_for_no_backing(trace: Trace) -> bool:
    """All its claims are about the documents, as "The passages do not say." is."""
    has_claims = bool(trace.answer.text.strip()) and not trace.answer.was_cut_off and reading_of(trace).has_claims()
    return has_claims and all(each.announces for each in statements_in(trace))


def may_be_judged_whole(trace: Trace) -> bool:
    """Whether the reply that `trace` has a part of may turn out a kind whose sentences are not judged one by one."""
    return may_be_open_ended_work(wish_in(trace)) or len(numbers_in(trace.question[-2000:])) > 1


def _has_code(trace: Trace) -> bool:
    return any(piece.form == "code" for piece in pieces_of(trace.answer.text))


def _has_a_right_answer(trace: Trace) -> bool:
    text = trace.answer.text
    if _SUM.search(text) or _is_solution(trace) or (ASKS.search(trace.question) and _opens_with_yes_or_no(text)):
        return True
    # To Markdown, indented verse is a block of code too.
    blocks = (piece for piece in pieces_of(text) if piece.form == "code")
    return any(text.startswith(("```", "~~~"), block.start) or _CODE_SIGNS.search(block.plain) for block in blocks)


def _opens_with_yes_or_no(text: str) -> bool:
    return role_of(next(iter(clauses_of(text[:80])), "")) == "yes_no" and len(pieces_of(text)) <= 2


def _is_solution(trace: Trace) -> bool:
    return not trace.extra("is_part") and is_solution(trace.question, trace.answer.text)


_BY_CLAIMS = blend_of("claims")
TOOL_CALL = Kind("tool_call", lambda trace: bool(tools_to_run(trace)), blend_of("tool_calls"), is_prose=False)
STRUCTURE = Kind("structure", lambda trace: is_structure(trace.answer), blend_of("fields"), is_prose=False)
OPEN_ENDED = Kind(
    "open_ended", _is_open_ended, _BY_CLAIMS, why_skipped="the reply is open-ended work, which has no right answer"
)
SMALL_TALK = Kind("small_talk", _is_small_talk, _BY_CLAIMS, why_skipped="the reply claims nothing")
SOLUTION = Kind("solution", _is_solution, blend_of("final_answer"))
CODE = Kind("code", _has_code, _BY_CLAIMS)
PROSE = Kind("prose", lambda trace: reading_of(trace).has_claims(2), _BY_CLAIMS)
FACT = Kind("fact", lambda trace: True, _BY_CLAIMS)
KINDS = (TOOL_CALL, STRUCTURE, OPEN_ENDED, SMALL_TALK, SOLUTION, CODE, PROSE, FACT)
"""The first that matches counts."""
