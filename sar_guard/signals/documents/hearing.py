"""Asks the checker about one claim, on as few passages as will settle it.

Each generator yields the pairs that the checker must read and is sent their stances, so that claims can share batches.
"""

from collections.abc import Generator, Iterator
from typing import NamedTuple

from sar_guard.models.similarity.protocol import Pair
from sar_guard.signals.documents.clashes import MOST_VALUES
from sar_guard.signals.documents.passages import Excerpt, Library, Passage, stretches, text_of
from sar_guard.signals.documents.statements import Statement
from sar_guard.signals.documents.values import is_among, stems_beside_values, values_in
from sar_guard.signals.documents.wording import clauses_in, worded
from sar_guard.signals.documents.words import stems_of

SETTLED = 0.9

_ENTAILED, _FLAT_DENIAL = 0.5, 0.97
_LONGEST_CLAIM, _LONGEST_PASSAGE = 70, 110  # In words and marks.
_NEIGHBOURS = 2
_MOST_CLAUSES = 3
_POINTS_NOWHERE = 0.25
_MOST_SCANNED, _MOST_PINPOINTED = 6, 5


class Heard(NamedTuple):
    entailed: float
    denied: float
    passage: Passage
    """The one that speaks most for the claim."""
    denial: Excerpt | None = None
    """A sentence that contradicts it, and shares no word with it."""


class Hearing:
    def __init__(self, statement: Statement, library: Library, preamble: str) -> None:
        """`preamble` is put before each passage."""
        self._statement, self._library, self._preamble = statement, library, preamble
        self._stems = stems_of(statement.subject)
        ranked = library.ranked(self._stems, stems_of(f"{statement.lead} {statement.topic}") | statement.referent)
        self._ranked = _values_first(ranked, statement.subject, library)
        self._chosen = library.covering(self._ranked, self._stems)
        self.near = [library.excerpts[at] for at in self._ranked]
        """The closest first."""
        self.covering = library.passage(self._chosen, _LONGEST_PASSAGE, 0)
        stems = self._stems if len(self._stems) > 2 else self._stems | stems_of(statement.lead)
        self.shared = len(stems & self.near[0].stems) / max(1, len(stems))
        """How much of the claim the closest sentence has."""

    def hold(self) -> Generator[Pair, float, Heard]:
        """A claim that is too long for the checker is as entailed as the least of its stretches."""
        claim, found = worded(self._statement), []
        for start, end in stretches(claim, _LONGEST_CLAIM):
            found += [(yield from self._of(claim[start:end].strip()))]
        heard = min(found, key=lambda each: (each.entailed, -each.denied))
        return heard if heard.entailed >= _ENTAILED or heard.denial else (yield from self._by_clauses()) or heard

    def _by_clauses(self) -> Generator[Pair, float, Heard | None]:
        """The model often misses that two facts from different sentences are both there."""
        statement = self._statement
        if statement.says_yes is not None or not 1 < len(clauses := clauses_in(statement.text)) <= _MOST_CLAUSES:
            return None
        least, passage = 1.0, set[Excerpt]()
        for clause in clauses:
            own = Statement(statement.piece, clause, topic=statement.text)
            heard = yield from Hearing(own, self._library, self._preamble).hold()
            if heard.entailed < _ENTAILED:
                return None
            least, passage = min(least, heard.entailed), passage | set(heard.passage)
        return Heard(least, 0.0, tuple(sorted(passage)))

    def _of(self, claim: str) -> Generator[Pair, float, Heard]:
        stances: dict[Passage, float] = {}
        for passage in self._passages():
            if passage not in stances and max(stances.values(), default=0.0) < SETTLED:
                stances[passage] = yield self._pair(passage, claim)
        best, worst = max(stances, key=stances.__getitem__), min(stances, key=stances.__getitem__)
        entailed, denied = max(0.0, stances[best]), max(0.0, -stances[best])
        if self._statement.says_yes is False:
            # The model also calls a passage on something else a contradiction.
            return Heard(denied * min(1.0, 2 * self.shared), entailed, (self.near[0],))
        if entailed >= _ENTAILED:
            if len(best) > 1 and self.shared >= _POINTS_NOWHERE:
                return Heard(entailed, 0.0, self.covering)
            excerpt, stance = yield from self._strongest(best, claim, sign=1)
            return Heard(entailed, 0.0, (excerpt,) if stance >= _ENTAILED else best)
        if stances[worst] <= -_FLAT_DENIAL and not self.shared:
            excerpt, stance = yield from self._strongest(worst, claim, sign=-1)
            return Heard(entailed, denied, self.covering, excerpt if stance >= _FLAT_DENIAL else None)
        return Heard(entailed, denied, self.covering)

    def _strongest(self, passage: Passage, claim: str, *, sign: int) -> Generator[Pair, float, tuple[Excerpt, float]]:
        stances = {}
        for excerpt in passage[:_MOST_PINPOINTED]:
            stances[excerpt] = sign * (yield self._pair((excerpt,), claim))
        return max(stances.items(), key=lambda each: each[1])

    def _passages(self) -> Iterator[Passage]:
        """The closest sentence, then more. Where no words point the way, as in another language, the next ones too."""
        library = self._library
        if self.shared:
            yield from ((self.near[0],), self.covering)
        yield (wide := library.passage(self._chosen, _LONGEST_PASSAGE, _NEIGHBOURS))
        read = set(wide)
        for _ in range(_MOST_SCANNED if self.shared < _POINTS_NOWHERE and self._statement.says_yes is None else 0):
            if unread := [at for at in self._ranked if library.excerpts[at] not in read]:
                yield (further := library.passage(unread[:1], _LONGEST_PASSAGE, _NEIGHBOURS))
                read.update(further)

    def _pair(self, passage: Passage, claim: str) -> Pair:
        return f"{self._preamble} {text_of(passage)}".strip(), claim


def _values_first(ranked: list[int], claim: str, library: Library) -> list[int]:
    """Of sentences with as many of its words, one that has the claim's values leads, however it writes them."""
    if not (values := values_in(claim)[:MOST_VALUES]):
        return ranked
    stems = stems_beside_values(claim)

    def fit(at: int) -> tuple[int, int]:
        excerpt = library.excerpts[at]
        return len(stems & excerpt.stems), sum(is_among(value, values_in(excerpt.text)) for value in values)

    to_beat = fit(ranked[0])
    first = next((at for at in ranked if (own := fit(at))[1] and own > to_beat), ranked[0])
    return list(dict.fromkeys([first, *ranked]))
