"""Finds the question of a live call, and the documents that it was given."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sar_guard.backends.client import Client
from sar_guard.core.errors import ScoringError
from sar_guard.core.records import whole_characters
from sar_guard.core.turns import last_user_turn
from sar_guard.engine.engine import Engine

_QUESTION_KEYS = ("question", "query", "input")
_DOCUMENT_KEYS = ("documents", "context")


class ChainContext(NamedTuple):
    """What a chain showed beside its model's call."""

    input: Any = None
    retrieved: list[Any] | None = None


def question_of_input(chain_input: Any) -> str | None:
    given = map(chain_input.get, _QUESTION_KEYS) if isinstance(chain_input, Mapping) else [chain_input]
    return next((str(value) for value in given if isinstance(value, str)), None)


def question_of(engine: Engine, client: Client, around: ChainContext) -> str:
    if not engine.question:
        given = question_of_input(around.input)
        return last_user_turn(engine.origin.turns) if given is None else given
    if not isinstance(question := _call("question", engine.question, client.messages(), around.input), str):
        raise ScoringError(f"the question function returned a {type(question).__name__}, not a string")
    return str(question)


def documents_of(engine: Engine, client: Client, around: ChainContext, question: str) -> list[str]:
    if engine.documents:
        return _texts(_call("documents", engine.documents, client.messages(), around.input))
    given = map(around.input.get, _DOCUMENT_KEYS) if isinstance(around.input, Mapping) else ()
    if (found := next((each for each in (around.retrieved, *given) if each is not None), None)) is not None:
        return _texts(found)
    if results := [turn.text for turn in engine.origin.turns if turn.role == "tool"]:
        return results
    # A question takes things for granted, and the model's earlier answers are no evidence either.
    texts = [turn.text for turn in engine.origin.turns if turn.role != "ai"]
    if not engine.question and question_of_input(around.input) is None:
        return texts  # The question is the whole last turn, which may hold the documents.
    return [text.replace(question, "") for text in texts if text not in question]


def _texts(documents: object) -> list[str]:
    listed = documents if isinstance(documents, Iterable) and not hasattr(documents, "page_content") else [documents]
    texts = [documents] if isinstance(documents, str) else [getattr(each, "page_content", each) for each in listed]
    if isinstance(documents, Mapping) or not all(isinstance(text, str) for text in texts):
        raise ScoringError("the documents must be a text, or a list of texts or of Documents; see documents=")
    return [whole_characters(str(text)) for text in texts]


def _call(name: str, function: Callable[[Any, Any], object], messages: Sequence[Any], chain_input: Any) -> object:
    try:
        return function(messages, chain_input)
    except Exception as error:
        raise ScoringError(f"the {name} function raised {error!r:.200}") from error
