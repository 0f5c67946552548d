"""Gathers what is to be asked of the entailment model, so that it runs once and on each distinct pair."""

from collections.abc import Callable

from sar_guard.models.similarity.protocol import Pair, word_starts
from sar_guard.models.similarity.registry import LazyModel
from sar_guard.signals.pair_table import checked_scores
from sar_guard.signals.text.terms import terms_of

_QUESTION_WORDS = 24
_FRAGMENT_WORDS = 3

Later = Callable[[], float]
"""A share of agreement from 0 to 1, to be read once all pairs are there."""


def is_fragment(text: str) -> bool:
    """Whether it is too short to be a sentence, and so says nothing without the question."""
    return len(terms_of(text[:200])) <= _FRAGMENT_WORDS


class Stances:
    def __init__(self, model: LazyModel, question: str) -> None:
        self._model = model
        tail = question[-_QUESTION_WORDS * 32 :].strip()
        self.question = tail[word_starts(tail)[-_QUESTION_WORDS:][0] :] if tail else ""
        self._scores: dict[Pair, float | None] = {}

    def agreement(self, said: str, claim: str) -> Later:
        """1 where `said` entails the claim, and 0 where it denies it."""
        if self._model.is_a_function:  # As a similarity is promised its pairs.
            return self._later((f"{self.question} {said}", f"{self.question} {claim}"))
        # Between two sentences the question only misleads the model: it takes what is asked for given.
        needs_question = is_fragment(said) or is_fragment(claim)
        return self._later((f"{self.question} {said}".strip() if needs_question else said, claim))

    def between(self, said: str, claim: str) -> Later:
        """With no question."""
        return self._later((said, claim))

    def confirms(self, said: str) -> Later:
        """1 where `said` answers the question with a yes."""
        return self._later((said, self.question.rstrip("?\uff1f\u5417 ")))

    def _later(self, pair: Pair) -> Later:
        self._scores.setdefault(pair, None)
        return lambda: (1 + self._score(pair)) / 2

    def _score(self, pair: Pair) -> float:
        if (score := self._scores[pair]) is not None:
            return score
        pairs = sorted(
            (each for each, score in self._scores.items() if score is None), key=lambda each: len("".join(each))
        )
        self._scores |= zip(pairs, checked_scores(self._model()(pairs), len(pairs)).tolist(), strict=True)
        return self._score(pair)
