"""Finds the piece of a text that is closest in spelling to another, at a cost that does not grow with the text."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, islice

_ALL_COMPARED = 32  # Up to so many distinct pieces, the closest is found for certain.
_CANDIDATES = 8
_MOST_VOTES = 128
_PHRASE = 12  # Characters. Where every word is common, a run of words is still rare.


class Pieces:
    """The pieces of one text. Closeness is by spelling: to ask a model about all pairs would cost their square."""

    def __init__(self, texts: list[str]) -> None:
        self._texts = texts
        self._trigrams = {text: _runs(text, 3) for text in texts}
        self._distinct = list(self._trigrams)
        self._closest: dict[str, str] = {}

    def matched_with(self, other: "Pieces") -> list[tuple[str, str, int]]:
        """Every piece of either text, paired with its closest in the other, and weighted by its own length."""
        return [
            *((text, other._closest_to(text, self), len(text)) for text in self._texts),
            *((self._closest_to(text, other), text, len(text)) for text in other._texts),
        ]

    def _closest_to(self, text: str, source: "Pieces") -> str:
        if text in self._trigrams:
            return text
        if text not in self._closest:
            own = source._trigrams[text]
            few = self._distinct if len(self._distinct) <= _ALL_COMPARED else self._candidates(source._marks[text])
            self._closest[text] = max(few, key=lambda other: _overlap(own, self._trigrams[other]))
        return self._closest[text]

    def _candidates(self, marks: Iterable[str]) -> list[str]:
        """Those that share most of the rarest marks."""
        rarest_first = sorted(filter(None, map(self._holders.get, marks)), key=len)
        votes = Counter(islice(chain.from_iterable(rarest_first), _MOST_VOTES))
        best = sorted(votes, key=votes.__getitem__, reverse=True)[:_CANDIDATES]
        return [self._distinct[at] for at in sorted(best) or [0]]

    @cached_property
    def _marks(self) -> dict[str, list[str]]:
        """Sorted, since a set's order differs from one process to the next, and would decide ties."""
        return {text: sorted(trigrams | _runs(text, _PHRASE)) for text, trigrams in self._trigrams.items()}

    @cached_property
    def _holders(self) -> dict[str, list[int]]:
        holders = defaultdict(list)
        for at, marks in enumerate(self._marks.values()):
            for mark in marks:
                holders[mark].append(at)
        return holders


def _runs(text: str, length: int) -> set[str]:
    padded = f"  {text.casefold()} "
    return {padded[at : at + length] for at in range(len(padded) - length + 1)}


def _overlap(first: set[str], second: set[str]) -> float:
    shared = len(first & second)
    return shared / (len(first) + len(second) - shared)
