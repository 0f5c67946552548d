"""Reads a generation as words: which of them say something new, and how far two generations agree."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from sar_guard.core.evidence import Evidence, Floats
from sar_guard.signals.text.terms import NOT, asked_words, terms_of


@dataclass(frozen=True)
class Wording:
    content: list[str]
    """The distinct words that are not filler, in order."""
    new: dict[str, float]
    """Those that the question lacks, each with the -log p of its first use."""
    other_surprise: float
    """The -log p of all else."""
    length: int


def read_wordings(evidence: Evidence) -> list[Wording]:
    """The answer's, then each sample's."""
    given = asked_words(evidence.question)
    samples = zip(evidence.tokens, evidence.logprobs, strict=True)
    return [_wording(*each, given) for each in [(evidence.answer_tokens, evidence.answer_logprobs), *samples]]


def wordings_of_texts(question: str, texts: Sequence[str]) -> list[Wording]:
    """Enough for `agreement`, which reads no log-probabilities."""
    given = asked_words(question)
    return [_wording([text], np.zeros(1), given) for text in texts]


def least_surprises(wordings: Sequence[Wording]) -> dict[str, float]:
    """A word that comes easily in any one phrasing is known; elsewhere its surprise is that of the phrasing."""
    least: dict[str, float] = {}
    for wording in wordings:
        for word, surprise in wording.new.items():
            least[word] = min(surprise, least.get(word, surprise))
    return least


def word_energy(wording: Wording, least: Mapping[str, float]) -> float:
    if not wording.new:
        return wording.other_surprise
    return sum(least[word] for word in wording.new) + wording.other_surprise / wording.length


def agreement(first: Wording, second: Wording) -> float:
    """1 if they say the same; a half if one only adds to the other, and no number or negation; else 0."""
    only_first, only_second = set(first.content) - set(second.content), set(second.content) - set(first.content)
    if not only_first and not only_second:
        return 1.0 if first.content == second.content else 0.5
    differences = first.new.keys() ^ second.new.keys()
    # To leave out some of the question is style, unless all that they say is from it, or each takes another part.
    if not (first.new and second.new) or (only_first - differences and only_second - differences):
        differences = only_first | only_second
    if NOT in only_first | only_second or any(map(_is_number, differences)):
        return 0.0
    if not differences:
        return 1.0
    return 0.0 if only_first & differences and only_second & differences else 0.5


def _wording(tokens: Sequence[str], logprobs: Floats, given: frozenset[str]) -> Wording:
    text = "".join(tokens)
    terms = terms_of(text)
    starts, ends = [term.start for term in terms], [term.end for term in terms]
    surprises = [0.0] * len(terms)
    for token, end, logprob in zip(tokens, accumulate(map(len, tokens)), logprobs.tolist(), strict=True):
        touched = range(bisect_right(ends, end - len(token)), bisect_left(starts, end))
        for index in touched:
            surprises[index] -= logprob / len(touched)
    content: dict[str, float] = {}
    for term, surprise in zip(terms, surprises, strict=True):
        key = term.key
        if key in content and (key == NOT or _is_number(key)):
            key += " again"  # A repeat of these changes the meaning: "No, it is not", "1 000 000".
        if not term.is_filler:
            content.setdefault(key, surprise)
    new = {word: surprise for word, surprise in content.items() if word not in given}
    other_surprise = max(0.0, -float(logprobs.sum()) - sum(new.values()))
    return Wording(list(content) or [text.strip().casefold()], new, other_surprise, len(terms))


def _is_number(word: str) -> bool:
    return any(map(str.isdigit, word))
