"""Adds the chunks of a chat completion up to a response of the Responses API, and tells of each step in its events."""

import json
import time
from copy import deepcopy
from itertools import count
from typing import Any, NamedTuple
from uuid import uuid4

from sar_guard.backends.chat_completions import Json, text_of
from sar_guard.backends.reply import bytes_of, entries_in

_ECHOED: Json = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "metadata": {}} | dict.fromkeys(
    ("instructions", "temperature", "top_p", "max_output_tokens", "text", "reasoning", "user")
)
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class _Words(NamedTuple):
    item: str
    part: str
    field: str


_THOUGHTS = _Words("reasoning", "reasoning_text", "text")
_TEXT = _Words("message", "output_text", "text")
_REFUSAL = _Words("message", "refusal", "refusal")


class GrowingResponse:
    def __init__(self, request: Json) -> None:
        self._request, self._numbers = request, count()
        self._response: Json = {}
        self._items: dict[object, Json] = {}
        self._pieces: dict[object, list[str]] = {}
        self._finish_reason: str | None = None

    def event(self, kind: str, **fields: Any) -> Json:
        return {"type": kind, "sequence_number": next(self._numbers), **deepcopy(fields)}

    def add(self, chunk: Json) -> list[Json]:
        events = [] if self._response else self._begin(chunk)
        self._response["usage"] = _usage(chunk["usage"]) if chunk.get("usage") else self._response["usage"]
        for choice in chunk["choices"]:
            delta = choice.get("delta") or {}
            events += self._add_words(_THOUGHTS, delta.get("reasoning_content") or delta.get("reasoning"))
            if delta.get("content") != delta.get("refusal"):  # Beside a text, a stream's reader misses the refusal.
                events += self._add_words(_TEXT, delta.get("content"), choice.get("logprobs"))
            events += self._add_words(_REFUSAL, delta.get("refusal"))
            for call in delta.get("tool_calls") or ():
                events += self._add_call(call)
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
        return events

    def finish(self, further: Json) -> list[Json]:
        """The last event holds the whole response, with the `further` fields."""
        why = _INCOMPLETE.get(self._finish_reason or "")
        status = "incomplete" if why else "completed"
        events = [event for key in self._items for event in self._finish_item(key, status)]
        ended = {"status": status, "incomplete_details": why and {"reason": why}, "output": [*self._items.values()]}
        return [*events, self.event(f"response.{status}", response=self._response | ended | further)]

    def _begin(self, chunk: Json) -> list[Json]:
        self._response = {
            "id": chunk.get("id") or f"resp_{uuid4().hex}",  # The log's records name the completion.
            "object": "response",
            "created_at": chunk.get("created") or int(time.time()),
            "model": chunk.get("model") or self._request.get("model"),
            "status": "in_progress",
            "output": [],
            "store": False,
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            **{
                name: usual if self._request.get(name) is None else self._request[name]
                for name, usual in _ECHOED.items()
            },
        }
        return [self.event(f"response.{step}", response=self._response) for step in ("created", "in_progress")]

    def _add_words(self, kind: _Words, said: object, logprobs: object = None) -> list[Json]:
        if not (text := text_of(said)):
            return []
        events = []
        if kind not in self._items:
            own: Json = {"summary": []} if kind is _THOUGHTS else {"role": "assistant"}
            events.append(self._open(kind, "rs" if kind is _THOUGHTS else "msg", type=kind.item, content=[], **own))
            part: Json = {"type": kind.part, kind.field: ""}
            part |= {"annotations": [], "logprobs": []} if kind is _TEXT else {}
            self._items[kind]["content"].append(part)
            events.append(self.event("response.content_part.added", **self._place(kind), part=part))
        self._pieces[kind].append(text)
        tokens = {"logprobs": _tokens(logprobs)} if kind is _TEXT else {}
        if tokens:
            self._items[kind]["content"][0]["logprobs"] += tokens["logprobs"]
        return [*events, self.event(f"response.{kind.part}.delta", **self._place(kind), delta=text, **tokens)]

    def _add_call(self, call: Json) -> list[Json]:
        key, function, events = call.get("index"), call.get("function") or {}, []
        key = object() if key is None else key
        if key not in self._items:
            named = {"call_id": call.get("id") or f"call_{uuid4().hex}", "name": function.get("name") or ""}
            events.append(self._open(key, "fc", type="function_call", arguments="", **named))
        else:
            self._items[key]["name"] += function.get("name") or ""
        if piece := function.get("arguments"):
            self._pieces[key].append(text := piece if isinstance(piece, str) else json.dumps(piece))
            events.append(self.event("response.function_call_arguments.delta", **self._place(key), delta=text))
        return events

    def _open(self, key: object, prefix: str, **fields: Any) -> Json:
        item = self._items[key] = {"id": f"{prefix}_{uuid4().hex}", "status": "in_progress", **fields}
        self._pieces[key] = []
        return self.event("response.output_item.added", output_index=len(self._items) - 1, item=item)

    def _finish_item(self, key: object, status: str) -> list[Json]:
        item, text, place = self._items[key], "".join(self._pieces[key]), self._place(key)
        item["status"] = status
        if isinstance(key, _Words):
            part = item["content"][0]
            part[key.field] = text
            said = {name: part[name] for name in (key.field, "logprobs") if name in part}
            events = [
                self.event(f"response.{key.part}.done", **place, **said),
                self.event("response.content_part.done", **place, part=part),
            ]
        else:
            item["arguments"] = text or "{}"
            said = {name: item[name] for name in ("name", "arguments")}
            events = [self.event("response.function_call_arguments.done", **place, **said)]
        return [*events, self.event("response.output_item.done", output_index=place["output_index"], item=item)]

    def _place(self, key: object) -> Json:
        place = {"item_id": self._items[key]["id"], "output_index": list(self._items).index(key)}
        return place | ({"content_index": 0} if isinstance(key, _Words) else {})


def _tokens(logprobs: object) -> list[Json]:
    def token(entry: Any) -> Json:
        return {"token": entry.get("token"), "logprob": entry.get("logprob"), "bytes": list(bytes_of(entry))}

    return [
        token(entry) | {"top_logprobs": list(map(token, entries_in(entry.get("top_logprobs"))))}
        for entry in entries_in(logprobs)
    ]


def _usage(usage: Json) -> Json:
    read, written = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    of_input, of_output = (usage.get(f"{name}_tokens_details") or {} for name in ("prompt", "completion"))
    return {
        "input_tokens": read,
        "input_tokens_details": {name: of_input.get(name) or 0 for name in ("cached_tokens", "cache_write_tokens")},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": of_output.get("reasoning_tokens") or 0},
        "total_tokens": read + written,
    }
