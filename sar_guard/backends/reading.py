"""Reads a reply as a generation. It gets log-probabilities only if they cover all of its text, else the reason."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from sar_guard.backends.reply import RawEntry, Reply, alternatives_of, bytes_of, entries_in
from sar_guard.core.alignment import GARBLED, Alignment, Entry, align, spelled_from_bytes
from sar_guard.core.errors import ScoringError, describe_invalid
from sar_guard.core.limits import ALTERNATIVES, MAX_TEXT_CHARACTERS
from sar_guard.core.reasoning import without_thoughts
from sar_guard.core.records import POSITIVE_LOGPROB, Generation, checked_logprob, is_positive_logprob

INVENTED = (
    "the server put 0.0 in place of a true log-probability, as llama.cpp does under speculative decoding;"
    " start it with no draft model and with --spec-type none"
)
NO_ENTRIES = "logprobs: the reply has no log-probabilities"
LOST_PIECES = "logprobs: the server lost log-probabilities inside characters that span several tokens"
_NOT_SPELLED = "tokens: the tokens do not spell the text, so some of it has no log-probability"
_NEARLY_ALL = 0.99
_MOST_TRIED = 64  # Entries with the same log-probability.


class _UnreadError(Exception):
    pass


def read_generation(
    reply: Reply,
    name: str,
    stops: Sequence[str],
    *,
    logprobs: bool,
    reads_tool_calls: bool = True,
    with_alternatives: bool = False,
) -> Generation:
    """`name` is its place in the trace, for a reason to point at. A fault of the whole server is raised."""
    listed = reply.entries if logprobs else []
    _check_the_server(listed, name, with_alternatives=with_alternatives)
    text = _answer_text(reply, listed, reads_tool_calls=reads_tool_calls)
    fields: dict[str, Any] = {"text": text, "finish_reason": reply.finish_reason}
    if name == "answer":
        fields["hidden_state"] = reply.hidden_state
    if reply.tool_calls:
        fields |= {"tool_calls": list(reply.tool_calls), "content": without_thoughts(reply.text)}
    if logprobs and text.strip() and len(text) <= MAX_TEXT_CHARACTERS:  # Too long is refused before aligning.
        try:
            aligned = _aligned(text, reply, stops)
            fields |= _as_lists(aligned.entries)
            if name == "answer":
                fields["token_alternatives"] = _alternatives(aligned.entries, reply.entries)
            if aligned.before and name == "answer" and not reply.is_part:
                fields["reasoning"] = _as_lists(aligned.before)
        except _UnreadError as error:
            fields["unread"] = str(error)
    try:
        return Generation(**fields)
    except ValidationError as error:
        raise ScoringError(describe_invalid(error, within=name)) from None


def as_written(entries: Sequence[RawEntry]) -> str:
    """All that the model wrote: its reasoning too, and a tool call before the server parsed it."""
    by_token = "".join(str(entry.get("token")) for entry in entries)
    by_bytes = b"".join(map(bytes_of, entries)).decode(errors="replace")
    return min(by_bytes, by_token, key=lambda text: (not text, text.startswith("token_id:"), text.count(GARBLED)))


def _answer_text(reply: Reply, listed: Sequence[RawEntry], *, reads_tool_calls: bool) -> str:
    text = reply.text
    if reads_tool_calls and reply.tool_calls:
        text = as_written(listed) or json.dumps([call["args"] for call in reply.tool_calls], ensure_ascii=False)
    elif reply.finish_reason == "length" or not text.strip().strip(GARBLED):
        text = text.rstrip(GARBLED)  # The limit fell inside a character, which may have no entry.
    return without_thoughts(text)


def _as_lists(entries: Sequence[Entry]) -> dict[str, list[Any]]:
    return {"tokens": [each.token for each in entries], "logprobs": [each.logprob for each in entries]}


def _alternatives(aligned: Sequence[Entry], listed: Sequence[RawEntry]) -> list[list[tuple[str, float]]] | None:
    """A token that was joined from several entries has none. Reasoning comes first, so the search is from the end."""
    if not any(map(_likeliest, listed)):
        return None
    places = defaultdict(list)
    for at, entry in enumerate(listed):
        places[entry["logprob"]].append(at)
    found, before = [], len(listed)
    for token in reversed(aligned):
        earlier = (
            at
            for at in places[token.logprob][: -_MOST_TRIED - 1 : -1]
            if at < before and _spells(listed[at], token.token)
        )
        place = next(earlier, None)
        found.append([] if place is None else _likeliest(listed[place]))
        before = before if place is None else place
        while places[token.logprob] and places[token.logprob][-1] >= before:
            places[token.logprob].pop()
    return found[::-1]


def _spells(entry: RawEntry, token: str) -> bool:
    return token.strip() in bytes_of(entry).decode(errors="replace") or token.strip() in entry["token"]


def _likeliest(entry: RawEntry) -> list[tuple[str, float]]:
    """Fewer than were asked for would make what lies beyond them look large."""
    listed = alternatives_of(entry)[:ALTERNATIVES] if len(entries_in(entry.get("top_logprobs"))) > 1 else []
    is_nearly_all = len(listed) > 1 and sum(math.exp(logprob) for _, logprob in listed) > _NEARLY_ALL
    return listed if len(listed) == ALTERNATIVES or is_nearly_all else []


def _aligned(text: str, reply: Reply, stops: Sequence[str]) -> Alignment:
    if not reply.entries:
        raise _UnreadError(NO_ENTRIES)
    if not (found := _by_the_best_spelling(text, reply.entries, stops)):
        raise _UnreadError(_NOT_SPELLED)
    missing = _missing_entries(reply, found, stops)
    if found.continues_prose and not reply.is_part and missing != 0:
        raise _UnreadError(_NOT_SPELLED)
    if not text.isascii() and (missing or (missing is None and _has_lone_last_pieces(reply.entries))):
        raise _UnreadError(LOST_PIECES)
    return found


def _by_the_best_spelling(text: str, listed: Sequence[RawEntry], stops: Sequence[str]) -> Alignment | None:
    """Bytes come first, since a token may be an id or an escape. But some servers' bytes are not the token's."""
    entries = [_checked(index, fields) for index, fields in enumerate(listed)]
    raw = list(map(bytes_of, listed))
    by_bytes = spelled_from_bytes(entries, raw)
    if by_bytes == entries:
        return align(text, entries, stops)
    has_true_pieces = any(piece.decode(errors="ignore").encode() != piece for piece in raw)
    found = align(text, by_bytes, stops, is_exact=has_true_pieces)
    return found if found or has_true_pieces else align(text, entries, stops)


def _checked(index: int, fields: RawEntry) -> Entry:
    if not isinstance(token := fields.get("token"), str):
        raise _UnreadError(f"tokens[{index}]: the entry has no token")
    try:
        return Entry(token, checked_logprob(fields.get("logprob")))
    except ValueError as error:
        raise _UnreadError(f"logprobs[{index}]: {error}") from None


def _missing_entries(reply: Reply, found: Alignment, stops: Sequence[str]) -> int | None:
    """By the server's own count of tokens. None if that cannot tell."""
    if reply.output_tokens is None:
        return None
    has_unlisted_end = not found.lists_its_end and reply.finish_reason != "length"
    missing = reply.output_tokens - len(reply.entries) - has_unlisted_end
    if missing <= 0:
        return 0
    # A server need not list its reasoning, or the tokens of a stop string.
    excused = reply.reasoning_tokens + max((len(stop.encode(errors="replace")) for stop in stops), default=0)
    return missing if missing > excused + (len(GARBLED.encode()) if reply.text.endswith(GARBLED) else 0) else None


# llama.cpp's two faults are looked for in every reply: newer Ollamas run on it, and a gateway may hide it.


def _has_lone_last_pieces(entries: Sequence[RawEntry]) -> bool:
    """It gives a split character one entry, with the log-probability and the id of the last piece alone."""
    for entry in entries:
        if "id" in entry and not entry["token"].isascii():
            own = [top for top in entry.get("top_logprobs") or () if top.get("id") == entry["id"]]
            if not own or own[0].get("bytes") != entry.get("bytes"):
                return True
    return False


def _check_the_server(entries: Sequence[RawEntry], name: str, *, with_alternatives: bool) -> None:
    """Where one value is a logit or a placeholder, no other can be trusted. A 0.0 alone can be a true value."""
    # Where other entries have alternatives, a missing list counts too: a proxy may leave empty ones out.
    some_have = any(entry.get("top_logprobs") for entry in entries)
    empty: list[Any] = [[], None] if some_have else [[]] if with_alternatives else []
    for index, entry in enumerate(entries):
        if entry.get("logprob") == 0 and entry.get("top_logprobs") in empty:
            raise ScoringError(f"{name}.logprobs[{index}]: {INVENTED}")
        if is_positive_logprob(entry.get("logprob")):
            raise ScoringError(f"{name}.logprobs[{index}]: {POSITIVE_LOGPROB}")
