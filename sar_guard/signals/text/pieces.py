"""Cuts texts so that they fit a similarity model, and matches the pieces of two texts."""

import re
from itertools import pairwise

from sar_guard.models.similarity.protocol import PairModel

Span = tuple[int, int]

QUESTION_TOKENS = 64
_SHORT_TOKENS = 64

# Joining texts, or deleting a token, can change how the neighbouring text is tokenized.
_SPARE_TOKENS = 8
_LONGEST_TOKEN = 128
# Shorter than this is a list number or an abbreviation, not a sentence.
_SHORTEST_SENTENCE = 8
_SENTENCE_END = re.compile(r"""[.!?]["')\]]*(?=\s)|[\u3002\uff01\uff1f]+|\S(?=[ \t]*\n)""")


class Cutter:
    """Fits texts to one model, behind one question."""

    def __init__(self, model: PairModel, question: str) -> None:
        self._model = model
        most = min(QUESTION_TOKENS, model.max_tokens * 2 // 3)
        tail = question[-most * _LONGEST_TOKEN :]
        starts = model.token_starts(tail)
        self.question = tail if len(starts) <= most else tail[starts[-most] :].lstrip()
        self._room = max(1, model.max_tokens - min(len(starts), most) - _SPARE_TOKENS)
        self._lengths: dict[str, int] = {}

    def fits(self, text: str) -> bool:
        return self._length(text) <= self._room

    def is_short(self, text: str) -> bool:
        """Whether its tokens are weighed within the whole of it, which costs the square of its length."""
        return self._length(text) <= min(self._room, _SHORT_TOKENS)

    def _length(self, text: str) -> int:
        if text not in self._lengths:
            self._lengths[text] = len(self._model.token_starts(text))
        return self._lengths[text]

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


def match_pieces(first: list[str], second: list[str]) -> list[tuple[str, str, int]]:
    """Pair every piece of either text with its closest in the other, weighted by its own length.

    Closeness here is by spelling. Asking the model about all pairs would make the cost quadratic.
    """
    grams = {piece: _trigrams(piece) for piece in (*first, *second)}

    def closest(piece: str, others: list[str]) -> str:
        own = grams[piece]
        return max(others, key=lambda other: (len(own & grams[other]) / len(own | grams[other]), other == piece))

    return [
        *((piece, closest(piece, second), len(piece)) for piece in first),
        *((closest(piece, first), piece, len(piece)) for piece in second),
    ]


def _trigrams(text: str) -> set[str]:
    padded = f"  {text.casefold()} "
    return {padded[index : index + 3] for index in range(len(padded) - 2)}
