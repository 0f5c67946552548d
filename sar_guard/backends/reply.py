"""A model's reply, in no framework's terms."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sar_guard.core.records import Usage, Verdict, checked_logprob

_SPELLED_BYTES = re.compile(r"<0x[0-9A-F]{2}>|(?:bytes:)?(?:\\x[0-9a-f]{2})+")
_MARKED_SPACES = str.maketrans("\u0120\u010a\u0109", " \n\t")  # As a byte-level vocabulary lists them.
_MAPPINGS = (dict, Mapping)  # The first is much quicker to test for.

RawEntry = Mapping[str, Any]


@dataclass(frozen=True)
class Reply:
    text: str
    entries: Sequence[RawEntry] = ()
    """For each token, its `token` and `logprob`, as the server sent them."""
    tool_calls: Sequence[Mapping[str, Any]] = ()
    """Each with `name` and `args`. Arguments that did not parse are a string."""
    finish_reason: str | None = None
    is_unfinished: bool = False
    was_streamed: bool = False
    is_part: bool = False
    """Some sentences of a reply that is still being written."""
    before: str = ""
    """For such a part, the last lines before it."""
    id: str | None = None
    fingerprint: object = None
    input_tokens: int = 0
    output_tokens: int | None = None
    """Of this choice alone, if the server said."""
    reasoning_tokens: int = 0
    hidden_state: Sequence[float] | None = None
    seconds: float = 0.0
    """How long it took to write, if that is known."""
    verdict: Verdict | None = None
    """That of another guard, between this one and the model."""

    @property
    def was_broken_off(self) -> bool:
        return self.is_unfinished or self.finish_reason in ("abort", "error")

    @property
    def usage(self) -> Usage | None:
        if self.output_tokens is None:
            return None
        return Usage(requests=1, input_tokens=self.input_tokens, output_tokens=self.output_tokens)

    @property
    def with_its_calls(self) -> str:
        """All that it says, as one text."""
        return "\n".join(filter(None, [self.text, calls_as_text(self.tool_calls)]))


def calls_as_text(calls: Sequence[Mapping[str, Any]]) -> str | None:
    """Not in ASCII, since a redaction would not recognise an escaped name."""
    listed = [{"name": call["name"], "args": call.get("args")} for call in calls]
    return json.dumps(listed, ensure_ascii=False, default=str, skipkeys=True) if listed else None


def entries_in(logprobs: object) -> list[RawEntry]:
    # OpenAI nests dictionaries under "content"; Ollama gives a flat list of objects.
    listed = logprobs.get("content") if isinstance(logprobs, _MAPPINGS) else logprobs
    if not isinstance(listed, list | tuple):
        return []
    return [entry if isinstance(entry, _MAPPINGS) else getattr(entry, "__dict__", {}) for entry in listed]


def bytes_of(entry: RawEntry) -> bytes:
    try:
        return bytes(list(entry["bytes"]))
    except (KeyError, TypeError, ValueError):
        token = str(entry.get("token"))
    if _SPELLED_BYTES.fullmatch(token):
        return bytes.fromhex("".join(re.findall("x(..)", token)))
    return token.translate(_MARKED_SPACES).encode(errors="replace")


def alternatives_of(entry: RawEntry) -> list[tuple[str, float]]:
    """The likeliest tokens at its place, likeliest first. One with no true log-probability is left out."""
    found = []
    for each in entries_in(entry.get("top_logprobs")):
        with suppress(ValueError):
            found.append((bytes_of(each).decode(errors="replace"), checked_logprob(each.get("logprob"))))
    return sorted(found, key=lambda each: -each[1])


def stops_in(given: Any) -> Sequence[str]:
    return [given] if isinstance(given, str) else given or ()
