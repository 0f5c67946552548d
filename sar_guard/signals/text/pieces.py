"""Cuts texts so that they fit a similarity model."""

import re
from bisect import bisect_left
from functools import cache
from itertools import pairwise

from sar_guard.models.similarity.protocol import PairModel

Span = tuple[int, int]

QUESTION_TOKENS = 64
_SHORT_TOKENS = 64
_LONG_SENTENCE_TOKENS = 48  # About one sentence in fifty has more.
_WINDOW_TOKENS = 20  # As long as a common sentence, so that a word weighs about as much in either.

# Joining texts, or deleting a token, can change how the neighbouring text is tokenized.
_SPARE_TOKENS = 8
_LONGEST_TOKEN = 128
# Shorter than this is a list number or an abbreviation, not a sentence.
_SHORTEST_SENTENCE = 8
_SENTENCE_END = re.compile(r"""[.!?]["')\]]*(?=\s)|[\u3002\uff01\uff1f]+|\S(?=[ \t]*\n)""")


class Cutter:
    """Fits texts to one model, behind one question."""

    def __init__(self, model: PairModel, question: str) -> None:
        most = min(QUESTION_TOKENS, model.max_tokens * 2 // 3)
        tail = question[-most * _LONGEST_TOKEN :]
        starts = model.token_starts(tail)
        self.question = tail if len(starts) <= most else tail[starts[-most] :].lstrip()
        self._room = max(1, model.max_tokens - min(len(starts), most) - _SPARE_TOKENS)
        self._starts = cache(model.token_starts)

    def fits(self, text: str) -> bool:
        return len(self._starts(text)) <= self._room

    def is_short(self, text: str) -> bool:
        """Whether its tokens are weighed within the whole of it, which costs the square of its length."""
        if (length := len(self._starts(text))) > min(self._room, _SHORT_TOKENS):
            return False
        return length <= _LONG_SENTENCE_TOKENS or all(
            len(self._starts(text[start:end])) <= _LONG_SENTENCE_TOKENS for start, end in self.sentences(text)
        )

    def window(self, sentence: str, start: int, end: int) -> Span:
        """The part of `sentence` within which the token from `start` to `end` is weighed: all, if it is short."""
        if self.is_short(sentence):
            return 0, len(sentence)
        starts = self._starts(sentence)
        own = bisect_left(starts, start)
        first = max(0, min(own - _WINDOW_TOKENS // 2, len(starts) - _WINDOW_TOKENS))
        last = max(first + _WINDOW_TOKENS, bisect_left(starts, end))
        return starts[first] if first else 0, starts[last] if last < len(starts) else len(sentence)

    def sentences(self, text: str) -> list[Span]:
        """Spans that cover `text`: its sentences, with any that is too long cut further."""
        cuts = [0]
        end = len(text.rstrip())
        for match in _SENTENCE_END.finditer(text):
            if match.end() < end and len(text[cuts[-1] : match.end()].strip()) >= _SHORTEST_SENTENCE:
                cuts.append(match.end())
        return [part for span in pairwise([*cuts, len(text)]) for part in self._halve_to_fit(text, *span)]

    def _halve_to_fit(self, text: str, start: int, end: int) -> list[Span]:
        if end - start < 2 or self.fits(text[start:end]):
            return [(start, end)]
        middle = (start + end) // 2
        space = text.rfind(" ", (start + middle) // 2 + 1, middle + 1)
        cut = space if space > start else middle
        return self._halve_to_fit(text, start, cut) + self._halve_to_fit(text, cut, end)
