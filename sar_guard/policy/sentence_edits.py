"""Drops or marks the weak pieces of a text, and leaves its Markdown whole."""

import re
from collections.abc import Sequence

from sar_guard.core.records import Sentence
from sar_guard.policy.actions import Mark, Trim
from sar_guard.signals.text.markdown import Piece, pieces_of

_ITEM = re.compile(r"([ \t>]*)(?:(\d{1,9})([.)])|[-+*])([ \t]+)")
_LEAD_IN = re.compile(r"[:\uff1a][*_]*$")


class Editor:
    """Takes the pieces in order. Each only adds to the end of what is served, so that can be streamed."""

    def __init__(self, action: Trim | Mark) -> None:
        self._action = action
        self._length = 0
        self._held: str | None = None
        """The space and marks that stood before the pieces that were just dropped."""
        self._next_numbers: dict[int, tuple[int, int]] = {}
        """For each depth of a numbered list, the last number that was read, and the next to serve."""

    def add(self, gap: str, own: str, form: str, *, is_weak: bool) -> tuple[str, int]:
        """What to serve of a piece, given the text since the one before; and where the piece then starts."""
        self._note_item(gap)
        gap = gap if self._held is None else _joined(self._held, gap)
        if is_weak and isinstance(self._action, Trim):
            self._held = gap
            return "", self._length
        if self._held is not None and not self._length:
            gap = gap.rpartition("\n")[2] if "\n" in gap or gap.strip() else ""
        gap, self._held = self._renumbered(gap), None
        before, after = _marks(self._action, own, form) if is_weak and isinstance(self._action, Mark) else ("", "")
        start, served = self._length + len(gap), gap + _marked(own, form, before, after)
        self._length += len(served)
        return served, start + (0 if form == "row" else len(before))

    def _note_item(self, gap: str) -> None:
        if not (item := _item_in(gap, is_first=not self._length and self._held is None)):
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
        return gap[: item.start(2)] + str(following) + gap[item.end(2) :]


def edited(text: str, sentences: Sequence[Sentence], action: Trim | Mark) -> tuple[str, list[Sentence]]:
    """The text to serve, and the sentences with their spans in it. One that was dropped has an empty span."""
    pieces = pieces_of(text)
    weak = weak_among(pieces, sentences)
    if isinstance(action, Trim):
        weak = _with_their_lead_ins(text, pieces, weak)
    editor, served, starts, read = Editor(action), [], {}, 0
    for piece, is_weak in zip(pieces, weak, strict=True):
        part, start = editor.add(text[read : piece.start], text[piece.start : piece.end], piece.form, is_weak=is_weak)
        starts[piece.start], read = (start, bool(part)), piece.end
        served.append(part)
    moved = []
    for sentence in sentences:
        first = (
            max((at for at in starts if at <= sentence.start), default=0)
            if sentence.start not in starts
            else sentence.start
        )
        start, is_kept = starts.get(first, (0, False))
        start += (sentence.start - first) * is_kept
        moved.append(
            sentence.model_copy(update={"start": start, "end": start + (sentence.end - sentence.start) * is_kept})
        )
    return "".join(served), moved


def weak_among(pieces: Sequence[Piece], sentences: Sequence[Sentence]) -> list[bool]:
    spans, at, found = sorted((each.start, each.end) for each in sentences if each.weak), 0, []
    for piece in pieces:
        while at < len(spans) and spans[at][1] <= piece.start:
            at += 1
        found.append(at < len(spans) and spans[at][0] < piece.end)
    return found


def _with_their_lead_ins(text: str, pieces: Sequence[Piece], weak: list[bool]) -> list[bool]:
    """A line that only announces a block of code goes with it."""
    following = [
        *(piece.form == "code" and is_weak for piece, is_weak in zip(pieces[1:], weak[1:], strict=True)),
        False,
    ]
    return [
        is_weak or (loses_its_code and bool(_LEAD_IN.search(text[piece.start : piece.end])))
        for piece, is_weak, loses_its_code in zip(pieces, weak, following, strict=False)
    ]


def _joined(held: str, gap: str) -> str:
    """Of the gaps around a dropped piece the widest stays, so that paragraphs do, with the next line's marks."""
    if "\n" not in gap:
        return held
    earlier, later = held.rpartition("\n"), gap.rpartition("\n")
    # A rule or a table's second line stands in a gap too.
    breaks = max(earlier[0] + earlier[1], later[0] + later[1], key=lambda lines: ("-" in lines, lines.count("\n")))
    return breaks + later[2]


def _item_in(gap: str, *, is_first: bool) -> re.Match[str] | None:
    return _ITEM.match(gap, gap.rfind("\n") + 1) if is_first or "\n" in gap else None


def _marks(action: Mark, own: str, form: str) -> tuple[str, str]:
    """Around code they stand on lines of their own, outside it."""
    if form != "code":
        return action.before, action.after
    if not own.startswith(("```", "~~~")):
        return "", f"\n\n{action.before}{action.after}".rstrip().replace("\n ", "\n")
    fence = own[: len(own) - len(own.lstrip(own[0]))]
    closing = "" if own[len(fence) :].endswith(fence) else f"\n{fence}"
    return f"{action.before.strip()}\n" * bool(action.before.strip()), closing + f"\n{action.after.strip()}" * bool(
        action.after.strip()
    )


def _marked(own: str, form: str, before: str, after: str) -> str:
    if form != "row" or not before + after:
        return before + own + after
    cells = own.strip("| \t")  # Outside its cells, a mark would break the row.
    return own.replace(cells, before + cells + after, 1)
