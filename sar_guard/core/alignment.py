"""Maps the log-probability entries of a reply onto its text.

Entries may cover more than the text (an end token, a stop string, reasoning), less (a stop string
that began inside a token), or garble it (the pieces of a split character).
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sar_guard.core.errors import ScoringError

_GARBLED = "\ufffd"
_SPACE_MARK = "\u2581"
_END_TOKEN = re.compile(r"<[^<>\s]{2,40}>|\[(?:EOS|SEP|END)\]")
_LONGEST_LOST_TAIL = 32


class Entry(NamedTuple):
    token: str
    logprob: float


def align(text: str, entries: Sequence[Entry], stops: Sequence[str], warnings: list[str]) -> list[Entry]:
    """Entries that spell `text`, but for space at its ends. A split character keeps its whole log-probability."""
    tokens = [entry.token for entry in entries]
    if not stops and all(tokens) and "".join(tokens) == text == text.strip() and _GARBLED not in text:
        return list(entries)
    text = text.strip()
    whole = _join_garbled_tokens(join_empty_tokens(entries))
    if whole and _END_TOKEN.fullmatch(whole[-1].token) and not text.endswith(whole[-1].token):
        whole.pop()
    for candidate in (*_cut_at_stops(whole, stops), whole):
        if aligned := _ending_with(text, candidate):
            return aligned
    # llama.cpp gives no entry for a token in which a stop string begins, or for half a character.
    longest_tail = _LONGEST_LOST_TAIL if stops else len(text) - len(text.rstrip(_GARBLED).rstrip())
    for lost in range(1, min(longest_tail, len(text) - 1) + 1):
        covered = text[:-lost].rstrip()
        if aligned := _ending_with(covered, whole):
            warnings.append("the server gave no log-probability for the last characters of a reply")
            *head, last = aligned
            return [*head, Entry(last.token.rstrip() + text[len(covered) :], last.logprob)]
    raise ScoringError("the tokens do not spell the text")


def join_empty_tokens(entries: Iterable[tuple[str, float]]) -> list[Entry]:
    """An empty token is a piece of the next one's character; or if it is the last, the end token."""
    joined, carried = [], 0.0
    for token, logprob in entries:
        carried += logprob
        if token:
            joined.append(Entry(token, carried))
            carried = 0.0
    return joined


def _join_garbled_tokens(entries: list[Entry]) -> list[Entry]:
    joined: list[Entry] = []
    for token, logprob in entries:
        if joined and joined[-1].token.endswith(_GARBLED) and token.startswith(_GARBLED):
            before = joined.pop()
            token, logprob = before.token + token, before.logprob + logprob
        joined.append(Entry(token, logprob))
    return joined


def _cut_at_stops(entries: list[Entry], stops: Sequence[str]) -> list[list[Entry]]:
    spelled = "".join(entry.token for entry in entries)
    cuts = sorted(cut for stop in stops if stop and (cut := spelled.rfind(stop)) > 0)
    return [first_characters(entries, cut) for cut in cuts]


def first_characters(entries: list[Entry], count: int) -> list[Entry]:
    kept = []
    for token, logprob in entries:
        if count <= 0:
            break
        kept.append(Entry(token[:count], logprob))
        count -= len(token)
    return kept


def _ending_with(text: str, entries: list[Entry]) -> list[Entry]:
    """The last entries, respelled from `text`, if they end with it. What comes before is reasoning."""
    spelled = "".join(entry.token for entry in entries)
    if spelled.strip() == text:
        return entries  # Nothing but the text: a leading or trailing space is the model's own, and counts.
    content = spelled.rstrip()
    origins = _origins(text, content)
    if not origins:
        return []
    aligned, end = [], len(content)
    for token, logprob in reversed(first_characters(entries, len(content))):
        start = end - len(token)
        if origins.get(end, 0) == 0:
            break
        aligned.append(Entry(text[origins.get(start, 0) : origins[end]], logprob))
        end = start
    return aligned[::-1]


def _origins(text: str, spelled: str) -> dict[int, int]:
    """Match `text` to the end of `spelled`, and map offsets in `spelled` to offsets in `text`.

    A run of garbled characters stands for one or more characters outside ASCII.
    """
    origins = {len(spelled): len(text)}
    at, left = len(spelled), len(text)
    while left:
        if not at:
            return {}
        if spelled[at - 1] == text[left - 1] != _GARBLED:
            at, left = at - 1, left - 1
        elif text[left - 1] in " \t\r\n":
            left -= 1  # SentencePiece tokens that are decoded one by one lose their spaces.
        elif spelled[at - 1].isspace() or spelled[at - 1] == _SPACE_MARK:
            at -= 1
        elif spelled[at - 1] != _GARBLED:
            return {}
        else:
            run_start = len(spelled[:at].rstrip(_GARBLED))
            before = spelled[:run_start].rpartition(_GARBLED)[2]
            width = _garbled_width(text[:left], before, most=at - run_start)
            if not width:
                return {}
            at, left = run_start, left - width
        origins[at] = left
    return origins


def _garbled_width(text: str, before: str, most: int) -> int:
    """How many of the last characters of `text` a garbled run covers, given what is spelled before it."""
    for width in range(1, min(most, len(text)) + 1):
        if text[-width].isascii():
            break
        rest = text[:-width]
        if (before and rest.endswith(before)) or not rest or (len(rest) < len(before) and before.endswith(rest)):
            return width
    return 0
