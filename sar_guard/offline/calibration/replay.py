"""From labelled rows to what each estimator makes of them, and the conditions that all the rows share."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from sar_guard.core.errors import logger
from sar_guard.core.evidence import SECOND_OPINION, Floats
from sar_guard.core.records import SCORING_RULES, Conditions, Trace, Verdict
from sar_guard.core.waiting import run
from sar_guard.engine.engine import Engine
from sar_guard.engine.judgement import Judgement
from sar_guard.offline.calibration import shared_evidence
from sar_guard.offline.calibration.fitting import Example
from sar_guard.offline.calibration.labelled_rows import Labelled, Logged
from sar_guard.offline.calibration.outcomes import SKIPPED, UNSCORED, Marks, Outcomes, Target
from sar_guard.offline.data_file import DataError
from sar_guard.policy.decision import CUT_OFF, REFUSED
from sar_guard.policy.profile import made_under
from sar_guard.policy.spread import length_of
from sar_guard.scoring.blend import AUTO, BLEND_VERSION
from sar_guard.scoring.early_stopping import NO_GUESS, Guess, stops_if_not_adaptive
from sar_guard.scoring.estimators import find_estimator
from sar_guard.scoring.kinds import STRUCTURE, TOOL_CALL
from sar_guard.signals.signal import Input

Adaptive = bool | Literal["auto"]
Track = Callable[[Sequence[Labelled]], Iterable[Labelled]]


class Replayed(NamedTuple):
    candidates: list[Outcomes]
    conditions: Conditions


def as_under_a_profile(rows: Sequence[Labelled], engine: Engine, adaptive: Adaptive) -> Engine:
    traces = (row.answer for row in rows if isinstance(row.answer, Trace))
    blends = tuple(each for each in engine.settings.estimators if each.name == AUTO)
    evidence = shared_evidence.of_traces(traces, replace(engine.settings, estimators=blends)) if blends else frozenset()
    return engine.with_settings(evidence=evidence, needs_its_evidence=True, keeps_stages=True, adaptive=adaptive)


def examples_in(rows: Sequence[Labelled], engine: Engine, track: Track) -> list[Example]:
    """What there is to learn from: the replies that the blend decides on."""
    engine.warm_up()
    found = []
    for row in track(rows):
        trace = row.answer
        assert isinstance(trace, Trace)
        judgement = run(engine.judge_trace(trace))
        verdict, steps = judgement.verdict, judgement.steps
        if verdict.score is not None and verdict.reason != CUT_OFF:
            state = trace.answer.hidden_state if verdict.kind not in (TOOL_CALL.name, STRUCTURE.name) else None
            found.append(Example(bool(row.labels.correct), steps, state, trace.question))
    return found


def from_traces(rows: Sequence[Labelled], engine: Engine, track: Track) -> Replayed:
    """Each trace is judged as under the profile that is to come. `engine` has every estimator that competes.

    It has no threshold yet, so no forecast settles a decision, and early stopping goes through all its stages.
    """
    settings = engine.settings
    traces = {row.place: row.answer for row in rows if isinstance(row.answer, Trace)}
    shared = _shared((place, made_under(trace)) for place, trace in traces.items())
    most = max(len(trace.samples) for trace in traces.values())
    if most < settings.samples and Input.SAMPLES in engine.text_plan.wanted:
        raise DataError(f"the traces have {most} samples, not {settings.samples}; say so with the samples setting")
    engine.warm_up()
    engines = [engine.with_settings(estimators=(each,)) for each in settings.estimators]
    kept: list[Labelled] = []
    found: list[list[Judgement]] = []
    for row in track(rows):
        judged = [
            run(each.judge_trace(traces[row.place]))._replace(trace=None, gathered=None, steps=()) for each in engines
        ]
        if not any(_has_its_own_threshold(each.verdict.kind, each.verdict.status) for each in judged):
            kept.append(row)
            found.append(judged)
    _check_some_are_left(kept, rows)
    _warn_of_failures(kept, found)
    by_estimator = zip(settings.estimators, zip(*found, strict=True), strict=True)
    candidates = [_outcomes(estimator.name, kept, judged) for estimator, judged in by_estimator]
    evidence = [[name for each in judged for name in each.verdict.evidence] for judged in found]
    shared |= {"adaptive": settings.adaptive, "evidence": sorted(settings.evidence or ()) or None}
    if SECOND_OPINION in (settings.evidence or ()):
        shared["second_opinion"] = shared_evidence.second_model_of(traces.values())
    prose = [each.verdict for judged in found for each in judged if each.verdict.sentences]
    shared["needs_documents"] = shared_evidence.all_had_documents(
        [each.evidence for each in prose if each.kind != TOOL_CALL.name]
    )
    conditions = engine.conditions(None).model_copy(update=shared)
    return _with_one_kind_of_evidence(candidates, conditions, evidence)


def _with_one_kind_of_evidence(
    candidates: list[Outcomes], conditions: Conditions, evidence: Sequence[Sequence[str]]
) -> Replayed:
    """If most answers had log-probabilities, the guard will fail one that has none, and so it is counted."""
    has, lacks = (
        np.array([bool(each) and ("logprobs" in each) == does for each in evidence]) for does in (True, False)
    )
    if has.sum() <= lacks.sum():
        is_without = lacks.any() and not has.any()
        return Replayed(candidates, conditions.model_copy(update={"logprobs": False if is_without else None}))
    if lacks.any():
        logger.warning("sar-guard: %d answers have no log-probabilities, and pass no threshold", lacks.sum())
    return Replayed(
        [each.failing(lacks) if each.estimator == AUTO else each for each in candidates],
        conditions.model_copy(update={"logprobs": True}),
    )


def _outcomes(estimator: str, rows: Sequence[Labelled], judged: Sequence[Judgement]) -> Outcomes:
    verdicts = [each.verdict for each in judged]
    confidences = [_as_it_counts(each.status, each.reason, each.confidence) for each in verdicts]
    stages = _by_stage([() if each.verdict.reason == CUT_OFF else each.stages for each in judged])
    return _labelled(estimator, rows, verdicts, confidences, stages)


def _labelled(
    estimator: str,
    rows: Sequence[Labelled],
    verdicts: Sequence[Verdict | Logged],
    confidences: Sequence[float],
    stages: Sequence[Floats],
) -> Outcomes:
    def marks(labels: Iterable[bool | None]) -> Marks:
        return np.array(list(labels), dtype=float)

    judges = [row.labels.judge for row in rows if row.labels.judge]
    is_skipped, has_failed = (np.array([each.status == name for each in verdicts]) for name in ("skipped", "failed"))
    target = Target(
        marks(row.labels.reroute_correct for row in rows),
        marks(each.reroute_correct for each in judges) if judges else None,
        has_failed,
    )
    return Outcomes(
        estimator,
        marks(row.labels.correct for row in rows),
        np.array(confidences),
        stages,
        is_skipped,
        judged=marks(each.correct for each in judges) if judges else None,
        target=target if any(row.target for row in rows) else None,
        kinds=[each.kind for each in verdicts],
        lengths=_lengths(verdicts),
        cut_off=sum(each.reason == CUT_OFF for each in verdicts),
    )


def _lengths(verdicts: Sequence[Verdict | Logged]) -> list[float | None]:
    """A reply that a guard edited is logged with its new length. Leaving out only those would skew the rest."""
    if any(isinstance(each, Logged) and each.is_withheld for each in verdicts):
        return [None] * len(verdicts)
    return [each.length if isinstance(each, Logged) else length_of(each.sentences) for each in verdicts]


def _by_stage(rows: Sequence[Sequence[Guess]]) -> list[Floats]:
    return [
        np.array([row[stage] if stage < len(row) else NO_GUESS for row in rows]) for stage in range(max(map(len, rows)))
    ]


def _as_it_counts(status: str, reason: str | None, confidence: float | None) -> float:
    if status == "skipped":
        return SKIPPED
    return UNSCORED if confidence is None or reason in (CUT_OFF, REFUSED) else confidence


def _has_its_own_threshold(kind: str | None, status: str) -> bool:
    return kind == TOOL_CALL.name and status == "skipped"


def _warn_of_failures(rows: Sequence[Labelled], found: Sequence[Sequence[Judgement]]) -> None:
    reasons = ([each.verdict.reason for each in judged if each.verdict.status == "failed"] for judged in found)
    if failures := [(row.place, why[0]) for row, why in zip(rows, reasons, strict=True) if why]:
        logger.warning(
            "sar-guard: %d answers could not be scored, and pass no threshold; %s: %s", len(failures), *failures[0]
        )


def _check_some_are_left(kept: Sequence[Labelled], rows: Sequence[Labelled]) -> None:
    if not kept:
        raise DataError("every answer calls a tool; to calibrate those, name no estimator")
    if left_out := len(rows) - len(kept):
        logger.warning(
            "sar-guard: %d answers call a tool, which the promise does not cover, and are left out", left_out
        )


def from_log(
    rows: Sequence[Labelled], estimators: Sequence[str] | None, adaptive: Adaptive, *, choose: bool
) -> Replayed:
    """With no estimator named, the one that decided; or to `choose`, all that were logged."""
    rows = _without_tool_calls(rows)
    logged = {row.place: row.answer for row in rows if isinstance(row.answer, Logged)}
    for place, each in logged.items():
        if each.stopped_early and (each.estimator != AUTO or not each.conditions.stops_for or adaptive is False):
            raise DataError(
                f"{place}: it stopped early, and would not have at another threshold;"
                " log in shadow mode or with adaptive=False, or calibrate from traces"
            )
    conditions = Conditions(**_shared((place, dict(each.conditions)) for place, each in logged.items()))
    # For these, None is a value like any other.
    _shared(
        (
            place,
            {name: getattr(each.conditions, name) or "none" for name in ("second_opinion", "stops_for", "evidence")},
        )
        for place, each in logged.items()
        if each.conditions.blend
    )
    if conditions.scoring_rules != SCORING_RULES:
        raise DataError(f"the log's scoring rules are version {conditions.scoring_rules}, not {SCORING_RULES}")
    if conditions.blend not in (None, BLEND_VERSION):
        raise DataError(f"the log was scored by version {conditions.blend} of {AUTO}, not {BLEND_VERSION}")
    if conditions.is_learned:
        raise DataError("the log was scored with learned weights, which it does not hold; calibrate from traces")
    if adaptive is True and not (conditions.blend and conditions.adaptive):
        raise DataError("early stopping can be calibrated from traces only: this log does not hold each stage")
    scored = [each for each in logged.values() if each.confidence is not None]
    if conditions.samples is None and (counts := Counter(each.samples for each in scored if each.samples)):
        conditions = conditions.model_copy(update={"samples": counts.most_common(1)[0][0]})
    if choose:
        estimators = (
            [name for name in scored[0].scores if all(name in each.scores for each in scored)] if scored else []
        )
    if not estimators:
        estimators = [_deciding_estimator(logged)]
    if len(estimators) > 1 and any(each.estimator is None for each in scored):
        raise DataError("the rows hold one confidence each, so only one estimator can be named")
    conditions, stages = _as_logged(list(logged.values()), conditions, adaptive)
    candidates = [
        _labelled(
            name,
            rows,
            list(logged.values()),
            [_logged_confidence(*item, name) for item in logged.items()],
            stages if name == AUTO else (),
        )
        for name in estimators
    ]
    return _with_one_kind_of_evidence(candidates, conditions, [each.evidence for each in logged.values()])


def _as_logged(logged: Sequence[Logged], conditions: Conditions, adaptive: Adaptive) -> tuple[Conditions, list[Floats]]:
    """A log of shadow mode has every stage, so the profile stops early around its own threshold.

    Any other has only the confidence at which it stopped. That is the score to certify, so the profile stops alike.
    """
    evidence = shared_evidence.of_log([each.evidence for each in logged if each.is_prose], conditions)
    stages = [() if each.reason == CUT_OFF else each.stages for each in logged]
    changes: dict[str, Any] = {"evidence": sorted(evidence) or None}
    changes["needs_documents"] = shared_evidence.all_had_documents([each.evidence for each in logged if each.is_prose])
    if adaptive is False:
        stages, changes["adaptive"] = [stops_if_not_adaptive(each, evidence) for each in stages], False
    if not any(stages) and not conditions.stops_for:
        changes |= {"adaptive": False, "stops_for": [] if SECOND_OPINION in evidence else None}
    return conditions.model_copy(update=changes), _by_stage(stages)


def _without_tool_calls(rows: Sequence[Labelled]) -> Sequence[Labelled]:
    """Beside another estimator, they were judged on another scale."""
    logged = [row.answer for row in rows if isinstance(row.answer, Logged)]
    is_auto = all(each.estimator == AUTO for each in logged)
    kept = [
        row
        for row, each in zip(rows, logged, strict=True)
        if not each.is_a_tool_call or (is_auto and each.status != "skipped")
    ]
    _check_some_are_left(kept, rows)
    return kept


def _deciding_estimator(logged: Mapping[str, Logged]) -> str:
    """Where several decided, the one that scored all."""
    scored = {place: each for place, each in logged.items() if each.confidence is not None} or logged
    deciders = {each.estimator for each in scored.values() if each.estimator}
    of_all = [
        name for name in deciders if all(name == each.estimator or name in each.scores for each in scored.values())
    ]
    if len(of_all) == 1:
        return of_all[0]
    if (only := _shared((place, {"estimator": each.estimator}) for place, each in scored.items())["estimator"]) is None:
        raise DataError("the rows do not say whose confidence they hold; name the estimator")
    return str(only)


def _logged_confidence(place: str, logged: Logged, name: str) -> float:
    estimator = find_estimator(name)
    if logged.confidence is None or logged.reason in (CUT_OFF, REFUSED):
        if logged.status == "skipped" and logged.estimator != name:
            raise DataError(f"{place}: it was skipped, so it has no score of {name}; calibrate from traces")
        return _as_it_counts(logged.status, logged.reason, None)
    if logged.estimator in (name, None):
        return logged.confidence
    if name not in logged.scores:
        raise DataError(f"{place}: it has no score of {name}, only of {', '.join(logged.scores) or logged.estimator}")
    return estimator.confidence(logged.scores[name], logged.samples)


def _shared(rows: Iterable[tuple[str, Mapping[str, Any]]]) -> dict[str, Any]:
    shared: dict[str, Any] = {}
    for place, stated in rows:
        for name, value in stated.items():
            if shared.get(name) is None:
                shared[name] = value
            elif value is not None and value != shared[name]:
                raise DataError(
                    f"{place}: its {name} is {value!r:.80}, and that of the rows before it {shared[name]!r:.80};"
                    " a profile holds for one"
                )
    return shared
