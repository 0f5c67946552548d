"""Lets the sentences of a streamed draft out one by one, each once it has been judged."""

from typing import Any

from sar_guard.backends.reply import Reply
from sar_guard.core.records import Sentence
from sar_guard.core.waiting import Steps
from sar_guard.engine.live_call import LiveCall
from sar_guard.policy.actions import Mark, Trim
from sar_guard.policy.sentence_edits import edited
from sar_guard.signals.text.sentence_spans import sentences_of

_ENDINGS = frozenset(".!?\n\u2026\u3002\uff01\uff1f\u0964")


class SentenceGate:
    """Where a sentence cannot be judged or must end the answer, it closes, and the whole draft's verdict decides."""

    def __init__(self, call: LiveCall[Any]) -> None:
        self._call = call
        action = call.engine.settings.policy.reject().action
        self._editor = action if isinstance(action, Trim | Mark) else None
        self._text = self._released = ""
        self._judged: list[Sentence] = []
        self._pending: list[Reply] = []
        self._is_open = True

    def admit(self, chunk: Reply) -> Steps[str]:
        """What may go out, now that this chunk has come."""
        self._text += chunk.text
        self._pending.append(chunk)
        start = self._judged[-1].end if self._judged else 0
        rest = self._text[start:]
        self._is_open = self._is_open and "think>" not in rest
        if not self._is_open or _ENDINGS.isdisjoint(rest) or len(spans := sentences_of(rest)) < 2:
            return ""
        entries = [entry for each in self._pending for entry in each.entries]
        verdict = (yield from self._call.judge_part(Reply(rest, entries, fingerprint=chunk.fingerprint))).verdict
        self._is_open = len(verdict.sentences) == len(spans)
        for sentence in verdict.sentences[:-1]:
            self._is_open = self._is_open and not (sentence.weak and self._editor is None)
            if self._is_open:
                self._judged.append(
                    sentence.model_copy(update={"start": start + sentence.start, "end": start + sentence.end})
                )
        self._forget_judged_chunks()
        before, self._released = self._released, edited(self._text, self._judged, self._editor or Trim())[0]
        return self._released[len(before) :]

    def rest_of(self, served: str) -> str | None:
        """What is served in the end goes on from the released text, or else follows it. None if none was released."""
        if not self._released:
            return None
        return served[len(self._released) :] if served.startswith(self._released) else f" {served}"

    def _forget_judged_chunks(self) -> None:
        unjudged = len(self._text) - (self._judged[-1].end if self._judged else 0)
        kept = 0
        while unjudged > 0:
            kept += 1
            unjudged -= len(self._pending[-kept].text)
        self._pending = self._pending[-kept:]
