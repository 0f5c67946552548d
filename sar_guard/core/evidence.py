"""What the signals measure of a trace, and all that an estimator may read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sar_guard.core.records import Source

Floats = NDArray[np.float64]

# What `sar_auto` can use beside the samples and the log-probabilities, as a verdict's `evidence` names it.
TOKEN_ALTERNATIVES, SELF_CHECK, SECOND_OPINION, HIDDEN_STATE, GROUNDING = FURTHER_EVIDENCE = (
    "alternatives",
    "self_check",
    "second_opinion",
    "hidden_state",
    "grounding",
)


class Support(NamedTuple):
    """How far the samples bear a part out. Each is a mean over them, from 0 to 1.

    A sample that denies the part counts for nothing, whatever words it shares. One that restates it needs none.
    """

    wording: float
    """How much of what a sample adds to the question, the part has too."""
    details: float
    """Of the name or number that the fewest samples have."""
    steadiness: float
    """How far the samples agree with each other."""
    echo: float = 0.0
    """1 if the part only repeats a short question, so that agreeing with it is cheap."""

    @classmethod
    def of_votes(cls, votes: Sequence[float]) -> "Support | None":
        if not len(votes):
            return None
        share = float(np.mean(votes))
        return cls(share, share, share)


class Backing(NamedTuple):
    """What the documents say of one claim."""

    span: tuple[int, int]
    features: Mapping[str, float]
    sources: Sequence[Source] = ()
    """The sentences that speak most for it."""
    against: Source | None = None
    """The sentence to show if it is contradicted."""
    checker_says: float | None = None
    """From -1, contradicted, to 1, supported, where that is settled without the features."""
    is_owed: bool = True
    """Whether the documents' silence counts against it."""
    is_owed_in_a_sum: bool = False
    """The same in a worked sum, whose steps and result no document holds."""


class Part(NamedTuple):
    """A claim of the answer, or a value of a structure."""

    support: Support | None
    """None with no samples."""
    surprise: float | None
    """The -log p of what it adds to the question. None with no log-probabilities."""
    span: tuple[int, int] | None = None
    path: str | None = None
    tool: str | None = None
    is_weighed: bool = False
    """Whether the similarity model weighed its words by their relevance."""
    clues: Mapping[str, float] = MappingProxyType({})
    """From further evidence. Each is named for its source, as in `second_opinion.agrees`."""
    backing: Backing | None = None

    def with_clues(self, clues: Mapping[str, float]) -> "Part":
        return self._replace(clues={**self.clues, **clues}) if clues else self


@dataclass(init=False, repr=False, eq=False, frozen=True)
class Evidence:
    """What the guard measured of one trace. An estimator is a function of it.

    `question` and `answer` are always there. Any other field is measured only if the estimator names it in `needs`, and
    raises `AttributeError` if not. K is the number of samples that are not empty.
    """

    question: str
    """The question's text."""
    answer: str
    """The answer's text."""
    samples: list[str]
    """The texts of the K samples."""
    tokens: list[list[str]]
    """For each sample, its tokens."""
    logprobs: list[Floats]
    """For each sample, the raw log-probability of each token."""
    relevance: list[Floats]
    """For each sample, the relevance of each token: how much the meaning changes without it, from 0 to 1."""
    similarity: Floats
    """K by K: the similarity model's score for two samples, each behind the question. The diagonal is 1."""
    word_overlap: Floats
    """K by K: the share of words that two samples have in common, as Rouge-L F1."""
    meanings: NDArray[np.int64]
    """For each sample, the number of its group. The samples in a group entail each other."""
    answer_tokens: list[str]
    """The answer's tokens."""
    answer_logprobs: Floats
    """The raw log-probability of each of the answer's tokens."""
    answer_relevance: Floats
    """The relevance of each of the answer's tokens."""
    answer_word_relevance: Floats
    """A relevance that needs no model: 1 for a token of a word that the answer adds to the question, else 0."""
    answer_similarity: Floats
    """For each sample, the similarity model's score for the answer and that sample, each behind the question."""
    hidden_state: Floats | None
    """A hidden state of the answer, if the model runs in this process."""
    claims: list[Part]
    """For `sar_auto`: each claim of a text, with its surprise and its support in the samples."""
    final_answer: list[Part]
    """For `sar_auto`: the same for the result of a worked solution."""
    fields: list[Part]
    """For `sar_auto`: the same for each value of a structure."""
    tool_calls: list[Part]
    """For `sar_auto`: the same for the tool and each argument of a tool call."""
    grounding: list[Backing]
    """What the documents say of each claim."""

    def __init__(self, **measured: Any) -> None:
        vars(self).update(measured)

    def __repr__(self) -> str:
        return f"Evidence({', '.join(vars(self))})"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name} was not measured; add it to the needs of the estimator")
