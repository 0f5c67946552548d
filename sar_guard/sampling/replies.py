"""Reads a LangChain message as a generation."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import ValidationError

from sar_guard.errors import ScoringError, describe_invalid
from sar_guard.records import Generation, checked_logprob
from sar_guard.sampling.alignment import Entry, align
from sar_guard.sampling.call import ModelCall


def tool_calls_of(message: BaseMessage) -> list[Any]:
    return [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]


def read_reply(message: BaseMessage, call: ModelCall, name: str, warnings: list[str], *, logprobs: bool) -> Generation:
    """`name` is the generation's place in the trace, for a reason to point at."""
    metadata = message.response_metadata
    text = str(message.text)
    entries = _entries(metadata.get("logprobs"), name) if logprobs else []
    if call.structured and (tool_calls := tool_calls_of(message)):
        # The entries spell the call as the model wrote it, before the server parsed it.
        written = "".join(entry.token for entry in entries)
        text = written or json.dumps([tool_call["args"] for tool_call in tool_calls], ensure_ascii=False)
    fields: dict[str, Any] = {
        "text": text,
        "finish_reason": metadata.get("finish_reason") or metadata.get("done_reason"),
    }
    try:
        generation = Generation(**fields)
        if not entries or not text.strip():
            return generation
        aligned = align(text, entries, _stops(call), warnings)
        return Generation(**fields, tokens=[e.token for e in aligned], logprobs=[e.logprob for e in aligned])
    except ValidationError as error:
        raise ScoringError(describe_invalid(error, within=name)) from None
    except ScoringError as error:
        raise ScoringError(f"{name}.tokens: {error}") from None


def _stops(call: ModelCall) -> Sequence[str]:
    stops = call.stop or call.setting("stop") or ()
    return [stops] if isinstance(stops, str) else stops


def _entries(logprobs: Any, name: str) -> list[Entry]:
    # OpenAI nests dictionaries under "content"; Ollama gives a flat list of objects.
    listed = logprobs.get("content") if isinstance(logprobs, Mapping) else logprobs
    entries = []
    for index, entry in enumerate(listed or ()):
        fields = entry if isinstance(entry, Mapping) else getattr(entry, "__dict__", {})
        if not isinstance(token := fields.get("token"), str):
            raise ScoringError(f"{name}.tokens[{index}]: the entry has no token")
        try:
            entries.append(Entry(token, checked_logprob(fields.get("logprob"))))
        except ValueError as error:
            raise ScoringError(f"{name}.logprobs[{index}]: {error}") from None
    return entries
