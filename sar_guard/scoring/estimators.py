"""Estimators by name: ours and the user's."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import NEED_SAMPLES, NEEDS, Evidence, Need
from sar_guard.scoring import formulas, weakest_part

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Estimator:
    name: str
    formula: Callable[[Evidence], float]
    needs: frozenset[Need]
    to_confidence: Callable[[float, int], float]

    def score(self, evidence: Evidence) -> float:
        score = float(self.formula(self.view_of(evidence)))
        if not math.isfinite(score):
            raise ScoringError(f"the estimator {self.name} gave a score that is NaN or infinite")
        return score + 0.0  # Turns -0.0 into 0.0.

    def view_of(self, evidence: Evidence) -> Evidence:
        """Samples that are there for another reason must not change the score of one that draws none."""
        return (
            weakest_part.without_support(evidence) if self.is_by_parts and not self.needs & NEED_SAMPLES else evidence
        )

    def confidence(self, score: float, samples: int) -> float:
        confidence = float(self.to_confidence(score, samples))
        if not -_ROUNDING <= confidence <= 1 + _ROUNDING:
            raise ScoringError(f"the estimator {self.name} gave the confidence {confidence:g}, outside 0..1")
        return min(1.0, max(0.0, confidence))

    def score_for(self, confidence: float, samples: int) -> float:
        """The score that has this confidence. For built-in estimators only."""
        if self.to_confidence is formulas.overlap_confidence:
            return -confidence
        return -math.log(confidence / self.to_confidence(0.0, samples))

    @property
    def is_built_in(self) -> bool:
        return _BUILT_IN.get(self.name) is self

    @property
    def is_by_parts(self) -> bool:
        return self.formula in (weakest_part.fields, weakest_part.tool_calls, weakest_part.sentences)


def _built_in(
    formula: Callable[[Evidence], float], to_confidence: Callable[[float, int], float], *needs: Need
) -> Estimator:
    return Estimator(formula.__name__, formula, frozenset(needs), to_confidence)


_BUILT_IN = {
    estimator.name: estimator
    for estimator in (
        _built_in(formulas.sar, formulas.shifted_confidence, "logprobs", "relevance", "similarity"),
        _built_in(
            formulas.sar_plus, formulas.exponential_confidence, "tokens", "logprobs", "answer_tokens", "answer_logprobs"
        ),
        _built_in(formulas.sent_sar, formulas.shifted_confidence, "logprobs", "similarity"),
        _built_in(formulas.token_sar, formulas.exponential_confidence, "logprobs", "relevance"),
        _built_in(formulas.pe, formulas.exponential_confidence, "logprobs"),
        _built_in(formulas.ln_pe, formulas.exponential_confidence, "logprobs"),
        _built_in(formulas.lexical_similarity, formulas.overlap_confidence, "word_overlap"),
        _built_in(formulas.semantic_entropy, formulas.exponential_confidence, "logprobs", "meanings"),
        _built_in(formulas.answer_nll, formulas.exponential_confidence, "answer_logprobs"),
        _built_in(formulas.cocoa, formulas.exponential_confidence, "answer_logprobs", "answer_similarity"),
    )
}
BUILT_IN_NAMES = tuple(_BUILT_IN)
BY_PARTS = {
    "fields": _built_in(weakest_part.fields, formulas.exponential_confidence, "fields", "logprobs"),
    "tool_calls": _built_in(weakest_part.tool_calls, formulas.exponential_confidence, "tool_calls", "logprobs"),
    "sentences": _built_in(
        weakest_part.sentences, formulas.exponential_confidence, "sentences", "samples", "answer_logprobs"
    ),
    "sentence_nll": Estimator(
        "sentence_nll",
        weakest_part.sentences,
        frozenset({"sentences", "answer_logprobs"}),
        formulas.exponential_confidence,
    ),
}
_MAY_BE_REPLACED = ("sar_plus",)  # Programs that are older than these may have used their names, as of `BY_PARTS`.
_registered: dict[str, Estimator] = {}


def register_estimator(
    name: str,
    score: Callable[[Evidence], float],
    *,
    needs: Iterable[Need],
    confidence: Callable[[float, int], float] = formulas.exponential_confidence,
) -> None:
    """Let `SARGuard(estimator=name)` use a formula of your own.

    Args:
        name: Any name but that of a built-in estimator.
        score: From the evidence to a score, where higher is less sure.
        needs: The fields of `Evidence` that `score` reads. No other is measured for it.
        confidence: From a score and the number of samples to 0..1, falling as the score rises.
            The default, exp(-score), suits a score that is never negative.
    """
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"an estimator needs a name, not {name!r}")
    if name in _BUILT_IN and name not in _MAY_BE_REPLACED:
        raise ValueError(f"{name!r} is a built-in estimator; choose another name")
    if not callable(score) or not callable(confidence):
        raise TypeError("score and confidence must be functions")
    needed = frozenset(needs)
    if not needed or needed - NEEDS:
        raise ValueError(f"needs must be a list of one or more of {', '.join(sorted(NEEDS))}")
    _registered[name] = Estimator(name, score, needed, confidence)


def find_estimator(name: str) -> Estimator:
    known = _BUILT_IN | BY_PARTS | _registered
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"unknown estimator {name!r}; choose from {', '.join(known)}")
    return known[name]
