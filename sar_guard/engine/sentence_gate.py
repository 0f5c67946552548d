"""Lets the sentences of a streamed draft out one by one, each once it has been judged."""

import re
from dataclasses import replace
from typing import Any

from sar_guard.backends.reply import Reply
from sar_guard.core.reasoning import may_begin_thoughts
from sar_guard.core.records import Verdict
from sar_guard.core.waiting import Steps
from sar_guard.engine.live_call import LiveCall
from sar_guard.policy.actions import Mark, Trim
from sar_guard.policy.sentence_edits import Editor, weak_among
from sar_guard.signals.text.claims import read
from sar_guard.signals.text.markdown import Piece, pieces_of
from sar_guard.signals.text.sentence_spans import sentences_of

_LOOK_BACK = 48  # Characters that can bear on whether a new sentence begins.
# Reasoning, a calculation, code, a table and a structure can only be judged whole.
_JUDGED_WHOLE = re.compile(r"think>|THINK]|\d\s?=|```|~~~|\n(?: {4}|\t| *\|)|\\boxed")


class SentenceGate:
    """Where a sentence cannot be judged or must end the answer, it closes, and the whole draft's verdict decides."""

    def __init__(self, call: LiveCall[Any]) -> None:
        self._call = call
        action = call.engine.settings.policy.reject().action
        self._goes_on = isinstance(action, Trim | Mark)
        self._editor = Editor(action if isinstance(action, Trim | Mark) else Trim())
        self._pending: list[Reply] = []
        self._passed = 0
        """How much of the draft has been dealt with."""
        self._passed_of_pending = 0
        self._opening = self._tail = ""
        self._is_open = not call.engine.settings.answer
        self._has_released = False

    def admit(self, chunk: Reply) -> Steps[str]:
        """What may go out, now that this chunk has come."""
        if not self._is_open:
            return ""
        self._pending.append(chunk)
        if not self._begins_a_sentence(chunk.text):
            return ""
        rest = "".join(each.text for each in self._pending)[self._passed_of_pending :]
        whole = list(pieces_of(rest)[:-1])
        # What claims nothing waits for what follows it, which may be a refusal, or the code that it announces.
        if not whole or not read(done := rest[: whole[-1].end], "chat").claims or whole[-1].plain.endswith(":"):
            return ""

        entries = [entry for each in self._pending for entry in each.entries]
        part = replace(chunk, text=rest, entries=entries, finish_reason=None, is_unfinished=False, output_tokens=None)
        verdict = (yield from self._call.judge_part(part)).verdict
        if read(done, "chat").refuses or not (verdict.sentences or verdict.status == "skipped"):
            self._is_open = False
            return ""
        return self._release(rest, whole, weak_among(whole, verdict.sentences))

    def rest_of(self, draft: str, served: str, verdict: Verdict, judged: Verdict) -> str | None:
        """What follows the released text, or None if none was. `judged` has its sentences in the draft."""
        if not self._has_released:
            return None
        if verdict.action not in ("pass", "flag", "trim", "mark"):
            return f" {served}"
        pieces = [
            each._replace(start=max(each.start, self._passed)) for each in pieces_of(draft) if each.end > self._passed
        ]
        is_edited = verdict.action in ("trim", "mark")
        weak = weak_among(pieces, judged.sentences) if judged.sentences else [is_edited] * len(pieces)
        served, read_to = "", self._passed
        for piece, is_weak in zip(pieces, weak, strict=True):
            gap, own = draft[read_to : piece.start], draft[piece.start : piece.end]
            served, read_to = (
                served + self._editor.add(gap, own, piece.form, is_weak=is_weak and is_edited)[0],
                piece.end,
            )
        return served if is_edited else served + draft[read_to:]

    def _release(self, text: str, pieces: list[Piece], weak: list[bool]) -> str:
        released, read_to = "", 0
        for piece, is_weak in zip(pieces, weak, strict=True):
            if is_weak and not self._goes_on:
                self._is_open = False
                break
            gap, own = text[read_to : piece.start], text[piece.start : piece.end]
            released, read_to = released + self._editor.add(gap, own, piece.form, is_weak=is_weak)[0], piece.end
        self._forget(read_to)
        self._has_released |= bool(released)
        return released

    def _begins_a_sentence(self, text: str) -> bool:
        """Only the end is split again, or a long line would cost the square of its length."""
        known, window = len(self._tail), self._tail + text
        self._tail, self._opening = window[-_LOOK_BACK:], (self._opening + text).lstrip()[:_LOOK_BACK]
        begins = any(start >= known for start, _ in sentences_of(window)[1:])
        is_other = begins and (may_begin_thoughts(self._opening) or self._opening.startswith(("{", "[", "|")))
        self._is_open = not is_other and not _JUDGED_WHOLE.search(window)
        # After the mark of a list's item, its first word is the beginning.
        return self._is_open and (begins or "\n" in window[max(0, known - 8) : known])

    def _forget(self, characters: int) -> None:
        self._passed += characters
        self._passed_of_pending += characters
        gone = 0
        while gone + 1 < len(self._pending) and len(self._pending[gone].text) <= self._passed_of_pending:
            self._passed_of_pending -= len(self._pending[gone].text)
            gone += 1
        del self._pending[:gone]
