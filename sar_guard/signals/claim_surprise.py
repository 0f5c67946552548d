"""How hard a claim was to write: the -log p of the words that it adds, each weighed by SAR's relevance."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from sar_guard.core.records import Generation, checked_logprob
from sar_guard.models.similarity.protocol import Pair, word_starts
from sar_guard.models.similarity.registry import LazyModel
from sar_guard.signals.pair_table import checked_scores
from sar_guard.signals.text.code_names import names_in
from sar_guard.signals.text.markdown import Piece
from sar_guard.signals.text.terms import Term, asked_words, terms_of
from sar_guard.signals.text.token_spans import TokenSpans

_MOST_WEIGHED = 3
_WORTH_WEIGHING = 0.5  # Below this surprise, no weight would move the confidence by much.
_SHORT_CLAIM_WORDS = 4
_CONTEXT_WORDS = 10
# The similarity model scores an unchanged text 0.99, and one that has lost its point about 0.85.
_IRRELEVANT, _RELEVANT = 0.02, 0.12
_LEAST_WEIGHT = 0.25


class Surprise(NamedTuple):
    value: float | None
    is_weighed: bool = False


class Surprises:
    def __init__(self, answer: Generation, question: str, similarity: LazyModel) -> None:
        self._text, self._spans, self._similarity = answer.text, TokenSpans(answer), similarity
        self._asked, self._while_thinking = asked_words(question), _first_mentions(answer.extra("reasoning"))
        self._scores: dict[Pair, float | None] = {}

    def of(self, claim: Piece) -> Callable[[], Surprise]:
        if not self._spans.has_logprobs:
            return lambda: Surprise(None)
        source = self._text[claim.start : claim.end]
        words = self._new_words(claim, source)
        if not words:
            length = math.sqrt(max(1, len(terms_of(source)) / _SHORT_CLAIM_WORDS))
            return lambda: Surprise(self._spans.surprise(claim.start, claim.end) / length)
        hardest = sorted(words, key=lambda word: -word[1])[:_MOST_WEIGHED]
        # In a name every word matters, and a number does wherever it stands.
        is_weighable = claim.form != "code" and len(words) > _SHORT_CLAIM_WORDS
        pairs = [
            self._without(source, term)
            if is_weighable and surprise >= _WORTH_WEIGHING and term.text.isalpha()
            else None
            for term, surprise in hardest
        ]

        def read() -> Surprise:
            weights = [self._weight(pair) if pair else 1.0 for pair in pairs]
            weighed = sorted(
                (weight * surprise for weight, (_, surprise) in zip(weights, hardest, strict=True)), reverse=True
            )
            # Some word is hard in any long sentence, so beside the hardest the others count the less.
            others = sum(weighed[1:]) * min(1.0, _SHORT_CLAIM_WORDS / len(words))
            return Surprise(weighed[0] + others, any(pairs))

        return read

    def of_span(self, start: int, end: int) -> float | None:
        """Of a final answer, which follows from the working, so the hardest number in that counts too."""
        if not self._spans.has_logprobs:
            return None
        own = {term.key for term in terms_of(self._text[start:end])}
        first: dict[str, float] = {}
        for term in terms_of(self._text[:end]):
            if term.key in own or (term.text[-1].isdigit() and term.key not in self._asked):
                first.setdefault(term.key, self._of_word(term, 0))
        return max([self._spans.surprise(start, end), *first.values()])

    def _new_words(self, claim: Piece, source: str) -> list[tuple[Term, float]]:
        terms = names_in(source) if claim.form == "code" else [each for each in terms_of(source) if not each.is_filler]
        first: dict[str, Term] = {}
        for term in terms:
            if term.key not in self._asked:
                first.setdefault(term.key, term)
        return [(term, self._of_word(term, claim.start)) for term in first.values()]

    def _of_word(self, term: Term, offset: int) -> float:
        """A word that was guessed while thinking is only copied into the answer."""
        own = self._spans.surprise(offset + term.start, offset + term.end)
        return max(own, self._while_thinking.get(term.key, 0.0))

    def _without(self, source: str, term: Term) -> Pair:
        before, after = source[: term.start][-200:], source[term.end :][:200]
        before = before[next(iter(word_starts(before)[-_CONTEXT_WORDS:]), 0) :]
        after = after[: next(iter(word_starts(after)[_CONTEXT_WORDS:]), len(after))]
        pair = (before + source[term.start : term.end] + after).strip(), (before.rstrip() + after).strip()
        self._scores.setdefault(pair, None)
        return pair

    def _weight(self, pair: Pair) -> float:
        if (score := self._scores[pair]) is None:
            pairs = sorted(
                (each for each, known in self._scores.items() if known is None), key=lambda each: len(each[0])
            )
            self._scores |= zip(pairs, checked_scores(self._similarity()(pairs), len(pairs)).tolist(), strict=True)
            return self._weight(pair)
        return min(1.0, max(_LEAST_WEIGHT, (1 - abs(score) - _IRRELEVANT) / (_RELEVANT - _IRRELEVANT)))


def _first_mentions(reasoning: object) -> dict[str, float]:
    if not isinstance(reasoning, Mapping) or not reasoning.get("logprobs"):
        return {}
    text = "".join(reasoning["tokens"])
    logprobs = list(map(checked_logprob, reasoning["logprobs"]))
    spans = TokenSpans(Generation.model_construct(text=text, tokens=reasoning["tokens"], logprobs=logprobs))
    first: dict[str, float] = {}
    for term in terms_of(text):
        # Any other word is as hard as the wording of a thought is free.
        if term.key not in first and (text[term.start].isupper() or not term.text.isalpha() or not term.text.isascii()):
            first[term.key] = spans.surprise(term.start, term.end)
    return first
