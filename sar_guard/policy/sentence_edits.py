"""Drops or marks the weak sentences of a text."""

from collections.abc import Sequence

from sar_guard.core.records import Sentence
from sar_guard.policy.actions import Mark, Trim


class Editor:
    """Takes the sentences in order. Each only adds to the end of what is served, so that can be streamed."""

    def __init__(self, action: Trim | Mark) -> None:
        self._action = action
        self._length, self._gap = 0, ""
        self.sentences: list[Sentence] = []
        """With their spans in what is served. One that was dropped has an empty span."""

    def add(self, gap: str, own: str, sentence: Sentence) -> str:
        """What to serve of a sentence, given the text between it and the one before."""
        action = self._action
        # Of the gaps around a dropped sentence the widest stays, so that paragraphs do.
        self._gap = gap = max(gap, self._gap, key=lambda space: space.count("\n"))
        if sentence.weak and isinstance(action, Trim):
            self.sentences.append(sentence.model_copy(update={"start": self._length, "end": self._length}))
            return ""
        # What stands before the first sentence is space or reasoning, which may repeat a weak sentence.
        gap = "" if not self._length and (self.sentences or gap.strip()) else gap
        before, after = (action.before, action.after) if sentence.weak and isinstance(action, Mark) else ("", "")
        start = self._length + len(gap) + len(before)
        self.sentences.append(sentence.model_copy(update={"start": start, "end": start + len(own)}))
        self._length, self._gap = start + len(own) + len(after), ""
        return gap + before + own + after


def edited(text: str, sentences: Sequence[Sentence], action: Trim | Mark) -> tuple[str, list[Sentence]]:
    editor, ends = Editor(action), [0, *(sentence.end for sentence in sentences)]
    served = [
        editor.add(text[read : each.start], text[each.start : each.end], each)
        for read, each in zip(ends, sentences, strict=False)
    ]
    return "".join(served), editor.sentences
