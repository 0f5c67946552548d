"""Looks for each sentence of the answer in the samples, by its words."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from sar_guard.core.evidence import Claim
from sar_guard.core.records import Trace
from sar_guard.core.waiting import stop_if_abandoned
from sar_guard.signals.signal import Models, signal
from sar_guard.signals.text.sentence_spans import sentences_of
from sar_guard.signals.text.terms import NOT, Term, asked_words, terms_of
from sar_guard.signals.text.token_spans import TokenSpans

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
        shared = Counter({number: len(words & self.words[number]) for number in found})
        return sorted(found, key=lambda number: (-shared[number], len(self.words[number]), number))[:count]


def content_of(sentence: str) -> list[Term]:
    terms = terms_of(sentence)
    return [term for term in terms if not term.is_filler] or terms


@signal()
def sentences(trace: Trace, _: Models) -> list[Claim]:
    """No sentence's result depends on another sentence of the answer, so a stream can be judged as it comes."""
    text, spelling, given = trace.answer.text, TokenSpans(trace.answer), asked_words(trace.question)
    samples = [_index_of(each.text) for each in trace.samples]
    claims = []
    for start, end in sentences_of(text):
        stop_if_abandoned()
        words = frozenset(term.key for term in content_of(text[start:end]))
        support = [_support(words, words - given or words, sample) for sample in samples]
        # The sum would hold a sentence's length against it, and the mean would drown its one doubtful word.
        surprise = spelling.surprise(start, end) / math.sqrt(len(terms_of(text[start:end])) or 1)
        claims.append(Claim(start, end, surprise, np.array(support)))
    return claims


@lru_cache(maxsize=64)  # A stream asks again for each sentence.
def _index_of(sample: str) -> SentenceIndex:
    return SentenceIndex(sample[start:end] for start, end in sentences_of(sample))


def _support(words: frozenset[str], new: frozenset[str], sample: SentenceIndex) -> float:
    """1 if the sample's closest sentence has all that ours adds to the question; a half if it only says less."""
    if not words:
        return 1.0  # A rule or a fence claims nothing.
    theirs = next((sample.words[number] for number in sample.closest(words, 1)), frozenset())
    if NOT in words ^ theirs or any(word[-1].isdigit() for word in new - theirs):
        return 0.0
    if new <= theirs:
        return 1.0
    return 0.5 if theirs < words and new & theirs else 0.0
