"""Drops or marks the weak pieces of a text, and leaves its Markdown whole."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from sar_guard.core.records import Sentence
from sar_guard.policy.actions import Mark, Trim
from sar_guard.signals.text.claims import read
from sar_guard.signals.text.markdown import Piece, announces, pieces_of
from sar_guard.signals.text.sentence_spans import is_aside

_ITEM = re.compile(r"([ \t>]*)(?:(\d{1,9})([.)])|[-+*])([ \t]+)")
# A heading's closing marks or its underline, or the second line of a table.
_END_OF_A_HEADING = re.compile(r"[ \t#]*(?:\r?\n[ \t>]*[-=|:][-=|: \t]*(?=\r?\n))?")
_BLANK_LINE = re.compile(r"[ \t]*\r?\n[ \t>]*\r?\n")
_FENCES = ("```", "~~~")
_CODE_INDENT = 4


class Served(NamedTuple):
    text: str
    start: int
    """Of the piece, in all that has been served."""
    end: int


class Editor:
    """Takes the pieces in order. Each only adds to the end of what is served, so that can be streamed."""

    def __init__(self, action: Trim | Mark) -> None:
        self._action = action
        self._length = 0
        self._last: Piece | None = None
        self._held: str | None = None
        """The space and marks that stood before the pieces that were just dropped."""
        self._emptied: str | None = None
        """The indentation within a list's item that has lost all its pieces so far."""
        self._is_orphan = self._has_marked_code = False
        self._next_numbers: dict[int, tuple[int, int]] = {}
        """For each depth of a numbered list, the last number that was read, and the next to serve."""

    def add(self, gap: str, own: str, piece: Piece, *, is_weak: bool) -> Served:
        """What to serve of a piece, given the text since the one before."""
        closing = _END_OF_A_HEADING.match(gap) if self._last and self._last.form == "heading" else None
        cut = closing.end() if closing else 0
        of_the_last = gap[:cut] if self._held is None else ""
        self._length += len(of_the_last)
        served = self._serve(self._gap_before(gap[cut:], piece), own, piece, is_weak)
        self._last = piece
        return served._replace(text=of_the_last + served.text)

    def end(self, rest: str) -> str:
        """What to serve of the text after the last piece."""
        if self._held is not None:
            return ""
        return self._after_a_mark(rest) if rest.strip() else rest

    def _serve(self, gap: str, own: str, piece: Piece, is_weak: bool) -> Served:
        if self._is_orphan or (is_weak and isinstance(self._action, Trim)):
            item = _item_in(gap, is_first=not self._length)
            self._held, self._emptied = gap, item and _indentation(item[0]).expandtabs(_CODE_INDENT)
            return Served("", self._length, self._length)
        if self._held is not None and not self._length:
            gap = gap.rpartition("\n")[2] if "\n" in gap or gap.strip() else ""
        gap, self._held, self._emptied = self._renumbered(gap), None, None
        before = after = ""
        if is_weak and isinstance(self._action, Mark):
            before, own, after = _marked(self._action, gap, own, piece)
        self._has_marked_code = piece.form == "code" and bool(after)
        start = self._length + len(gap + before)
        self._length = start + len(own + after)
        return Served(gap + before + own + after, start, start + len(own))

    def _gap_before(self, gap: str, piece: Piece) -> str:
        if self._held is not None and self._emptied is not None and "\n" in gap:
            marks = gap.rpartition("\n")[2].expandtabs(_CODE_INDENT)
            if marks.startswith(self._emptied):
                # It takes the item's mark. But under the item before, what was nested would say something else.
                deeper = marks[len(self._emptied) :]
                self._is_orphan = bool(deeper.strip() or (deeper and (self._is_orphan or piece.form != "sentence")))
                return self._held
        self._is_orphan &= "\n" not in gap
        self._note_item(gap)
        return self._after_a_mark(gap) if self._held is None else _joined(self._held, gap)

    def _after_a_mark(self, gap: str) -> str:
        """The mark after code is a paragraph, which the next line must not join."""
        if not self._has_marked_code or _BLANK_LINE.match(gap):
            return gap
        return re.sub(r"(\r?\n)((?:[ \t]*>)*)", r"\1\2\1\2", gap, count=1)

    def _note_item(self, gap: str) -> None:
        if not (item := _item_in(gap, is_first=self._last is None)):
            return
        depth = len(item[1])
        self._next_numbers = {at: numbers for at, numbers in self._next_numbers.items() if at <= depth}
        if item[2]:
            last, following = self._next_numbers.get(depth, (None, 0))
            self._next_numbers[depth] = (int(item[2]), following if int(item[2]) - 1 == last else int(item[2]))

    def _renumbered(self, gap: str) -> str:
        item = _item_in(gap, is_first=not self._length)
        if not item or not item[2] or (depth := len(item[1])) not in self._next_numbers:
            return gap
        last, following = self._next_numbers[depth]
        self._next_numbers[depth] = (last, following + 1)
        return gap if following == last else gap[: item.start(2)] + str(following) + gap[item.end(2) :]


def edited(text: str, sentences: Sequence[Sentence], action: Trim | Mark) -> tuple[str, list[Sentence]]:
    """The text to serve, and the sentences with their spans in it. One that was dropped has an empty span."""
    pieces, editor = pieces_of(text), Editor(action)
    weak = weak_among(pieces, sentences)
    weak = with_dependents(text, pieces, weak) if isinstance(action, Trim) else weak
    starts, ends = [piece.start for piece in pieces], [0, *(piece.end for piece in pieces)]
    served = [
        editor.add(text[read_to : piece.start], text[piece.start : piece.end], piece, is_weak=is_weak)
        for piece, read_to, is_weak in zip(pieces, ends, weak, strict=False)
    ]
    moved = []
    for sentence in sentences:
        own = served[bisect_right(ends, sentence.start) - 1 : bisect_left(starts, sentence.end)]
        kept = [each for each in own if each.end > each.start] or own or [Served("", 0, 0)]
        moved.append(sentence.model_copy(update={"start": kept[0].start, "end": kept[-1].end}))
    return "".join(each.text for each in served) + editor.end(text[ends[-1] :]), moved


def has_an_answer(text: str) -> bool:
    """Whether what is left of a reply is worth serving."""
    return any(not is_aside(claim.plain) and not announces(claim.plain) for claim in read(text, "chat").claims)


def weak_among(pieces: Sequence[Piece], sentences: Sequence[Sentence]) -> list[bool]:
    spans, at, found = sorted((each.start, each.end) for each in sentences if each.weak), 0, []
    for piece in pieces:
        while at < len(spans) and spans[at][1] <= piece.start:
            at += 1
        found.append(at < len(spans) and spans[at][0] < piece.end)
    return found


def with_dependents(text: str, pieces: Sequence[Piece], weak: Sequence[bool]) -> list[bool]:
    """A table goes whole with its head or its last row, and a line that announces it or code goes with that."""
    dropped = list(weak)
    for at, piece in enumerate(pieces):
        if piece.is_in_a_table and piece.form == "heading":
            rows = list(takewhile(lambda row: pieces[row].form == "row", range(at + 1, len(pieces))))
            if weak[at] or (rows and all(weak[row] for row in rows)):
                dropped[at : at + len(rows) + 1] = [True] * (len(rows) + 1)
        elif piece.form != "code":
            continue
        if dropped[at] and at and (before := pieces[at - 1]).form == "sentence":
            dropped[at - 1] |= announces(text[before.start : before.end])
    return dropped


def _joined(held: str, gap: str) -> str:
    """Of the gaps around a dropped piece the widest stays, so that paragraphs do, with the next line's marks."""
    if "\n" not in gap:
        return held
    earlier, later = held.rpartition("\n"), gap.rpartition("\n")
    return max(earlier[0] + earlier[1], later[0] + later[1], key=_width) + later[2]


def _width(lines: str) -> tuple[bool, int, int]:
    """A rule stands in a gap too."""
    return bool(lines.strip("> \t\r\n")), lines.count("\n"), -lines.count(">")


def _item_in(gap: str, *, is_first: bool) -> re.Match[str] | None:
    return _ITEM.match(gap, gap.rfind("\n") + 1) if is_first or "\n" in gap else None


def _indentation(marks: str) -> str:
    """What begins a further line inside the lists and quotes that these marks open."""
    return re.sub(r"[^>\t]", " ", marks)


def _marked(action: Mark, gap: str, own: str, piece: Piece) -> tuple[str, str, str]:
    """The piece, between what comes before it and after it."""
    if piece.is_in_a_table:
        cells = own.removeprefix("|").removesuffix("|").strip()  # Outside its cells, a mark would break the row.
        before, after = (mark.replace("|", "\\|").replace("\n", " ") for mark in (action.before, action.after))
        return "", own.replace(cells, before + cells + after, 1) if cells else own, ""
    if piece.form != "code":
        return action.before, own, action.after
    before, after = action.before.strip(), action.after.strip()
    line_end, indentation = "\r\n" if "\r\n" in gap + own else "\n", _indentation(gap.rpartition("\n")[2])
    if not own.startswith(_FENCES):
        outside = indentation.expandtabs(_CODE_INDENT)[: -_CODE_INDENT - len(piece.plain) + len(piece.plain.lstrip())]
        return "", own, line_end + outside.rstrip() + line_end + outside + before + after
    fence, new_line = own[: len(own) - len(own.lstrip(own[0]))], line_end + indentation
    last = own.rpartition("\n")[2].lstrip("> \t")
    is_closed = "\n" in own and last.startswith(fence) and not last.strip(own[0])
    return before and before + new_line, own, ("" if is_closed else new_line + fence) + (after and new_line + after)
