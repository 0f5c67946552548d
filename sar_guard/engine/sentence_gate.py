"""Lets the sentences of a streamed draft out one by one, each once it has been judged."""

from dataclasses import replace

from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks

from sar_guard.backends.live import ChatSampler
from sar_guard.core.records import Sentence
from sar_guard.core.waiting import Steps
from sar_guard.engine.engine import Pipeline
from sar_guard.engine.live_call import judge
from sar_guard.policy.actions import Mark, Trim
from sar_guard.policy.sentence_edits import edited
from sar_guard.signals.text.sentence_spans import sentences_of
from sar_guard.telemetry.origin import Origin

_ENDINGS = frozenset(".!?\n\u2026\u3002\uff01\uff1f\u0964")


class SentenceGate:
    """Where a sentence cannot be judged or must end the answer, it closes, and the whole draft's verdict decides."""

    def __init__(self, pipeline: Pipeline, sampler: ChatSampler) -> None:
        self._pipeline = replace(pipeline, origin=Origin(), settings=replace(pipeline.settings, explain=False))
        self._sampler = sampler
        action = pipeline.settings.policy.reject().action
        self._editor = action if isinstance(action, Trim | Mark) else None
        self._text = self._released = ""
        self._judged: list[Sentence] = []
        self._pending: list[AIMessageChunk] = []
        self._is_open = True

    def admit(self, chunk: AIMessageChunk) -> Steps[str]:
        """What may go out, now that this chunk has come."""
        self._text += chunk.text
        self._pending.append(chunk)
        start = self._judged[-1].end if self._judged else 0
        rest = self._text[start:]
        self._is_open = self._is_open and "think>" not in rest
        if not self._is_open or _ENDINGS.isdisjoint(rest) or len(spans := sentences_of(rest)) < 2:
            return ""
        piece = add_ai_message_chunks(*self._pending).model_copy(update={"content": rest})
        verdict = (yield from judge(self._pipeline, self._sampler, piece)).verdict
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

    def rest_of(self, served: BaseMessage) -> BaseMessage:
        """What is served in the end goes on from the released text, or else follows it."""
        if not self._released:
            return served
        text = str(served.text)
        rest = text[len(self._released) :] if text.startswith(self._released) else f" {text}"
        return served.model_copy(update={"content": rest, "id": None})

    def _forget_judged_chunks(self) -> None:
        unjudged = len(self._text) - (self._judged[-1].end if self._judged else 0)
        kept = 0
        while unjudged > 0:
            kept += 1
            unjudged -= len(self._pending[-kept].text)
        self._pending = self._pending[-kept:]
