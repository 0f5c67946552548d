"""What the guard asks of a similarity model."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Protocol

Pair = tuple[str, str]

# Scripts that are written without spaces: each character counts as a word.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{UNSPACED}]{{1,24}}|\S")


class Similarity(Protocol):
    """A function from a list of pairs of texts to their scores, from 0 (unrelated) to 1 (the same meaning).

    A plain function will do; pass it as `SARGuard(similarity=...)`. Each text is the question, a space and an answer,
    with at most 192 words and punctuation marks in all. The function gets distinct ordered pairs, shortest first, and
    may be called from several threads.
    """

    def __call__(self, pairs: Sequence[Pair], /) -> Sequence[float]: ...


class PairModel(ABC):
    """A similarity that also knows how much text it can read."""

    max_tokens: int
    """The most tokens in either text of a pair."""

    @property
    def rounds_by_trace(self) -> bool:
        """Whether `of_one_trace` gives a pair a score that depends on the others."""
        return False

    @abstractmethod
    def __call__(self, pairs: Sequence[Pair], /) -> Sequence[float]: ...

    @abstractmethod
    def token_starts(self, text: str) -> list[int]:
        """The offset in `text` of each of its tokens."""

    def of_one_trace(self, pairs: Sequence[Pair]) -> Sequence[float]:
        """The same scores, within the model's precision. It may profit from how alike the pairs are."""
        return self(pairs)

    def stances_by(self, name: str) -> "PairModel | None":
        """The stance model of that name, if it is served beside this one."""
        return None


class CustomSimilarity(PairModel):
    """A user's similarity. Its tokenizer is unknown, so words and punctuation marks stand in for tokens."""

    max_tokens = 192

    def __init__(self, similarity: Similarity) -> None:
        self._similarity = similarity

    def __call__(self, pairs: Sequence[Pair], /) -> Sequence[float]:
        return self._similarity(pairs)

    def token_starts(self, text: str) -> list[int]:
        return word_starts(text)


class AsStance(PairModel):
    """Stretches scores of 0..1 to -1..1."""

    def __init__(self, model: PairModel) -> None:
        self._model, self.max_tokens = model, model.max_tokens

    def __call__(self, pairs: Sequence[Pair], /) -> list[float]:
        return [2 * max(float(score), 0.0) - 1 for score in self._model(pairs)]

    def token_starts(self, text: str) -> list[int]:
        return self._model.token_starts(text)


class NoStance(PairModel):
    """Settles nothing."""

    max_tokens = CustomSimilarity.max_tokens

    def __call__(self, pairs: Sequence[Pair], /) -> list[float]:
        return [0.0] * len(pairs)

    def token_starts(self, text: str) -> list[int]:
        return word_starts(text)


def word_starts(text: str) -> list[int]:
    return [match.start() for match in _WORD.finditer(text)]


def entailment_label(labels: Iterable[str]) -> str | None:
    return next((label for label in labels if label.casefold().startswith("entail")), None)
