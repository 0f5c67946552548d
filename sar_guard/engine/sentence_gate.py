"""Lets the sentences of a streamed draft out one by one, each once it has been judged."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sar_guard.backends.reply import Reply
from sar_guard.core.evidence import SELF_CHECK
from sar_guard.core.reasoning import may_begin_thoughts
from sar_guard.core.records import Verdict
from sar_guard.core.waiting import Steps
from sar_guard.engine.live_call import LiveCall
from sar_guard.policy.actions import Mark, Trim
from sar_guard.policy.sentence_edits import Editor, has_an_answer, weak_among, with_dependents
from sar_guard.scoring.kinds import may_be_judged_whole
from sar_guard.signals.text.claims import read
from sar_guard.signals.text.markdown import Piece, announces, pieces_of
from sar_guard.signals.text.sentence_spans import sentences_of

_LOOK_BACK = 48  # Characters that can bear on whether a new sentence begins.
_HEADING_REACH = 2000  # Characters above an item in which its heading is looked for.
# Reasoning, a calculation, code, a table and a structure can only be judged whole.
_JUDGED_WHOLE = re.compile(r"think>|THINK]|\d\s?=|```|~~~|\n(?: {4}|\t)|\||\\boxed")
_NEW_BLOCK = re.compile(r"\n(?:[ \t\r]*\n|(?=[-+*#\d]))((?:[-+*#\d][^\n]*)?)\Z")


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
        self._block = ""
        """The end of what has been dealt with, as far back as bears on how the rest is parsed."""
        self._before = self._ready = self._opening = self._tail = ""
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
        whole = _from(len(self._block), pieces_of(self._block + rest))[:-1]
        # What claims nothing waits for what follows it, which may be a refusal, or the code that it announces.
        if not whole or not read(done := rest[: whole[-1].end], "chat").claims or announces(done):
            return ""
        # Until a word comes, "1." may be an answer or the mark of a list.
        if not any(map(str.isalpha, rest)) or (_is_inside_marks(done) and "\n" not in rest[len(done) :]):
            return ""

        entries = [entry for each in self._pending for entry in each.entries]
        part = replace(chunk, text=rest, entries=entries, finish_reason=None, is_unfinished=False, output_tokens=None)
        judgement = yield from self._call.judge_part(part, self._before)
        # Alone, a claim gets more evidence than in a paragraph, so the first waits until there is a second.
        is_alone = not self._passed and not read(done, "chat").has_claims(2)
        if is_alone and self._call.backend.offers(SELF_CHECK):
            return ""
        verdict, weak = judgement.verdict, weak_among(whole, judgement.verdict.sentences)
        # The user's `when` may skip a part, and yet have the whole judged.
        is_skipped = verdict.status == "skipped" and not self._call.engine.settings.when
        # Without what stands before it, a claim such as "1." may have been read as a mark, and not judged.
        claims = [each for each in _from(len(self._block), read(self._block + rest, "chat").claims) if each in whole]
        is_judged = all(
            any(claim.start < each.end and each.start < claim.end for each in verdict.sentences) for claim in claims
        )
        must_wait = any(weak) and judgement.trace is not None and may_be_judged_whole(judgement.trace)
        if read(done, "chat").refuses or not (is_skipped or (verdict.sentences and is_judged)) or must_wait:
            self._is_open = False
            return ""
        return self._release(rest, whole, weak)

    def rest_of(self, draft: str, served: str, verdict: Verdict, judged: Verdict) -> str | None:
        """What follows the released text, or None if none was. `judged` has its sentences in the draft."""
        if not self._has_released:
            return None
        if verdict.action not in ("pass", "flag", "trim", "mark"):
            return f" {served}"
        text, pieces = draft[self._passed :], _from(self._passed, pieces_of(draft))
        weak = [False] * len(pieces)
        if verdict.action in ("trim", "mark"):
            found = weak_among([each for each in pieces_of(draft) if each.end > self._passed], judged.sentences)
            weak = found if judged.sentences else [True] * len(pieces)
        weak = with_dependents(text, pieces, weak) if verdict.action == "trim" else weak
        return self._edit(text, pieces, weak) + self._editor.end(text[pieces[-1].end if pieces else 0 :])

    def _release(self, text: str, pieces: list[Piece], weak: list[bool]) -> str:
        if any(weak) and not self._goes_on:
            self._is_open, pieces = False, pieces[: weak.index(True)]
        self._ready += self._edit(text, pieces, weak)
        self._before = (self._before + text[: pieces[-1].end if pieces else 0])[-_HEADING_REACH:]
        self._forget(pieces[-1].end if pieces else 0)
        # "Sure!" must not go out if nothing is left to follow it.
        self._has_released = self._has_released or has_an_answer(self._ready)
        if not self._has_released:
            return ""
        released, self._ready = self._ready, ""
        return released

    def _edit(self, text: str, pieces: list[Piece], weak: list[bool]) -> str:
        served, read_to = "", 0
        for piece, is_weak in zip(pieces, weak, strict=False):
            gap, own, read_to = text[read_to : piece.start], text[piece.start : piece.end], piece.end
            served += self._editor.add(gap, own, piece, is_weak=is_weak).text
            if new := _NEW_BLOCK.search(gap):
                self._block = new[1] + own
            else:
                is_plain = not gap.strip() and self._block[:1].isalpha() and own[:1].isalpha()
                self._block = own if is_plain else self._block + gap + own
        return served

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


def _from(offset: int, pieces: Sequence[Piece]) -> list[Piece]:
    """Their spans in the text that begins there."""
    return [
        each._replace(start=max(0, each.start - offset), end=each.end - offset) for each in pieces if each.end > offset
    ]


def _is_inside_marks(text: str) -> bool:
    """Sentences that share bold type, inline code or a link are one piece, once the closing mark has come."""
    line = text.rpartition("\n")[2]
    return any(line.count(mark) % 2 for mark in ("**", "__", "`")) or line.count("[") > line.count("]")
