"""Between chat completions as JSON and the messages that the guard reads."""

import json
import time
from collections.abc import Iterator, Mapping
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk

from sar_guard.adapters.proxy.http_replies import RequestError

Json = dict[str, Any]

_HEAD = ("id", "created", "model", "system_fingerprint")
_ROLES = {"user": HumanMessage, "assistant": AIMessage}
_BLANK = AIMessage("")  # A copy is much quicker than a new one.


def prompt_of(turns: object) -> list[BaseMessage]:
    """The texts alone, for the question and the documents. The server is sent the turns themselves."""
    if not isinstance(turns, list) or not turns or not all(isinstance(turn, dict) and "role" in turn for turn in turns):
        raise RequestError(422, "messages must be a list of objects, each with a role")
    return [
        ToolMessage(_text(turn.get("content")), tool_call_id="")
        if turn["role"] == "tool"
        else _ROLES.get(str(turn["role"]), SystemMessage)(_text(turn.get("content")))
        for turn in turns
    ]


def message_of(reply: Json, choice: Json) -> AIMessage:
    said, valid, invalid = choice["message"], [], []
    for call in said.get("tool_calls") or ():
        function = call.get("function") or call["custom"]
        name, written = function["name"], function.get("arguments", {"input": function.get("input")})
        if isinstance(arguments := _parsed(written), dict):
            valid.append(tool_call(name=name, args=arguments, id=call.get("id")))
        else:
            invalid.append(invalid_tool_call(name=name, args=str(written), id=call.get("id")))
    fields = {"content": _text(said.get("content")), "tool_calls": valid, "invalid_tool_calls": invalid}
    details = {"response_metadata": _metadata(reply, choice), "usage_metadata": _usage(reply)}
    return _BLANK.model_copy(update={**fields, **details})


def chunk_of(event: Json) -> AIMessageChunk:
    choice: Json = next(iter(event["choices"]), {})
    delta, pieces = choice.get("delta") or {}, []
    for call in delta.get("tool_calls") or ():
        function = call.get("function") or {}
        name, written = function.get("name"), function.get("arguments")
        pieces.append(tool_call_chunk(name=name, args=written, id=call.get("id"), index=call.get("index")))
    # Adding chunks up joins their texts, so what every event repeats is taken from the last alone.
    metadata = _metadata(event if choice.get("finish_reason") else {}, choice)
    return AIMessageChunk(content=_text(delta.get("content")), tool_call_chunks=pieces, response_metadata=metadata)


def in_place_of(reply: Json, model: object, said: Json) -> Json:
    """A new completion. Of the withheld one it keeps the name and the cost: any other key may spell the draft."""
    head = {"id": f"chatcmpl-{uuid4().hex}", "created": int(time.time()), "model": model} | _head(reply)
    message = {"role": "assistant", "content": None, "refusal": None} | said
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
    counts = {name: count for name, count in (reply.get("usage") or {}).items() if isinstance(count, int)}
    return head | {"object": "chat.completion", "choices": [choice]} | ({"usage": counts} if counts else {})


def events_of(reply: Json, *, with_usage: bool) -> Iterator[Json]:
    """A whole completion as a stream."""
    head, choice = _head(reply) | {"object": "chat.completion.chunk"}, reply["choices"][0]
    delta = {name: value for name, value in choice["message"].items() if value is not None}
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(calls)]
    said = {"index": 0, "delta": delta, "logprobs": choice.get("logprobs"), "finish_reason": None}
    yield head | {"choices": [said]}
    rest = {name: value for name, value in reply.items() if name not in ("object", "choices", "usage")}
    end = {name: value for name, value in choice.items() if name not in ("message", "logprobs")}
    yield rest | head | {"choices": [end | {"delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}]}
    if with_usage:
        yield head | {"choices": [], "usage": reply.get("usage")}


def with_the_finish_apart(event: Json) -> list[Json]:
    """The last words, if the finishing event has any, and the finish alone."""
    choice = event["choices"][0]
    if not any((choice.get("delta") or {}).values()):
        return [event]
    words = _head(event) | {"object": event.get("object"), "choices": [choice | {"finish_reason": None}]}
    return [words, event | {"choices": [choice | {"delta": {}, "logprobs": None}]}]


def without_logprobs(reply: Json) -> Json:
    return reply | {"choices": [choice | {"logprobs": None} for choice in reply["choices"]]}


def _head(reply: Json) -> Json:
    return {name: reply[name] for name in _HEAD if name in reply}


def _text(content: object) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text") if isinstance(part, Mapping) else part) for part in content)
    return content if isinstance(content, str) else ""


def _parsed(arguments: object) -> object:
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except (RecursionError, ValueError):
        return None


def _metadata(reply: Json, choice: Json) -> Json:
    found = {name: choice.get(name) for name in ("finish_reason", "logprobs")}
    found |= {"system_fingerprint": reply.get("system_fingerprint"), "model_name": reply.get("model")}
    return {name: value for name, value in found.items() if value is not None}


def _usage(reply: Json) -> Json | None:
    if not (usage := reply.get("usage")):
        return None
    read, written = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    return {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
