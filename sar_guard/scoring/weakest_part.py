"""The combiners that judge an answer part by part. The whole is as sure as its weakest part.

Each reads no more than its own needs bring, so an estimator that runs beside it cannot move its score.
"""

import math
from dataclasses import dataclass

from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import Evidence, Field, Floats
from sar_guard.scoring.combiner import Combiner, FieldScore, Score, SentenceScore
from sar_guard.signals.signal import Input


@dataclass(frozen=True, kw_only=True)
class WeakestField(Combiner):
    """Of a structure, or of a turn's tool calls."""

    parts: str

    def score(self, evidence: Evidence) -> Score:
        measured: list[Field] = getattr(evidence, self.parts)
        scored = [
            FieldScore(each.path, each.tool, _doubt(self, self._surprise(each), each.support)) for each in measured
        ]
        if unread := [each.path for each in scored if math.isnan(each.doubt)]:
            raise ScoringError(f"{unread[0]}: the server gave no log-probabilities for this value")
        return Score(self.name, max(each.doubt for each in scored), fields=scored)

    def _surprise(self, field: Field) -> float:
        if Input.SAMPLE_LOGPROBS in self.inputs:
            return field.surprise_in_samples
        return field.surprise if Input.ANSWER_LOGPROBS in self.inputs else 0.0


@dataclass(frozen=True, kw_only=True)
class WeakestSentence(Combiner):
    parts: str = "sentences"

    def score(self, evidence: Evidence) -> Score:
        scored = [
            SentenceScore(each.start, each.end, _doubt(self, each.surprise, each.support))
            for each in evidence.sentences
        ]
        return Score(self.name, max(each.doubt for each in scored), sentences=scored)


def weakest_field(parts: str, like: Combiner | None = None, *, draws_samples: bool = True) -> WeakestField:
    """From the log-probabilities that `like` asks the server for. Each choice is another scale, with another name."""
    if like is None or Input.SAMPLE_LOGPROBS in like.inputs:
        return WeakestField(name=parts, parts=parts, needs=frozenset({parts, "logprobs"}))
    needs = {parts, "answer_logprobs"} if Input.ANSWER_LOGPROBS in like.inputs else {parts}
    name = f"{parts}:{like.name.removeprefix(f'{like.parts}:')}"
    if not draws_samples:
        return WeakestField(name=f"{name}:no_samples", parts=parts, needs=frozenset(needs))
    return WeakestField(name=name, parts=parts, needs=frozenset({*needs, "samples"}))


def _doubt(combiner: Combiner, surprise: float, support: Floats) -> float:
    """A part's own surprise, and how little the samples support it."""
    if Input.SAMPLES not in combiner.inputs:
        return surprise + 0.0
    return surprise - math.log((1 + float(support.sum())) / (1 + len(support))) + 0.0
