"""A combiner turns evidence into a score. Users know combiners as estimators."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import ClassVar, NamedTuple

from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import Evidence, Part
from sar_guard.core.records import Finding, Source
from sar_guard.scoring import formulas
from sar_guard.signals.registry import inputs_of
from sar_guard.signals.signal import Input

_ROUNDING = 1e-9


class FieldScore(NamedTuple):
    path: str
    tool: str | None
    confidence: float


class SentenceScore(NamedTuple):
    start: int
    end: int
    confidence: float
    grounding: float | None = None
    support: Finding | None = None
    sources: Sequence[Source] = ()


class Score(NamedTuple):
    estimator: str
    """The name of the combiner that gave it. Nothing else labels a score."""
    value: float
    """Higher is less sure."""
    fields: Sequence[FieldScore] = ()
    sentences: Sequence[SentenceScore] = ()
    calls: Mapping[str, float] = MappingProxyType({})
    """For each tool that is called, the confidence in its calls as a whole."""
    evidence: Sequence[str] = ()
    parts: Sequence[Part] = ()
    """What a blend made it from."""


@dataclass(frozen=True, kw_only=True)
class Combiner(ABC):
    name: str
    needs: frozenset[str]
    """The signals that it reads."""
    to_confidence: Callable[[float, int], float] = formulas.exponential_confidence
    is_built_in: bool = True
    welcomes: frozenset[Input] = frozenset()
    """What it reads where it can be had, and else does without."""
    scores_sentences: ClassVar[bool] = False

    @abstractmethod
    def score(self, evidence: Evidence) -> Score: ...

    @property
    def inputs(self) -> frozenset[Input]:
        return inputs_of(self.needs) | self.welcomes

    def confidence(self, score: float, samples: int) -> float:
        confidence = float(self.to_confidence(score, samples))
        if not -_ROUNDING <= confidence <= 1 + _ROUNDING:
            raise ScoringError(f"the estimator {self.name} gave the confidence {confidence:g}, outside 0..1")
        return min(1.0, max(0.0, confidence))

    def score_for(self, confidence: float, samples: int) -> Score:
        """The score that has this confidence. For built-in estimators only."""
        if self.to_confidence is formulas.overlap_confidence:
            return Score(self.name, -confidence)
        return Score(self.name, -math.log(confidence / self.to_confidence(0.0, samples)))


@dataclass(frozen=True, kw_only=True)
class Formula(Combiner):
    """One number for the whole answer."""

    function: Callable[[Evidence], float]

    def score(self, evidence: Evidence) -> Score:
        value = float(self.function(evidence))
        if not math.isfinite(value):
            raise ScoringError(f"the estimator {self.name} gave a score that is NaN or infinite")
        return Score(self.name, value + 0.0, evidence=sorted(self.needs))  # Turns -0.0 into 0.0.
