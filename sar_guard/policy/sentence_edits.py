"""Drops or marks the weak sentences of a text."""

from collections.abc import Sequence

from sar_guard.core.records import Sentence
from sar_guard.policy.actions import Mark, Trim


def edited(text: str, sentences: Sequence[Sentence], action: Trim | Mark) -> tuple[str, list[Sentence]]:
    """The text to serve, and the sentences with their spans in it. One that was dropped has an empty span.

    More sentences only add to the end of the result, so it can be streamed.
    """
    served, moved, read, gap = "", [], 0, ""
    for sentence in sentences:
        # Of the gaps around a dropped sentence the widest stays, so that paragraphs do.
        gap = max(text[read : sentence.start], gap, key=lambda space: space.count("\n"))
        own, read = text[sentence.start : sentence.end], sentence.end
        if sentence.weak and isinstance(action, Trim):
            moved.append(sentence.model_copy(update={"start": len(served), "end": len(served)}))
            continue
        # What stands before the first sentence is space or reasoning, which may repeat a weak sentence.
        is_first = not served
        served += ("" if moved or gap.strip() else gap) if is_first else gap
        before, after = (action.before, action.after) if sentence.weak and isinstance(action, Mark) else ("", "")
        start = len(served) + len(before)
        moved.append(sentence.model_copy(update={"start": start, "end": start + len(own)}))
        served, gap = served + before + own + after, ""
    return served, moved
