"""Finds the question of a live call."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from sar_guard.backends.client import Client
from sar_guard.core.errors import ScoringError
from sar_guard.core.turns import last_user_turn
from sar_guard.engine.chain_context import ChainContext
from sar_guard.engine.documents import Document
from sar_guard.engine.engine import Engine
from sar_guard.engine.user_functions import called
from sar_guard.signals.signal import Input
from sar_guard.signals.text.sentence_spans import sentences_of

_QUESTION_KEYS = ("question", "query", "input")
_LABELLED = re.compile(
    r"<(question|query)>\s*(?P<tagged>[^<]+?)\s*</\1>"
    r"|^[ \t#*]*(?:user(?:'s)? )?(?:question|query|q)\**:\**\s*(?P<line>\S.*)",
    re.IGNORECASE | re.MULTILINE,
)
_NEAR_AN_END = 3
_SHOWS_DOCUMENTS = re.compile(
    r"^[ \t#*]*+(?:\w+ )?(?:context|documents?|passages?|sources)(?: \d+)?\**:|<(?:context|documents?)\b",
    re.IGNORECASE | re.MULTILINE,
)


def question_of_input(chain_input: Any) -> str | None:
    given = map(chain_input.get, _QUESTION_KEYS) if isinstance(chain_input, Mapping) else [chain_input]
    return next((str(value) for value in given if isinstance(value, str)), None)


def question_of(engine: Engine, client: Client, around: ChainContext, documents: Sequence[Document] | None) -> str:
    if engine.question:
        if not isinstance(question := called("question", engine.question, client.messages(), around.input), str):
            raise ScoringError(f"the question function returned a {type(question).__name__}, not a string")
        return str(question)
    if (given := question_of_input(around.input)) is not None:
        return given
    turn = rest = last_user_turn(engine.origin.turns)
    if Input.CHECKER not in engine.text_plan.decider.inputs:  # SAR's own question is the whole turn.
        return turn
    for document in documents or ():
        rest = rest.replace(document.text, "\n") if document.text.strip() else rest
    has_only_the_prompt = documents is None and Input.DOCUMENTS in engine.text_plan.required
    is_a_template = rest != turn or has_only_the_prompt or (_SHOWS_DOCUMENTS.search(turn) and _LABELLED.search(turn))
    return (question_in(rest).strip() or turn) if is_a_template else turn


def question_in(text: str) -> str:
    """Of a turn that holds documents too."""
    if labelled := list(_LABELLED.finditer(text)):
        # Documents and examples may have such labels too, but each with an answer behind it.
        unanswered = [match for match in labelled if not _is_answered(text, match.end())]
        match = (unanswered or labelled)[-1]
        return (match["tagged"] or match["line"]).strip()
    sentences = [text[start:end] for start, end in sentences_of(text)]
    from_the_ends = [each for pair in zip(reversed(sentences), sentences[:_NEAR_AN_END], strict=False) for each in pair]
    return next((sentence for sentence in from_the_ends if sentence.endswith(("?", "\uff1f"))), text)


def _is_answered(text: str, at: int) -> bool:
    return bool(re.compile(r"\s*[#*]*(?:answer|a)\**:\**[ \t]*\w", re.IGNORECASE).match(text, at))
