"""Reads a LangChain message as a generation."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import ValidationError

from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.backends.servers import llama_cpp
from sar_guard.core.alignment import Entry, align
from sar_guard.core.errors import ScoringError, describe_invalid
from sar_guard.core.limits import MAX_TEXT_CHARACTERS
from sar_guard.core.records import Generation, checked_logprob

# With no reasoning parser on the server, thoughts come in the text. A template may have opened the tag already.
_THOUGHTS = re.compile(r"\s*<think>.*?(?:</think>|\Z)|(?:(?!<think>).)*?</think>(?=\s*\S)", re.DOTALL)
_MAPPINGS = (dict, Mapping)  # The first is much quicker to test for.


def tool_calls_of(message: BaseMessage) -> list[Any]:
    return [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]


def listed_entries(message: BaseMessage) -> list[Mapping[str, Any]]:
    # OpenAI nests dictionaries under "content"; Ollama gives a flat list of objects.
    logprobs = message.response_metadata.get("logprobs")
    listed = logprobs.get("content") if isinstance(logprobs, _MAPPINGS) else logprobs
    if not isinstance(listed, list | tuple):
        return []
    return [entry if isinstance(entry, _MAPPINGS) else getattr(entry, "__dict__", {}) for entry in listed]


def read_reply(
    message: BaseMessage,
    call: ModelCall,
    name: str,
    warnings: list[str],
    *,
    logprobs: bool,
    alone: bool,
    with_alternatives: bool = False,
) -> Generation:
    """`name` is its place in the trace, for a reason to point at. `alone`: no other choice came with it."""
    listed = listed_entries(message) if logprobs else []
    entries = _checked(listed, name, with_alternatives=with_alternatives)
    text, stops = _answer_text(message, call, entries), _stops(call)
    generated = (getattr(message, "usage_metadata", None) or {}).get("output_tokens") if alone and not stops else None
    if llama_cpp.may_have_lost_pieces(listed, generated):
        warnings.append(llama_cpp.LOST_PIECES)
    metadata = message.response_metadata
    fields: dict[str, Any] = {
        "text": text,
        "finish_reason": metadata.get("finish_reason") or metadata.get("done_reason"),
    }
    if tool_calls := tool_calls_of(message):
        fields["tool_calls"] = [{"name": each["name"], "args": each["args"]} for each in tool_calls]
    try:
        if not entries or not text.strip() or len(text) > MAX_TEXT_CHARACTERS:  # Too long is refused before aligning.
            return Generation(**fields)
        aligned = align(text, entries, stops, warnings)
        return Generation(**fields, tokens=[e.token for e in aligned], logprobs=[e.logprob for e in aligned])
    except ValidationError as error:
        raise ScoringError(describe_invalid(error, within=name)) from None
    except ScoringError as error:
        raise ScoringError(f"{name}.tokens: {error}") from None


def _answer_text(message: BaseMessage, call: ModelCall, entries: list[Entry]) -> str:
    text = str(message.text)
    if (call.structured or call.reads_tool_calls) and (tool_calls := tool_calls_of(message)):
        # The entries spell the call as the model wrote it, before the server parsed it.
        written = "".join(entry.token for entry in entries)
        text = written or json.dumps([tool_call["args"] for tool_call in tool_calls], ensure_ascii=False)
    if not entries and not text.strip().strip("\ufffd"):
        return ""  # llama.cpp's reply when the limit falls inside the first character.
    return without_thoughts(text)


def without_thoughts(text: str) -> str:
    thoughts = "think>" in text and _THOUGHTS.match(text)
    return text[thoughts.end() :].lstrip() if thoughts else text


def _stops(call: ModelCall) -> Sequence[str]:
    stops = call.stop or call.setting("stop") or (call.setting("options", "extra_body") or {}).get("stop") or ()
    return [stops] if isinstance(stops, str) else stops


def _checked(listed: list[Mapping[str, Any]], name: str, *, with_alternatives: bool) -> list[Entry]:
    entries = []
    for index, fields in enumerate(listed):
        if not isinstance(token := fields.get("token"), str):
            raise ScoringError(f"{name}.tokens[{index}]: the entry has no token")
        try:
            entries.append(Entry(token, checked_logprob(fields.get("logprob"))))
        except ValueError as error:
            raise ScoringError(f"{name}.logprobs[{index}]: {error}") from None
    if (invented := llama_cpp.invented_entry(listed, asked_for_alternatives=with_alternatives)) is not None:
        raise ScoringError(f"{name}.logprobs[{invented}]: {llama_cpp.INVENTED}")
    return entries
