"""From measured rows to the figures of one set, and of the mean over sets."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from typing import Any, NamedTuple

import numpy as np

from sar_guard.core.evidence import Floats
from sar_guard.core.records import ExplainedToken, Trace
from sar_guard.engine.settings import Settings
from sar_guard.offline.evaluation import metrics, studies
from sar_guard.offline.evaluation.measurer import Measured
from sar_guard.offline.evaluation.metrics import Flags
from sar_guard.offline.evaluation.purchases import Purchase, Signals
from sar_guard.offline.evaluation.results import AtThreshold, Cost, Example, OfKind, OfSignals, Quality, SetResult
from sar_guard.policy.bands import Policy
from sar_guard.scoring.explanation import word_doubts
from sar_guard.scoring.kinds import KINDS

_BASELINE = "sar"
_CURVE_POINTS = 100
_EXAMPLES = 10
_FEW = 10


class Summary(NamedTuple):
    result: SetResult
    resampled: dict[str, Floats]


def summarise(
    name: str,
    rows: Sequence[Measured],
    left_out: list[str],
    settings: Settings,
    tokens_of: Callable[[Trace], list[ExplainedToken]],
    seed: int,
) -> Summary:
    names = [estimator.name for estimator in settings.estimators]
    correct = np.array([row.label.correct for row in rows])
    confidences = {
        each: np.array([row.confidences.get(each, 0.0) for row in rows])
        for each in names
        if any(each in r.confidences for r in rows)
    }
    resampled = metrics.resampled_aurocs(confidences, correct, seed) if metrics.has_both(correct) else {}
    result = SetResult(
        name=name,
        models=sorted({row.trace.model for row in rows if row.trace.model}),
        rows=len(rows),
        right=int(correct.sum()),
        correctness=dict(Counter(str(row.label.rule) for row in rows)),
        judges=sorted({row.label.judge for row in rows if row.label.judge}),
        left_out=left_out,
        warnings=_warnings(rows),
        kinds=_by_kind(rows, names[0], seed),
        message=_caution(correct),
        estimators={each: _cost_and_failures(each, rows) for each in names},
        relevance=studies.relevance_bins(rows),
        answers=[_listed(row) for row in rows],
    )
    for each in resampled:
        quality = result.estimators[each]
        quality.auroc = metrics.auroc(confidences[each], correct)
        quality.prr = metrics.prediction_rejection_ratio(confidences[each], correct)
        quality.risk_coverage = _curve(metrics.risks(confidences[each], correct))
    _add_intervals(result.estimators, resampled)
    if resampled:
        result.studies = studies.studies(rows, list(resampled))
        result.evidence = by_signals([row.purchases for row in rows], correct, seed)
    if (decider := names[0]) in confidences:
        result.at_threshold = _at_threshold(settings.policy, rows, correct)
        scored = sorted((row for row in rows if decider in row.scores), key=lambda row: row.confidences[decider])
        wrong, right = ([row for row in scored if row.label.correct == wanted] for wanted in (False, True))
        result.confident_wrong = [_example(row, decider, tokens_of) for row in wrong[::-1][:_EXAMPLES]]
        result.unsure_right = [_example(row, decider, tokens_of) for row in right[:_EXAMPLES]]
    return Summary(result, resampled)


def mean_over_sets(summaries: Sequence[Summary]) -> dict[str, Quality]:
    """Over the sets that have figures, each with the same weight; for the estimators that have one in all."""
    ranked = [summary for summary in summaries if summary.resampled]
    if len(ranked) < 2:
        return {}
    names = [name for name in ranked[0].resampled if all(name in summary.resampled for summary in ranked)]
    means = {}
    for name in names:
        each = [summary.result.estimators[name] for summary in ranked]
        means[name] = Quality(
            auroc=float(np.mean([quality.auroc or 0 for quality in each])),
            prr=float(np.mean([quality.prr or 0 for quality in each])),
            cost=_mean_cost([quality.cost for quality in each if quality.cost]),
            failed=sum(quality.failed for quality in each),
        )
    _add_intervals(means, {name: np.mean([summary.resampled[name] for summary in ranked], axis=0) for name in names})
    return means


def _add_intervals(qualities: Mapping[str, Quality], resampled: Mapping[str, Floats]) -> None:
    for name, values in resampled.items():
        quality = qualities[name]
        quality.auroc_interval = metrics.interval(values)
        if name != _BASELINE and _BASELINE in resampled:
            quality.difference_from_sar = (quality.auroc or 0) - (qualities[_BASELINE].auroc or 0)
            quality.difference_interval = metrics.interval(values - resampled[_BASELINE])


def _by_kind(rows: Sequence[Measured], first: str, seed: int) -> dict[str, OfKind]:
    found = {}
    for kind in KINDS:
        if not (own := [row for row in rows if row.verdict.kind == kind.name]):
            continue
        judged = [row for row in own if row.verdict.status != "skipped"]
        correct = np.array([row.label.correct for row in judged], dtype=bool)
        confidences = np.array([row.confidences.get(first, 0.0) for row in judged])
        can_rank = metrics.has_both(correct)
        found[kind.name] = OfKind(
            rows=len(own),
            right=sum(row.label.correct for row in own),
            skipped=len(own) - len(judged),
            mean_confidence=float(confidences.mean()) if judged else None,
            auroc=metrics.auroc(confidences, correct) if can_rank else None,
            auroc_interval=metrics.interval(metrics.resampled_aurocs({first: confidences}, correct, seed)[first])
            if can_rank
            else None,
        )
    return found


def by_signals(rows: Sequence[Mapping[Signals | str, Purchase]], correct: Flags, seed: int) -> list[OfSignals]:
    """Cheapest first. Sets that differ only in signals that no trace has are one."""
    columns: dict[str, list[Purchase]] = {}
    for key in rows[0] if all(rows) else ():
        column = [row[key] for row in rows]
        if counted := frozenset[str]().union(*(each.evidence for each in column)):
            columns.setdefault(key if isinstance(key, str) else key.name(counted), column)
    confidences = {name: np.array([each.confidence for each in column]) for name, column in columns.items()}
    resampled = metrics.resampled_aurocs(confidences, correct, seed) if columns else {}
    found = [
        OfSignals(
            name,
            float(np.mean([each.tokens for each in column])),
            metrics.auroc(confidences[name], correct) or 0.0,
            metrics.interval(resampled[name]),
        )
        for name, column in columns.items()
    ]
    return sorted(found, key=lambda each: each.tokens)


def _warnings(rows: Sequence[Measured]) -> dict[str, int]:
    counts = Counter(re.sub(r"^\d+ of \d+", "some", warning) for row in rows for warning in row.warnings)
    repeats = len(rows) - len({row.trace.id for row in rows})
    return dict(counts + Counter({"the id is that of an earlier row; repeats make the intervals too narrow": repeats}))


def _caution(correct: Flags) -> str | None:
    if not metrics.has_both(correct):
        return (
            f"All {len(correct)} answers count as {'right' if correct[0] else 'wrong'}, and AUROC needs both kinds."
            " Record more questions, or check that --correctness suits these answers."
        )
    fewest, kind = min((int(correct.sum()), "right"), (int((~correct).sum()), "wrong"))
    return f"With {fewest} {kind} only, the intervals are too narrow to trust." if fewest < _FEW else None


def _cost_and_failures(name: str, rows: Sequence[Measured]) -> Quality:
    failed = [row for row in rows if name in row.failures]
    quality = Quality(cost=_mean_cost([row.costs[name] for row in rows if name in row.costs]), failed=len(failed))
    if failed:
        outcome = "no row could be scored" if len(failed) == len(rows) else f"{len(failed)} unscored, at confidence 0"
        quality.message = f"{outcome}; the first is {failed[0].trace.id!r}: {failed[0].failures[name]}"
    return quality


def _mean_cost(costs: Sequence[Cost]) -> Cost | None:
    return Cost(*np.mean([astuple(cost) for cost in costs], axis=0).tolist()) if costs else None


def _curve(risks: Floats) -> dict[str, list[float]]:
    served = np.unique(np.ceil(np.arange(1, _CURVE_POINTS + 1) * len(risks) / _CURVE_POINTS).astype(int))
    return {"coverage": (served / len(risks)).tolist(), "risk": risks[served - 1].tolist()}


def _at_threshold(policy: Policy, rows: Sequence[Measured], correct: Flags) -> AtThreshold | None:
    if (threshold := policy.threshold) is None:
        return None
    passes = np.array([row.verdict.status in ("confident", "skipped") for row in rows])
    return AtThreshold(threshold, float(passes.mean()), float((~correct[passes]).mean()) if passes.any() else None)


def _listed(row: Measured) -> dict[str, Any]:
    listed = {
        "id": row.trace.id,
        "correct": row.label.correct,
        "status": row.verdict.status,
        "estimator": row.verdict.estimator,
        "kind": row.verdict.kind,
        "confidence": row.verdict.confidence,
        "scores": row.scores,
        "confidences": row.confidences,
        "failures": row.failures,
    }
    listed |= {"judge": row.label.judge} if row.label.judge else {}
    return listed | ({"explanation": row.explanation.model_dump()} if row.explanation else {})


def _example(row: Measured, decider: str, tokens_of: Callable[[Trace], list[ExplainedToken]]) -> Example:
    trace = row.trace
    return Example(
        id="" if trace.id is None else trace.id,
        question=trace.question,
        words=word_doubts(tokens_of(trace)) or [(trace.answer.text, 0.0)],
        answers=trace.answers or [],
        samples=Counter(sample.text.strip() for sample in trace.samples).most_common(),
        confidence=row.confidences[decider],
    )
