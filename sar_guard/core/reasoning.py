"""Tells a model's reasoning from its answer. With no reasoning parser on the server, both come in the text."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_CLOSING_MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<seed:think>": "</seed:think>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<unused94>thought": "<unused95>",
    "Here is my thought process:": "Here is my response:",
    "Here's my thought process:": "Here's my response:",
}
# `<answer>` is not among them: it tells which part of a solution is its result.
_ANSWER_OPENINGS = ("<|begin_of_solution|>", "<|START_RESPONSE|>", "<|START_TEXT|>", "<response>")
ANSWER_CLOSINGS = ("<|end_of_solution|>", "<|END_RESPONSE|>", "<|END_TEXT|>", "</response>", "<|return|>", "<turn|>")
_END_TOKENS = ("<|end|>", "<|call|>", "<|END_OF_TURN_TOKEN|>", "<end_of_turn>")
_MARK_NAMES = re.compile("think|thought|reasoning|channel|unused9[45]", re.IGNORECASE)

_CHANNEL_OPENINGS = ("<|channel|>", "<|start|>assistant")
_CHANNEL = re.compile(
    r"(?:<\|start\|>assistant[^<]{0,80})?<\|channel\|>(\w++)(?:[^<]|<\|constrain\|>){0,120}<\|message\|>"
)
_CUT_CHANNEL = re.compile(r"(?:<\|start\|>assistant)?<\|channel\|>\w*+\Z")
_BARE_OPENING = "analysis"
_BARE_CLOSING = re.compile(r"(?<![ `'\"])assistantfinal|assistantfinal(?![ `'\",.])|assistant(?=commentary to=)")
_MAY_BE_MARKED = re.compile(r"[<\[◁]|my thought process:|analysis")  # Each mark has one of these.
# With no end in sight, only a first word that is glued to the channel's name gives it away.
_BARE_UNFINISHED = re.compile(r"analysis(?:We|The|This|They|User|Need|I|Let|Okay|Question)[ ,:']")
_MENTION = re.compile(r",? (?:is|are|and|or|tags?|tokens?|marks?|blocks?|opens|starts|begins|means|ist|und|est|es)\b")
_LINE_BEFORE_ANSWER = re.compile(r"[ \t]*+\r?\n\s*+\S")


class _Parts(NamedTuple):
    thoughts: str
    answer: str
    is_opened: bool = True


def without_thoughts(text: str) -> str:
    """The answer, as one stretch of `text`. It is empty if the reasoning never ends."""
    parts = _parts_of(text)
    return _unwrapped(parts.answer) if parts else text


def thoughts_of(text: str) -> str:
    """The reasoning that `without_thoughts` leaves out, less its marks."""
    parts = _parts_of(text)
    return parts.thoughts.strip() if parts else ""


def has_unmarked_thoughts(text: str) -> bool:
    """Only a closing mark tells of them, so they may have been part of the answer."""
    parts = _parts_of(text)
    return parts is not None and not parts.is_opened


def may_begin_thoughts(text: str) -> bool:
    """Whether the start of a stream opens reasoning, or still could. It stays so after the reasoning has ended."""
    start = text.lstrip()
    openings = (*_CLOSING_MARKS, *_CHANNEL_OPENINGS, _BARE_OPENING)
    return start.startswith(openings) or any(opening.startswith(start) for opening in openings)


def ends_with_mark(before: str) -> bool:
    """Whether an answer begins right behind `before`."""
    return before.rstrip().endswith((*_CLOSING_MARKS.values(), *_ANSWER_OPENINGS, "assistantfinal"))


def may_close_thoughts(before: str, behind: str) -> bool:
    """Whether `behind` holds a mark of reasoning, or the telling piece of one."""
    # Harmony ends its analysis with the token that other models end their answer with.
    return bool(_MARK_NAMES.search(behind)) or ("<|end|>" in behind and not without_thoughts(before))


def _parts_of(text: str) -> _Parts | None:
    if not _MAY_BE_MARKED.search(text):
        return None
    start = text.lstrip()
    if start.startswith(_CHANNEL_OPENINGS):
        return _by_channels(start)
    if opening := _prefix_among(_CLOSING_MARKS, start):
        return _by_marks(start.removeprefix(opening), _CLOSING_MARKS[opening])
    return _by_bare_channels(start) or _by_closing_mark(text)


def _by_marks(opened: str, closing: str) -> _Parts | None:
    thoughts, is_closed, answer = opened.partition(closing)
    if not is_closed and (begun := [at for mark in _ANSWER_OPENINGS if (at := opened.find(mark)) >= 0]):
        return _Parts(opened[: min(begun)], opened[min(begun) :])
    if _MENTION.match(opened) and (not is_closed or thoughts.endswith(" ")):
        return None
    if not is_closed and closing.startswith("Here"):
        return None  # Any model may begin its answer with these words.
    return _Parts(thoughts, answer)


def _by_channels(text: str) -> _Parts | None:
    if not _CHANNEL.match(text):
        return _Parts("", "") if _CUT_CHANNEL.match(text) else None
    headers = list(_CHANNEL.finditer(text))
    thoughts, answer = [], ""
    for header, end in zip(headers, [*(each.start() for each in headers[1:]), len(text)], strict=True):
        if header[1] == "final":
            answer = text[header.end() :]
            break
        if "to=" in header[0]:
            answer = text[header.start() :]  # The header names the tool.
            break
        thoughts.append(text[header.end() : end].partition("<|end|>")[0])
    return _Parts("\n".join(thoughts), answer)


def _by_bare_channels(text: str) -> _Parts | None:
    """Harmony, from a server that drops special tokens."""
    if not text.startswith(_BARE_OPENING):
        return None
    if closing := _BARE_CLOSING.search(text):
        return _Parts(text[len(_BARE_OPENING) : closing.start()], text[closing.end() :])
    return _Parts(text.removeprefix(_BARE_OPENING), "") if _BARE_UNFINISHED.match(text) else None


def _by_closing_mark(text: str) -> _Parts | None:
    """A template may have opened the tag already. A model ends the line behind it; a mention of it seldom does."""
    for opening, closing in _CLOSING_MARKS.items():
        if closing.startswith("Here") or closing not in text:
            continue
        for found in re.finditer(re.escape(closing), text.partition(opening)[0]):
            is_wrapped = text.startswith(_ANSWER_OPENINGS, found.end())
            if not is_wrapped and not _LINE_BEFORE_ANSWER.match(text, found.end()):
                continue
            thoughts = text[: found.start()]
            # Few templates open the other marks, so it takes less to doubt them.
            is_mentioned = opening != "<think>" and thoughts.endswith(" ")
            if is_mentioned or thoughts.count("```") % 2:  # In a block of code, the tag is text.
                break
            return _Parts(thoughts, text[found.end() :], is_opened=False)
    return None


def _unwrapped(answer: str) -> str:
    answer = answer.lstrip()
    answer = answer.removeprefix(_prefix_among(_ANSWER_OPENINGS, answer)).lstrip()
    for marks in (_END_TOKENS, ANSWER_CLOSINGS):
        for mark in marks:
            closes_own_tag = mark == "</response>" and "<response" in answer
            if (trimmed := answer.rstrip()).endswith(mark) and not closes_own_tag:
                answer = trimmed.removesuffix(mark).rstrip()
    return answer


def _prefix_among(marks: Iterable[str], text: str) -> str:
    return next((mark for mark in marks if text.startswith(mark)), "")
