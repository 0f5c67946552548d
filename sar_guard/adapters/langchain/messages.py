"""Between LangChain's messages and the engine's turns, replies and verdicts."""

import json
from collections.abc import Iterable
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage
from langchain_core.messages.tool import tool_call_chunk

from sar_guard.backends.chat_completions import read_tool_call
from sar_guard.backends.reply import Reply, entries_in
from sar_guard.core.records import Verdict
from sar_guard.core.turns import Turn
from sar_guard.core.verdict_of import VERDICT_KEY, get_verdict

Message = TypeVar("Message", bound=BaseMessage)

STATE_KEY = "hidden_state"


def is_from_user(message: BaseMessage) -> bool:
    return isinstance(message, HumanMessage) or getattr(message, "role", None) == "user"


def turns_of(messages: Iterable[BaseMessage]) -> list[Turn]:
    return [Turn(_role_of(message), str(message.text)) for message in messages]


def _role_of(message: BaseMessage) -> str:
    if isinstance(message, AIMessage) or getattr(message, "role", None) == "assistant":
        return "ai"
    return "human" if is_from_user(message) else message.type.removesuffix("MessageChunk").lower()


def tool_calls_of(message: BaseMessage) -> list[Any]:
    return [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]


def reply_of(message: BaseMessage) -> Reply:
    metadata, usage = message.response_metadata, getattr(message, "usage_metadata", None) or {}
    return Reply(
        str(message.text),
        entries_in(metadata.get("logprobs")),
        [{"name": call["name"], "args": call["args"]} for call in tool_calls_of(message)] or _function_call_of(message),
        finish_reason=metadata.get("finish_reason") or metadata.get("done_reason"),
        was_streamed=isinstance(message, AIMessageChunk),
        id=metadata.get("id"),
        fingerprint=metadata.get("system_fingerprint"),
        input_tokens=usage.get("input_tokens", 0),
        output_tokens=usage.get("output_tokens"),
        reasoning_tokens=(usage.get("output_token_details") or {}).get("reasoning") or 0,
        hidden_state=metadata.get(STATE_KEY),
        verdict=get_verdict(message),
    )


def _function_call_of(message: BaseMessage) -> list[Any]:
    """The form that OpenAI's `functions` gives."""
    function = message.additional_kwargs.get("function_call")
    return [read_tool_call(function)] if function else []


def with_verdict(message: Message, verdict: Verdict) -> Message:
    metadata = {**message.response_metadata, VERDICT_KEY: verdict.model_dump(mode="json")}
    return message.model_copy(update={"response_metadata": metadata})


def without_metadata(message: Message, *keys: str) -> Message:
    metadata = {key: value for key, value in message.response_metadata.items() if key not in keys}
    return message.model_copy(update={"response_metadata": metadata})


def in_place_of(draft: BaseMessage | None, text: str) -> AIMessage:
    """A fresh message, with only what accounts for the draft's cost: usage is ignored without the model's name."""
    name = draft and draft.response_metadata.get("model_name")
    return AIMessage(
        text,
        usage_metadata=getattr(draft, "usage_metadata", None),
        response_metadata={"model_name": name} if name else {},
    )


def as_chunk(message: BaseMessage, **changes: Any) -> AIMessageChunk:
    if isinstance(message, AIMessageChunk):
        return message.model_copy(update=changes)
    calls = [(call, json.dumps(call["args"])) for call in getattr(message, "tool_calls", ())]
    calls += [(call, call["args"]) for call in getattr(message, "invalid_tool_calls", ())]
    return AIMessageChunk(
        content=message.content,
        id=message.id,
        name=message.name,
        additional_kwargs=message.additional_kwargs,
        response_metadata=message.response_metadata,
        usage_metadata=getattr(message, "usage_metadata", None),
        tool_call_chunks=[
            tool_call_chunk(name=call["name"], args=arguments, id=call["id"], index=index)
            for index, (call, arguments) in enumerate(calls)
        ],
        **changes,
    )


def verdict_chunk(verdict: Verdict, message_id: str | None = None) -> AIMessageChunk:
    """The end of a stream. Only this chunk may hold a verdict, since merging chunks adds their metadata up."""
    return with_verdict(AIMessageChunk(content="", id=message_id, chunk_position="last"), verdict)
