"""What the signals measure of a trace, and all that an estimator may read."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Field(NamedTuple):
    path: str
    surprise: float
    """The -log p of its value in the answer, without the tokens that were forced. NaN if none were found."""
    surprise_in_samples: float
    """The mean of the same over the samples."""
    support: Floats
    """For each sample, how far it agrees, from 0 to 1."""
    tool: str | None = None


class Claim(NamedTuple):
    """A sentence of the answer."""

    start: int
    end: int
    surprise: float
    support: Floats


@dataclass(init=False, repr=False, eq=False, frozen=True)
class Evidence:
    """Measurements of one trace with K usable samples. Each is there only if an estimator needs it.

    Every signal is an attribute, under its own name. The built-in ones are listed here for type checkers.
    """

    question: str
    answer: str
    samples: list[str]
    tokens: list[list[str]]
    logprobs: list[Floats]
    """For each sample, the raw log-probability of each token."""
    relevance: list[Floats]
    """For each sample, the relevance of each token."""
    similarity: Floats
    """K by K: g(x+s_j, x+s_k). The diagonal is 1."""
    word_overlap: Floats
    """K by K: the Rouge-L F1 of two samples."""
    meanings: NDArray[np.int64]
    """For each sample, the number of its cluster under two-way entailment."""
    answer_tokens: list[str]
    answer_logprobs: Floats
    answer_relevance: Floats
    answer_word_relevance: Floats
    answer_similarity: Floats
    """For each sample, g(x+answer, x+s)."""
    fields: list[Field]
    tool_calls: list[Field]
    sentences: list[Claim]
    grounding: dict[tuple[int, int], float]
    """For the span of each sentence, how far the documents support it."""

    def __init__(self, **measured: Any) -> None:
        vars(self).update(measured)

    def __repr__(self) -> str:
        return f"Evidence({', '.join(vars(self))})"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name} was not measured; add it to the needs of the estimator")
