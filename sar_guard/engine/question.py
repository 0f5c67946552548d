"""What a call asked: its question, its documents, and the form in which it wants the answer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from sar_guard.adapters.langchain.clients.openai import response_format_as_json
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import NEED_PARTS
from sar_guard.engine.engine import Pipeline

_QUESTION_KEYS = ("question", "query", "input")
_DOCUMENT_KEYS = ("documents", "context")


class Around(NamedTuple):
    """What a chain showed beside its model's call."""

    input: Any = None
    retrieved: list[Any] | None = None


def asked(pipeline: Pipeline, call: ModelCall, around: Around) -> dict[str, Any]:
    """The keys of the call's trace, beside its answer and samples."""
    settings, question = pipeline.settings, _question(pipeline, call.messages, around.input)
    keys: dict[str, Any] = {"question": question}
    if settings.required & NEED_PARTS - {"sentences"}:
        turns = [{"role": message.type, "content": str(message.text)} for message in call.messages]
        tools = call.setting("tools") or ()
        if "fields" in settings.required:  # The one that is left stands for the structure.
            tools = [tool for tool in tools if tool.get("function", tool).get("name") not in call.plain_tools]
        keys |= {"messages": turns, "schema": _schema(call), "tools": tools}
    if settings.policy.grounding_threshold is not None:
        keys["documents"] = _documents(pipeline, call.messages, around, question)
    return keys


def is_from_user(message: BaseMessage) -> bool:
    return isinstance(message, HumanMessage) or getattr(message, "role", None) == "user"


def last_user_turn(messages: Sequence[BaseMessage]) -> str:
    return str((list(filter(is_from_user, messages)) or messages)[-1].text) if messages else ""


def question_of_input(chain_input: Any) -> str | None:
    given = map(chain_input.get, _QUESTION_KEYS) if isinstance(chain_input, Mapping) else [chain_input]
    return next((str(value) for value in given if isinstance(value, str)), None)


def _question(pipeline: Pipeline, messages: list[BaseMessage], chain_input: Any) -> str:
    if not pipeline.question:
        given = question_of_input(chain_input)
        return last_user_turn(messages) if given is None else given
    if not isinstance(question := _call("question", pipeline.question, messages, chain_input), str):
        raise ScoringError(f"the question function returned a {type(question).__name__}, not a string")
    return str(question)


def _documents(pipeline: Pipeline, messages: list[BaseMessage], around: Around, question: str) -> list[str]:
    if pipeline.documents:
        return _texts(_call("documents", pipeline.documents, messages, around.input))
    given = map(around.input.get, _DOCUMENT_KEYS) if isinstance(around.input, Mapping) else ()
    if (found := next((each for each in (around.retrieved, *given) if each is not None), None)) is not None:
        return _texts(found)
    if results := [str(message.text) for message in messages if isinstance(message, ToolMessage)]:
        return results
    # A question takes things for granted, and the model's earlier answers are no evidence either.
    texts = [str(message.text) for message in messages if message.type != "ai"]
    if not pipeline.question and question_of_input(around.input) is None:
        return texts  # The question is the whole last turn, which may hold the documents.
    return [text.replace(question, "") for text in texts if text not in question]


def _texts(documents: object) -> list[str]:
    listed = documents if isinstance(documents, Iterable) and not hasattr(documents, "page_content") else [documents]
    texts = [documents] if isinstance(documents, str) else [getattr(each, "page_content", each) for each in listed]
    if isinstance(documents, Mapping) or not all(isinstance(text, str) for text in texts):
        raise ScoringError("the documents must be a text, or a list of texts or of Documents; see documents=")
    return list(map(str, texts))


def _call(name: str, function: Callable[[Any, Any], object], messages: list[BaseMessage], chain_input: Any) -> object:
    try:
        return function(messages, chain_input)
    except Exception as error:
        raise ScoringError(f"the {name} function raised {error!r:.200}") from error


def _schema(call: ModelCall) -> Any:
    response_format = response_format_as_json(client_of(call.model).response_format(call)) or {}
    body = call.setting("extra_body") or {}
    return (
        (response_format.get("json_schema") or response_format).get("schema")
        or (body.get("structured_outputs") or {}).get("json")
        or body.get("guided_json")
        or body.get("json_schema")
    )
