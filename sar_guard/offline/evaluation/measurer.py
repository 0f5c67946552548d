"""Scores a labelled trace through the guard's own engine, once for each estimator and each studied setting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import Evidence, Floats
from sar_guard.core.records import ExplainedToken, Explanation, Generation, Trace, Verdict
from sar_guard.core.waiting import run
from sar_guard.engine.engine import Engine
from sar_guard.models.similarity.registry import LazyModel
from sar_guard.offline.evaluation.correctness import Label
from sar_guard.offline.evaluation.purchases import Purchase, Signals, purchases
from sar_guard.offline.evaluation.results import Cost
from sar_guard.offline.pair_cache import Meter
from sar_guard.policy.decision import REFUSED
from sar_guard.scoring import formulas
from sar_guard.scoring.blend import AUTO
from sar_guard.scoring.combiner import Combiner, Formula
from sar_guard.scoring.explanation import explain
from sar_guard.scoring.kinds import TOOL_CALL
from sar_guard.signals.registry import measure
from sar_guard.signals.signal import Input

T_VALUES = (0.0001, 0.001, 0.01, 0.1, 1.0, 10.0, 100.0)

_SHIFTED = {"sar": formulas.sar, "sent_sar": formulas.sent_sar}
_SAMPLE_COUNTS = (2, 3, 4, 5, 6, 8, 10, 15, 20, 25)

Confidences = dict[str, float]


@dataclass
class Measured:
    """One row. An estimator that failed has no confidence, which counts as 0, as in the guard."""

    trace: Trace
    """Without the prompt and the samples' tokens, which would fill the memory."""
    label: Label
    verdict: Verdict
    """That of a guard with the first estimator."""
    confidences: Confidences = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    costs: dict[str, Cost] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    explanation: Explanation | None = None
    varied: dict[str, dict[Any, Confidences]] = field(default_factory=dict)
    """By study, then by the value of its setting."""
    purchases: dict[Signals | str, Purchase] = field(default_factory=dict)
    relevance: dict[str, Floats] = field(default_factory=dict)
    """For tokens and for sentences, two rows: the relevance of each, and its share of the uncertainty."""


@dataclass(frozen=True)
class Measurer:
    engine: Engine
    meter: Meter
    similarities: Mapping[str, LazyModel]
    """Those that the study of similarity models compares."""

    def __call__(self, trace: Trace, label: Label) -> Measured:
        settings = self.engine.settings
        texts = [Generation(text=sample.text) for sample in trace.samples[: settings.samples]]
        first, *others = settings.estimators
        answer = trace.answer.model_copy(update={"hidden_state": None})
        kept = trace.model_copy(update={"answer": answer, "samples": texts, "messages": None})
        row = Measured(kept, label, self._metered(trace, first))
        self._keep(trace, first, row.verdict, row)
        if (
            settings.policy.bands and first.name == AUTO
        ):  # The figures are from all the evidence; a guard may stop early.
            row.verdict = self._judge(trace, estimators=(first,), stops_for=None)
        for estimator in others:
            self._keep(trace, estimator, self._metered(trace, estimator), row)
        if AUTO in row.confidences or AUTO in row.failures:
            row.purchases = purchases(self.engine, trace)
        working = [estimator for estimator in settings.estimators if estimator.name in row.scores]
        served = {name: value for name, value in row.confidences.items() if name not in row.scores}
        counts = [count for count in _SAMPLE_COUNTS if count < settings.samples]
        sampling = [estimator for estimator in working if Input.SAMPLES in estimator.inputs]
        steady = served | {each.name: row.confidences[each.name] for each in working if each not in sampling}
        row.varied["samples"] = {count: steady | self._confidences(trace, sampling, samples=count) for count in counts}
        row.varied["samples"][settings.samples] = row.confidences
        comparing = [estimator for estimator in working if Input.SIMILARITY_MODEL in estimator.inputs]
        row.varied["similarity"] = {
            name: served | self._with(model)._confidences(trace, comparing) for name, model in self.similarities.items()
        }
        if shifted := [estimator for estimator in working if estimator.name in _SHIFTED]:
            self._study_evidence(trace, shifted, row)
        if settings.explain:
            row.explanation = self._explanation(trace)
        return row

    def answer_tokens(self, trace: Trace) -> list[ExplainedToken]:
        """All equally relevant, unless the similarity model runs anyway."""
        answer = trace.answer
        if not answer.tokens or not answer.logprobs:
            return []
        if Input.SIMILARITY_MODEL not in self.engine.text_plan.wanted:
            return explain(answer, Evidence(answer_relevance=np.ones(len(answer.tokens)), samples=[])).tokens
        explanation = self._explanation(trace)
        return explanation.tokens if explanation else []

    def _explanation(self, trace: Trace) -> Explanation | None:
        return self._judge(trace, estimators=(_OF_THE_ANSWER_ALONE,), explain=True).explanation

    def _with(self, similarity: LazyModel) -> "Measurer":
        return replace(self, engine=replace(self.engine, models=self.engine.models._replace(similarity=similarity)))

    def _judge(self, trace: Trace, *, explain: bool = False, **changes: Any) -> Verdict:
        return run(self.engine.with_settings(explain=explain, **{"stops_for": ()} | changes).judge_trace(trace)).verdict

    def _metered(self, trace: Trace, estimator: Combiner) -> Verdict:
        self.meter.reset()
        return self._judge(trace, estimators=(estimator,))

    def _keep(self, trace: Trace, estimator: Combiner, verdict: Verdict, row: Measured) -> None:
        if verdict.status == "skipped" and verdict.kind == TOOL_CALL.name:
            if verdict is row.verdict:
                raise ScoringError(verdict.reason)
        elif verdict.status == "skipped" or verdict.reason == REFUSED:  # Served at any threshold, or at none.
            row.confidences[estimator.name] = float(verdict.status == "skipped")
            return
        row.warnings = row.warnings or verdict.warnings
        if verdict.score is None or verdict.confidence is None:
            row.failures[estimator.name] = verdict.reason or ""
            return
        row.scores[verdict.estimator], row.confidences[verdict.estimator] = verdict.score, verdict.confidence
        drawn = trace.samples[: self.engine.settings.samples] if Input.SAMPLES in estimator.inputs else []
        seconds = verdict.timings["scoring"] - self.meter.seconds_spent + self.meter.seconds_uncached
        tokens = sum(len(sample.tokens or sample.text.split()) for sample in drawn)
        row.costs[estimator.name] = Cost(tokens, self.meter.pairs, 1000 * max(seconds, 0))

    def _confidences(self, trace: Trace, estimators: Sequence[Combiner], **changes: Any) -> Confidences:
        if not estimators:
            return {}
        verdict = self._judge(trace, estimators=tuple(estimators), **changes)
        return {
            estimator.name: estimator.confidence(verdict.scores[estimator.name], verdict.samples)
            for estimator in estimators
            if estimator.name in verdict.scores
        }

    def _study_evidence(self, trace: Trace, shifted: list[Combiner], row: Measured) -> None:
        judging = self.engine.with_settings(estimators=(shifted[0],), explain=False)
        usable = run(judging.judge_trace(trace)).trace or trace
        needs = frozenset(need for estimator in shifted for need in estimator.needs)
        evidence = measure(usable, self.engine.models, needs)
        count = len(usable.samples)
        row.varied["t"] = {
            t: {each.name: formulas.shifted_confidence(_SHIFTED[each.name](evidence, t), count, t) for each in shifted}
            for t in T_VALUES
        }
        row.relevance["sentence"] = _sentence_relevance(evidence)
        if "relevance" in needs:
            row.relevance["token"] = _token_relevance(evidence)


_OF_THE_ANSWER_ALONE = Formula(name="explanation", function=lambda _: 0.0, needs=frozenset())


def _token_relevance(evidence: Evidence) -> Floats:
    """The paper's Eq. 2 and 3. The relevance of a lone token is never measured, so it is left out."""
    pairs = zip(evidence.relevance, evidence.logprobs, strict=True)
    return np.hstack([np.empty((2, 0)), *([r, _shares(logprobs)] for r, logprobs in pairs if len(logprobs) > 1)])


def _sentence_relevance(evidence: Evidence) -> Floats:
    """The paper's Eq. 4 and 5."""
    logprobs = np.array([logprobs.sum() for logprobs in evidence.logprobs])
    to_others = evidence.similarity * (1 - np.eye(len(logprobs)))
    return np.array([to_others @ np.exp(logprobs), _shares(logprobs)])


def _shares(logprobs: Floats) -> Floats:
    return logprobs / logprobs.sum() if logprobs.any() else np.zeros(len(logprobs))
