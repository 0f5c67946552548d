"""Reshapes chat completions as JSON: into a stream, or with another text."""

import time
from collections.abc import Iterator
from uuid import uuid4

from sar_guard.backends.chat_completions import Json
from sar_guard.backends.client import without
from sar_guard.backends.reply import entries_in

_HEAD = ("id", "created", "model", "system_fingerprint")


def in_place_of(reply: Json, model: object, said: Json, finish_reason: str | None = None) -> Json:
    """A new completion. Of the withheld one it keeps the name and the cost: any other key may spell the draft."""
    head = {"id": f"chatcmpl-{uuid4().hex}", "created": int(time.time()), "model": model} | head_of(reply)
    message = {"role": "assistant", "content": None, "refusal": None} | said
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason or "stop"}
    counts = {name: count for name, count in (reply.get("usage") or {}).items() if isinstance(count, int)}
    return head | {"object": "chat.completion", "choices": [choice]} | ({"usage": counts} if counts else {})


def events_of(reply: Json, *, with_usage: bool) -> Iterator[Json]:
    """A whole completion as a stream."""
    head, choice = head_of(reply) | {"object": "chat.completion.chunk"}, reply["choices"][0]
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


def chunk_of(head: Json, text: str, *, opens: bool) -> Json:
    delta = {"content": text} | ({"role": "assistant"} if opens else {})
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None}
    return head_of(head) | {"object": "chat.completion.chunk", "choices": [choice]}


def with_the_finish_apart(event: Json) -> list[Json]:
    """The last words, if the finishing event has any, and the finish alone."""
    choice = event["choices"][0]
    if not any((choice.get("delta") or {}).values()):
        return [event]
    words = head_of(event) | {"object": event.get("object"), "choices": [choice | {"finish_reason": None}]}
    return [words, event | {"choices": [choice | {"delta": {}, "logprobs": None}]}]


def without_added(reply: Json, asked: Json) -> Json:
    """Without what only the guard asked the server for."""
    gone = () if asked.get("return_token_ids") else ("prompt_token_ids", "token_ids")
    choices = [without(choice, *gone) | _logprobs_as_asked(choice, asked) for choice in reply["choices"]]
    return without(reply, *gone) | {"choices": choices}


def _logprobs_as_asked(choice: Json, asked: Json) -> Json:
    if not asked.get("logprobs"):
        return {"logprobs": None}
    given = choice.get("logprobs")
    if asked.get("top_logprobs") or not isinstance(given, dict) or not (entries := entries_in(given)):
        return {}
    bare = [{**entry, "top_logprobs": []} if entry.get("top_logprobs") else entry for entry in entries]
    return {"logprobs": given | {"content": bare}}


def head_of(reply: Json) -> Json:
    return {name: reply[name] for name in _HEAD if name in reply}
