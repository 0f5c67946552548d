"""Cuts the documents into sentences, and finds those that bear on a claim. No model reads the rest."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from sar_guard.models.similarity.protocol import word_starts
from sar_guard.signals.documents.words import stems_of
from sar_guard.signals.text.sentence_spans import Span, sentences_of

_LONGEST_SENTENCE = 50  # In words and marks, as are all sizes here.
_MOST_CANDIDATES = 40
_MOST_JOINED = 4
_COMMON = 200  # A word in more sentences than this points to none of them.
_OF_THE_TOPIC = 0.25
_JSON_MARKS = re.compile(r"(?:[{}\[\]\"_]|(?<!\w)'|'(?!\w))+")
_RECORD_END = re.compile(r"(?<=\}),\s*(?=\{)")


class Excerpt(NamedTuple):
    """A sentence of a document, or a stretch of a very long one."""

    document: int
    start: int
    end: int
    text: str
    stems: frozenset[str]
    size: int


Passage = tuple[Excerpt, ...]


def text_of(passage: Passage) -> str:
    return " ".join(each.text for each in passage)


def stretches(text: str, most: int) -> list[Span]:
    """Of about equal size."""
    starts = word_starts(text)
    size = math.ceil(len(starts) / math.ceil(len(starts) / most)) if starts else 1
    return list(pairwise([*starts[::size], len(text)]))


class Library:
    def __init__(self, documents: Sequence[str]) -> None:
        self.excerpts = [each for number, text in enumerate(documents) for each in _excerpts(number, text)]
        self.with_stem: dict[str, list[int]] = defaultdict(list)
        for at, excerpt in enumerate(self.excerpts):
            for stem in excerpt.stems:
                self.with_stem[stem].append(at)

    def ranked(self, stems: frozenset[str], topic: frozenset[str]) -> list[int]:
        """Those with most of the rare words first, and then the others in the retriever's order."""
        found: dict[int, float] = defaultdict(float)
        for stem in sorted(stems | topic):
            for at in self.with_stem.get(stem, ())[:_COMMON]:
                found[at] += self._rarity(stem) * (1 if stem in stems else _OF_THE_TOPIC)
        best = sorted(found, key=lambda at: (-round(found[at], 6), self.excerpts[at].size, at))[:_MOST_CANDIDATES]
        return list(dict.fromkeys([*best, *range(len(self.excerpts))[:_MOST_CANDIDATES]]))[:_MOST_CANDIDATES]

    def covering(self, ranked: Sequence[int], stems: frozenset[str]) -> list[int]:
        """The best sentence, and a few more that each add words of the claim."""
        chosen = list(ranked[:1])
        while chosen and len(chosen) < _MOST_JOINED:
            left = stems.difference(*(self.excerpts[at].stems for at in chosen))
            best = max(ranked, key=lambda at: round(sum(map(self._rarity, left & self.excerpts[at].stems)), 6))
            if left.isdisjoint(self.excerpts[best].stems):
                break
            chosen.append(best)
        return chosen

    def passage(self, chosen: Sequence[int], most: int, reach: int) -> Passage:
        """As many as fit, then up to `reach` neighbours on each side of the first, where its pronouns point."""
        first, kept = self.excerpts[chosen[0]], {chosen[0]}
        around = [chosen[0] + side * step for step in range(1, reach + 1) for side in (-1, 1)]
        near = [at for at in around if 0 <= at < len(self.excerpts) and self.excerpts[at].document == first.document]
        for at in (*chosen[1:], *near):
            if sum(self.excerpts[each].size for each in kept | {at}) <= most:
                kept.add(at)
        return tuple(self.excerpts[at] for at in sorted(kept))

    def _rarity(self, stem: str) -> float:
        return math.log(1 + len(self.excerpts) / len(self.with_stem[stem]))


library_of = lru_cache(maxsize=4)(Library)  # A stream asks again for each sentence.


def is_json(document: str) -> bool:
    """Or Python's way to print the same."""
    return document[:200].lstrip().startswith(("{", '["', "['", "[{", "[(", "[]", "[\n"))


def _excerpts(number: int, document: str) -> Iterator[Excerpt]:
    is_data = is_json(document)
    cuts = [0, *(found.end() for found in _RECORD_END.finditer(document)), len(document)]
    for start, end in pairwise(cuts) if is_data else sentences_of(document):
        own = document[start:end]
        own = _JSON_MARKS.sub(lambda marks: " " * len(marks[0]), own) if is_data else own
        for first, last in stretches(own, _LONGEST_SENTENCE):
            text, last = " ".join(own[first:last].split()).replace(" :", ":"), first + len(own[first:last].rstrip())
            yield Excerpt(number, start + first, start + last, text, stems_of(text), len(word_starts(text)))
