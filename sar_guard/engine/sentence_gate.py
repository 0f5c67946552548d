"""Lets the sentences of a streamed draft out one by one, each once it has been judged."""

from dataclasses import replace
from typing import Any

from sar_guard.backends.reply import Reply
from sar_guard.core.waiting import Steps
from sar_guard.engine.live_call import LiveCall
from sar_guard.policy.actions import Mark, Trim
from sar_guard.policy.sentence_edits import Editor
from sar_guard.signals.text.sentence_spans import sentences_of

_LOOK_BACK = 48  # Characters that can bear on whether a new sentence begins.


class SentenceGate:
    """Where a sentence cannot be judged or must end the answer, it closes, and the whole draft's verdict decides."""

    def __init__(self, call: LiveCall[Any]) -> None:
        self._call = call
        action = call.engine.settings.policy.reject().action
        self._goes_on = isinstance(action, Trim | Mark)
        self._editor = Editor(action if isinstance(action, Trim | Mark) else Trim())
        self._released: list[str] = []
        self._pending: list[Reply] = []
        self._judged_characters = 0
        """Of the pending chunks."""
        self._tail = ""
        self._is_open = True

    def admit(self, chunk: Reply) -> Steps[str]:
        """What may go out, now that this chunk has come."""
        if not self._is_open:
            return ""
        self._pending.append(chunk)
        if not self._begins_a_sentence(chunk.text):
            return ""
        rest = "".join(each.text for each in self._pending)[self._judged_characters :]
        if len(spans := sentences_of(rest)) < 2:
            return ""

        entries = [entry for each in self._pending for entry in each.entries]
        part = replace(chunk, text=rest, entries=entries, finish_reason=None, is_unfinished=False, output_tokens=None)
        verdict = (yield from self._call.judge_part(part)).verdict
        self._is_open = len(verdict.sentences) == len(spans)
        read, released = 0, ""
        for sentence in verdict.sentences[:-1]:
            self._is_open = self._is_open and (self._goes_on or not sentence.weak)
            if self._is_open:
                released += self._editor.add(rest[read : sentence.start], rest[sentence.start : sentence.end], sentence)
                read = sentence.end
        self._forget(read)
        self._released.append(released)
        return released

    def rest_of(self, served: str) -> str | None:
        """What is served in the end goes on from the released text, or else follows it. None if none was released."""
        if not (released := "".join(self._released)):
            return None
        return served[len(released) :] if served.startswith(released) else f" {served}"

    def _begins_a_sentence(self, text: str) -> bool:
        """Only the end is split again, or a long line would cost the square of its length."""
        known, window = len(self._tail), self._tail + text
        self._tail = window[-_LOOK_BACK:]
        self._is_open = "think>" not in window
        return self._is_open and any(start >= known for start, _ in sentences_of(window)[1:])

    def _forget(self, characters: int) -> None:
        self._judged_characters += characters
        gone = 0
        while gone + 1 < len(self._pending) and len(self._pending[gone].text) <= self._judged_characters:
            self._judged_characters -= len(self._pending[gone].text)
            gone += 1
        del self._pending[:gone]
