"""What a claim has that its documents lack: words, links between words, values and names."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from sar_guard.signals.documents.passages import Excerpt, Library
from sar_guard.signals.documents.values import Value, is_among, values_in, without
from sar_guard.signals.documents.words import stem, stems_in_order, stems_of, telling_terms

_ADDED_WORDS = 2  # So that one word of a short claim weighs less than half of a long one.
_STRETCH = 5
_SAYS_MORE = 3
_LINK_REACH = 3


class Gaps(NamedTuple):
    words: float
    """The share of its words that no document has."""
    stretch: float
    """The same in its worst few words, where something was added to a true sentence."""
    links: float
    """The share of its neighbouring words that stand near each other in no sentence."""
    news: float
    """The share that is lacking of the words that the question does not have."""
    has_value: bool
    has_name: bool
    size: int


def gaps_in(
    claim: str, question: str, library: Library, near: Sequence[Excerpt], derived: Sequence[Value], *, excuses: bool
) -> Gaps:
    """The question's words count as given if `excuses`, or if the claim takes them as its subject and says more."""
    values = values_in(claim)
    bare, asked = without(claim, values), stems_of(question)
    terms = telling_terms(bare)
    stems = [stem(term.text) for term in terms]
    says_more = excuses or len(set(stems) - asked) + len(values) >= _SAYS_MORE
    texts = [question] * says_more + [each.text for each in near]
    lacking_values = len(values_lacking(claim, texts, derived))
    excused = asked if says_more else frozenset[str]()
    is_lacking = [each not in library.with_stem and each not in excused for each in stems]
    lacking = len({each for each, lacks in zip(stems, is_lacking, strict=True) if lacks}) + lacking_values
    size = len(set(stems)) + len(values)
    links = {link for text in texts for link in _links(text)}
    return Gaps(
        words=lacking / (size + _ADDED_WORDS),
        stretch=max(sum(is_lacking[at : at + _STRETCH]) for at in range(len(stems) + 1)) / _STRETCH,
        links=sum(frozenset(pair) not in links for pair in pairwise(stems)) / (len(stems) + _ADDED_WORDS - 1),
        news=min(1.0, lacking / max(1, len(set(stems) - asked) + len(values))),
        has_value=bool(lacking_values),
        has_name=any(
            lacks and term.start and bare[term.start].isupper() for term, lacks in zip(terms, is_lacking, strict=True)
        ),
        size=size,
    )


def values_lacking(claim: str, texts: Sequence[str], derived: Sequence[Value]) -> list[Value]:
    given = [*derived, *(each for text in texts for each in values_in(text))]
    return [value for value in values_in(claim) if not value.is_soft and not is_among(value, given)]


def _links(text: str) -> set[frozenset[str]]:
    stems = stems_in_order(text)
    return {frozenset(pair) for step in range(1, _LINK_REACH + 1) for pair in zip(stems, stems[step:], strict=False)}
