"""Finds the sentences that share the most words with another."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sar_guard.signals.text.terms import Term, terms_of

_COMMON = 16  # A word in more sentences than this points to none of them, and would make the cost quadratic.


class SentenceIndex:
    def __init__(self, texts: Iterable[str]) -> None:
        self.words = [frozenset(term.key for term in content_of(sentence)) for sentence in texts]
        self._with_word: dict[str, list[int]] = defaultdict(list)
        self._first = {words: number for number, words in reversed(list(enumerate(self.words)))}
        for words, number in self._first.items():
            for word in words:
                self._with_word[word].append(number)

    def closest(self, words: frozenset[str], count: int) -> list[int]:
        """The sentences that have most of these words; of equals, the shortest."""
        found = {number for word in words for number in self._with_word.get(word, [])[:_COMMON]}
        found |= {self._first[words]} if words in self._first else set()
        shared = {number: len(words & self.words[number]) for number in found}
        return sorted(found, key=lambda number: (-shared[number], len(self.words[number]), number))[:count]


def content_of(sentence: str) -> Sequence[Term]:
    terms = terms_of(sentence)
    return [term for term in terms if not term.is_filler] or terms
