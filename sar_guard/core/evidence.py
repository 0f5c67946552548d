"""What comparing a trace yields, and all that an estimator may read."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

Need = Literal[
    "samples",
    "tokens",
    "logprobs",
    "relevance",
    "similarity",
    "word_overlap",
    "meanings",
    "answer_tokens",
    "answer_logprobs",
    "answer_relevance",
    "answer_similarity",
    "fields",
    "tool_calls",
    "sentences",
]
NEEDS: frozenset[Need] = frozenset(get_args(Need))

NEED_SAMPLE_LOGPROBS: frozenset[Need] = frozenset({"tokens", "logprobs", "relevance"})
NEED_ANSWER_LOGPROBS: frozenset[Need] = frozenset({"answer_tokens", "answer_logprobs", "answer_relevance"})
NEED_PARTS: frozenset[Need] = frozenset({"fields", "tool_calls", "sentences"})
"""Measured from whichever samples and log-probabilities the other needs bring."""
NEED_SAMPLES: frozenset[Need] = NEEDS - NEED_ANSWER_LOGPROBS - NEED_PARTS
NEED_SIMILARITY: frozenset[Need] = frozenset({"relevance", "similarity", "answer_relevance", "answer_similarity"})
NEED_NO_WORK: frozenset[Need] = frozenset({"samples", "tokens", "logprobs", "answer_tokens", "answer_logprobs"})
FOR_EXPLANATION: frozenset[Need] = frozenset({"samples", "answer_relevance"})


class Field(NamedTuple):
    path: str
    surprise: float
    """The -log p of its value, without the tokens that were forced."""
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
    """Measurements of one trace with K usable samples. A field is there only if an estimator needs it."""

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
    answer_similarity: Floats
    """For each sample, g(x+answer, x+s)."""
    fields: list[Field]
    tool_calls: list[Field]
    sentences: list[Claim]

    def __init__(self, **measured: Any) -> None:
        vars(self).update(measured)

    def __repr__(self) -> str:
        return f"Evidence({', '.join(vars(self))})"


class _NotMeasured:
    """Stands behind each field, so that reading one that was not asked for says what to do."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> "_NotMeasured":
        if instance is None:
            return self
        raise AttributeError(f"{self._name} was not measured; add it to the needs of the estimator")


for _need in NEEDS:
    setattr(Evidence, _need, _NotMeasured(_need))
