"""Maps the log-probability entries of a reply onto its text, or says that they do not cover it.

Entries may hold more than the text (reasoning before it, a stop string or an end token behind it), and may garble
the pieces of a split character. They may never hold less.
"""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from sar_guard.core.reasoning import ANSWER_CLOSINGS, ends_with_mark, may_close_thoughts

GARBLED = "\ufffd"
_SPACE_MARK = "\u2581"
_PLAIN_WORD = re.compile(r"[\w.,;!?'-]+")
_MOST_END_TOKENS = 3
_MOST_STOPS_TRIED = 16


class Entry(NamedTuple):
    token: str
    logprob: float


class Alignment(NamedTuple):
    entries: list[Entry]
    """They spell the text, but for space at its ends. A split character keeps its whole log-probability."""
    lists_its_end: bool = False
    """An entry stands behind the text."""
    before: Sequence[Entry] = ()
    """Those of the reasoning."""
    continues_prose: bool = False
    """The text is only the end of a longer sentence, so the entries may be those of the reasoning alone."""


class _Joined(NamedTuple):
    token: str
    logprob: float
    pieces: int


def align(text: str, entries: Sequence[Entry], stops: Sequence[str], *, is_exact: bool = False) -> Alignment | None:
    """`is_exact`: the entries were spelled from their true bytes, so a garbled character has lost a piece."""
    tokens = [entry.token for entry in entries]
    if not stops and all(tokens) and "".join(tokens) == text == text.strip() and GARBLED not in text:
        return Alignment(list(entries))
    text, whole = text.strip(), _with_whole_characters(entries)
    after_reasoning = None
    for kept, may_follow_reasoning in _possible_ends(whole, stops):
        if _spelled(kept).strip() != text:  # Else a leading or trailing space is the model's own, and counts.
            kept = _cut(kept, len(_spelled(kept).rstrip()))
        found = _ending_with(text, kept)
        if not found or not all(
            _has_its_pieces(*pair, is_exact) for pair in zip(kept[::-1], found[::-1], strict=False)
        ):
            continue
        aligned = Alignment([Entry(*each[:2]) for each in found], len(kept) < len(whole) or not tokens[-1])
        before = _spelled(kept[: len(kept) - len(found)])
        if not before.strip():
            return aligned
        if may_follow_reasoning and not after_reasoning:
            is_marked = found[0].pieces > 1 or _ends_reasoning(before + _space_before(kept[-len(found)].token))
            after_reasoning = aligned._replace(
                before=[Entry(*each[:2]) for each in kept[: -len(found)]], continues_prose=not is_marked
            )
    return after_reasoning


def spelled_from_bytes(entries: Sequence[Entry], raw: Sequence[bytes]) -> list[Entry]:
    """The last piece of a character then holds it, and the others are empty."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    return [
        Entry(decoder.decode(piece, final=number == len(raw)), entry.logprob)
        for number, (entry, piece) in enumerate(zip(entries, raw, strict=True), 1)
    ]


def join_empty_tokens(entries: Iterable[tuple[str, float]]) -> list[Entry]:
    return [Entry(*each[:2]) for each in _with_whole_characters(entries)]


def first_characters(entries: list[Entry], count: int) -> list[Entry]:
    return [Entry(*each[:2]) for each in _cut([_Joined(*entry, 1) for entry in entries], count)]


def _with_whole_characters(entries: Iterable[tuple[str, float]]) -> list[_Joined]:
    """An empty token is a piece of the next one's character; or if it is the last, the end token."""
    joined: list[_Joined] = []
    carried, pieces = 0.0, 0
    for token, logprob in entries:
        carried, pieces = carried + logprob, pieces + 1
        if not token:
            continue
        if joined and joined[-1].token.endswith(GARBLED) and token.startswith(GARBLED):
            before = joined.pop()
            token, carried, pieces = before.token + token, before.logprob + carried, before.pieces + pieces
        joined.append(_Joined(token, carried, pieces))
        carried, pieces = 0.0, 0
    return joined


def _possible_ends(entries: list[_Joined], stops: Sequence[str]) -> Iterator[tuple[list[_Joined], bool]]:
    """The entries up to each place where the text may end, and whether reasoning may then come before the text."""
    spelled = _spelled(entries)
    if stopping := "|".join(re.escape(stop) for stop in stops if stop):
        for stop in islice(re.finditer(f"(?=(?:{stopping}))", spelled), _MOST_STOPS_TRIED):
            yield _cut(entries, stop.start()), True
    yield entries, True
    for closing in ANSWER_CLOSINGS:  # One may take many tokens.
        if (start := spelled.rfind(closing)) >= 0:
            yield _cut(entries, start), True
    # An end token has any spelling, so it is known by its place alone.
    behind: list[str] = []
    for count in range(1, min(_MOST_END_TOKENS, len(entries)) + 1):
        behind += entries[-count].token.split()
        is_prose = any(map(_PLAIN_WORD.fullmatch, behind))
        if count == 1 or not is_prose:
            yield (
                entries[:-count],
                not is_prose and not may_close_thoughts(_spelled(entries[:-count]), _spelled(entries[-count:])),
            )


def _cut(entries: list[_Joined], characters: int) -> list[_Joined]:
    kept = []
    for entry in entries:
        if characters <= 0:
            break
        kept.append(entry._replace(token=entry.token[:characters]))
        characters -= len(entry.token)
    return kept


def _ending_with(text: str, entries: list[_Joined]) -> list[_Joined]:
    """The last entries, respelled from `text`, if they end with it."""
    spelled = _spelled(entries)
    if spelled.strip() == text:
        return entries
    origins = _origins(text, spelled)
    aligned, end = [], len(spelled)
    for entry in reversed(entries):
        start = end - len(entry.token)
        if origins.get(end, 0) == 0:
            break
        aligned.append(entry._replace(token=text[origins.get(start, 0) : origins[end]]))
        end = start
    return aligned[::-1]


def _origins(text: str, spelled: str) -> dict[int, int]:
    """Match `text` to the end of `spelled`, and map offsets in `spelled` to offsets in `text`.

    A run of garbled characters stands for one or more characters outside ASCII.
    """
    lacks_spaces = " " not in spelled  # SentencePiece tokens that are decoded one by one lose them.
    origins = {len(spelled): len(text)}
    at, left = len(spelled), len(text)
    while left:
        if not at:
            return {}
        if spelled[at - 1] == text[left - 1] != GARBLED or (spelled[at - 1], text[left - 1]) == (_SPACE_MARK, " "):
            at, left = at - 1, left - 1
        elif text[left - 1] == " " and lacks_spaces:
            left -= 1
        elif spelled[at - 1].isspace() or spelled[at - 1] == _SPACE_MARK:
            at -= 1
        elif spelled[at - 1] != GARBLED:
            return {}
        else:
            run_start = len(spelled[:at].rstrip(GARBLED))
            before = spelled[:run_start].rpartition(GARBLED)[2]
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


def _has_its_pieces(given: _Joined, respelled: _Joined, is_exact: bool) -> bool:
    """A token ends inside each character that was garbled, so there are more pieces than such characters."""
    if GARBLED not in given.token:  # SentencePiece writes the space before a digit as a token of its own.
        return given.pieces > 1 or not (given.token[0].isdigit() and respelled.token[:1] == " ")
    restored = _outside_ascii(respelled.token) - _outside_ascii(given.token)
    return restored <= 0 if is_exact else restored < given.pieces


def _outside_ascii(token: str) -> int:
    return sum(not character.isascii() and character not in (GARBLED, _SPACE_MARK) for character in token)


def _ends_reasoning(before: str) -> bool:
    """By a line break, or by a mark of any spelling."""
    if ends_with_mark(before):
        return True
    return "\n" in before[len(before.rstrip()) :] or not re.match(
        r"[\w.,;:!?'\"*(\u3002\uff0c\uff1a-]", before.rstrip()[-1]
    )


def _space_before(token: str) -> str:
    return token[: len(token) - len(token.lstrip())]


def _spelled(entries: Sequence[_Joined]) -> str:
    return "".join(entry.token for entry in entries)
