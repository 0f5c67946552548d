"""Puts verdicts on LangChain messages, and reads them back."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk

from sar_guard.core.records import Verdict

Message = TypeVar("Message", bound=BaseMessage)

VERDICT_KEY = "sar"


def get_verdict(output: object) -> Verdict | None:
    """The verdict on a message or chunk, or in the result of `include_verdict=True`. None if it has none."""
    found = None
    if isinstance(output, BaseMessage):
        found = output.response_metadata.get(VERDICT_KEY)
    elif isinstance(output, Mapping) and isinstance(output.get("verdict"), Verdict):
        found = output["verdict"]
    return None if found is None else Verdict.model_validate(found)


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
