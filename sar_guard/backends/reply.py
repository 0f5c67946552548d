"""A model's reply in no framework's terms, and how it is read as a generation."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from sar_guard.core.alignment import Entry, align
from sar_guard.core.errors import ScoringError, describe_invalid
from sar_guard.core.limits import MAX_TEXT_CHARACTERS
from sar_guard.core.records import Generation, Verdict, checked_logprob

INVENTED = (
    "the server put 0.0 in place of a true log-probability, as llama.cpp does under speculative decoding;"
    " start it with no draft model and with --spec-type none"
)
LOST_PIECES = (
    "the server may have lost log-probability inside characters that span several tokens,"
    " so the answer can look surer than it is"
)

# With no reasoning parser on the server, thoughts come in the text. A template may have opened the tag already.
_THOUGHTS = re.compile(r"\s*<think>.*?(?:</think>|\Z)|(?:(?!<think>).)*?</think>(?=\s*\S)", re.DOTALL)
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
    fingerprint: object = None
    input_tokens: int = 0
    output_tokens: int | None = None
    verdict: Verdict | None = None
    """That of another guard, between this one and the model."""

    @property
    def was_broken_off(self) -> bool:
        return self.is_unfinished or self.finish_reason in ("abort", "error")


def entries_in(logprobs: object) -> list[RawEntry]:
    # OpenAI nests dictionaries under "content"; Ollama gives a flat list of objects.
    listed = logprobs.get("content") if isinstance(logprobs, _MAPPINGS) else logprobs
    if not isinstance(listed, list | tuple):
        return []
    return [entry if isinstance(entry, _MAPPINGS) else getattr(entry, "__dict__", {}) for entry in listed]


def read_generation(
    reply: Reply,
    name: str,
    stops: Sequence[str],
    warnings: list[str],
    *,
    logprobs: bool,
    reads_tool_calls: bool = True,
    alone: bool = True,
    with_alternatives: bool = False,
) -> Generation:
    """`name` is its place in the trace, for a reason to point at. `alone`: no other choice came with it."""
    listed = reply.entries if logprobs else []
    entries = _checked(listed, name, with_alternatives=with_alternatives)
    text = _answer_text(reply, entries, reads_tool_calls=reads_tool_calls)
    if _may_have_lost_pieces(listed, reply.output_tokens if alone and not stops else None):
        warnings.append(LOST_PIECES)
    fields: dict[str, Any] = {"text": text, "finish_reason": reply.finish_reason}
    if reply.tool_calls:
        fields["tool_calls"] = list(reply.tool_calls)
    try:
        if not entries or not text.strip() or len(text) > MAX_TEXT_CHARACTERS:  # Too long is refused before aligning.
            return Generation(**fields)
        aligned = align(text, entries, stops, warnings)
        return Generation(**fields, tokens=[e.token for e in aligned], logprobs=[e.logprob for e in aligned])
    except ValidationError as error:
        raise ScoringError(describe_invalid(error, within=name)) from None
    except ScoringError as error:
        raise ScoringError(f"{name}.tokens: {error}") from None


def without_thoughts(text: str) -> str:
    thoughts = "think>" in text and _THOUGHTS.match(text)
    return text[thoughts.end() :].lstrip() if thoughts else text


def _answer_text(reply: Reply, entries: list[Entry], *, reads_tool_calls: bool) -> str:
    text = reply.text
    if reads_tool_calls and reply.tool_calls:
        # The entries spell the call as the model wrote it, before the server parsed it.
        written = "".join(entry.token for entry in entries)
        text = written or json.dumps([call["args"] for call in reply.tool_calls], ensure_ascii=False)
    if not entries and not text.strip().strip("\ufffd"):
        return ""  # llama.cpp's reply when the limit falls inside the first character.
    return without_thoughts(text)


def _checked(listed: Sequence[RawEntry], name: str, *, with_alternatives: bool) -> list[Entry]:
    entries = []
    for index, fields in enumerate(listed):
        if not isinstance(token := fields.get("token"), str):
            raise ScoringError(f"{name}.tokens[{index}]: the entry has no token")
        try:
            entries.append(Entry(token, checked_logprob(fields.get("logprob"))))
        except ValueError as error:
            raise ScoringError(f"{name}.logprobs[{index}]: {error}") from None
    if (invented := _invented_entry(listed, asked_for_alternatives=with_alternatives)) is not None:
        raise ScoringError(f"{name}.logprobs[{invented}]: {INVENTED}")
    return entries


# llama.cpp's two faults are looked for in every reply: newer Ollamas run on it, and a gateway may hide it.


def _invented_entry(entries: Sequence[RawEntry], *, asked_for_alternatives: bool) -> int | None:
    """The first entry with both signs of a placeholder. A 0.0 alone can be a true value, rounded."""
    # Where other entries have alternatives, a missing list counts too: a proxy may leave empty ones out.
    some_have = any(entry.get("top_logprobs") for entry in entries)
    empty: list[Any] = [[], None] if some_have else [[]] if asked_for_alternatives else []
    signs = (entry.get("logprob") == 0 and entry.get("top_logprobs") in empty for entry in entries)
    return next((index for index, has_both in enumerate(signs) if has_both), None)


def _may_have_lost_pieces(entries: Sequence[RawEntry], generated: int | None) -> bool:
    """llama.cpp gives a split character one entry, with its last piece's log-probability alone."""
    outside_ascii = [entry for entry in entries if not entry["token"].isascii()]
    for entry in outside_ascii:
        if "id" in entry:
            listed = [top for top in entry.get("top_logprobs") or () if top.get("id") == entry["id"]]
            if not listed or listed[0].get("bytes") != entry.get("bytes"):
                return True
    return bool(outside_ascii) and generated is not None and len(entries) + 1 < generated  # 1: the end token.
