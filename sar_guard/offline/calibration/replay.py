"""From labelled rows to what each estimator makes of them, and the conditions that all the rows share."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sar_guard.core.errors import logger
from sar_guard.core.evidence import NEED_SAMPLES
from sar_guard.core.records import SCORING_RULES, Conditions, Trace, Verdict
from sar_guard.core.waiting import run
from sar_guard.engine.engine import Pipeline
from sar_guard.offline.calibration.labelled_rows import Labelled, Logged
from sar_guard.offline.calibration.outcomes import UNSCORED, Outcomes
from sar_guard.offline.data_file import DataError
from sar_guard.policy.profile import made_under
from sar_guard.scoring import early_stopping
from sar_guard.scoring.estimators import Estimator, find_estimator
from sar_guard.telemetry.origin import Origin

Track = Callable[[Sequence[Labelled]], Iterable[Labelled]]

_NO_GUESS = (np.nan, np.nan, np.nan)


class Replayed(NamedTuple):
    candidates: list[Outcomes]
    conditions: Conditions


def from_traces(rows: Sequence[Labelled], pipeline: Pipeline, adaptive: bool, track: Track) -> Replayed:
    """Each trace takes the guard's own path. `pipeline` has every estimator that competes."""
    settings = pipeline.settings
    traces = {row.place: row.answer for row in rows if isinstance(row.answer, Trace)}
    shared = _shared((place, made_under(trace)) for place, trace in traces.items())
    most = max(len(trace.samples) for trace in traces.values())
    if most < settings.samples and settings.required & NEED_SAMPLES:
        raise DataError(f"the traces have {most} samples, not {settings.samples}; say so with the samples setting")
    pipeline.warm_up()
    found: dict[Estimator, list[list[Any]]] = {estimator: [] for estimator in settings.estimators}
    failures: dict[str, str] = {}
    for row in track(rows):
        for estimator, results in found.items():
            verdict = _judge(pipeline, traces[row.place], estimator, settings.samples)
            if verdict.confidence is None:
                failures.setdefault(row.place, verdict.reason or "")
            guesses = _guesses(pipeline, traces[row.place], estimator) if adaptive else []
            results.append([UNSCORED if verdict.confidence is None else verdict.confidence, *guesses])
    if failures:
        first = next(iter(failures.items()))
        logger.warning(
            "sar-guard: %d answers could not be scored, and pass no threshold; %s: %s", len(failures), *first
        )
    candidates = []
    for estimator, results in found.items():
        confidences, *stages = (np.array(column, dtype=float) for column in zip(*results, strict=True))
        candidates.append(Outcomes(estimator.name, _labels(rows), confidences, stages))
    return Replayed(candidates, pipeline.conditions(None).model_copy(update=shared | {"adaptive": adaptive}))


def _judge(pipeline: Pipeline, trace: Trace, estimator: Estimator, samples: int) -> Verdict:
    settings = replace(pipeline.settings, estimators=(estimator,), samples=samples)
    return run(replace(pipeline, settings=settings, origin=Origin()).judge_trace(trace)).verdict


def _guesses(pipeline: Pipeline, trace: Trace, estimator: Estimator) -> list[Sequence[float]]:
    """The two forecasts that early stopping would look at."""
    logprobs, two = trace.answer.logprobs or [], early_stopping.FIRST_SAMPLES
    if not estimator.needs & NEED_SAMPLES or early_stopping.obstacle(logprobs) or not trace.answer.text.strip():
        return [_NO_GUESS, _NO_GUESS]
    confidence = _judge(pipeline, trace, estimator, two).confidence if pipeline.settings.samples > two else None
    second = _NO_GUESS if confidence is None else early_stopping.from_two_samples(estimator.name, logprobs, confidence)
    return [early_stopping.from_answer(estimator.name, logprobs), second]


def from_log(rows: Sequence[Labelled], estimators: Sequence[str] | None, *, choose: bool) -> Replayed:
    """With no estimator named, the one that decided; or to `choose`, all that were logged."""
    logged = {row.place: row.answer for row in rows if isinstance(row.answer, Logged)}
    for place, each in logged.items():
        if each.stopped_early:
            raise DataError(
                f"{place}: it stopped early, and would not have at another threshold;"
                " log without adaptive, or calibrate from traces"
            )
    conditions = Conditions(**_shared((place, dict(each.conditions)) for place, each in logged.items()))
    if conditions.scoring_rules != SCORING_RULES:
        raise DataError(f"the log's scoring rules are version {conditions.scoring_rules}, not {SCORING_RULES}")
    scored = [each for each in logged.values() if each.confidence is not None]
    if conditions.samples is None and (counts := Counter(each.samples for each in scored if each.samples)):
        conditions = conditions.model_copy(update={"samples": counts.most_common(1)[0][0]})
    if choose:
        estimators = (
            [name for name in scored[0].scores if all(name in each.scores for each in scored)] if scored else []
        )
    if not estimators:
        deciding = _shared((place, {"estimator": each.estimator}) for place, each in logged.items())["estimator"]
        if deciding is None:
            raise DataError("the rows do not say whose confidence they hold; name the estimator")
        estimators = [deciding]
    if len(estimators) > 1 and any(each.estimator is None for each in scored):
        raise DataError("the rows hold one confidence each, so only one estimator can be named")
    candidates = [
        Outcomes(name, _labels(rows), np.array([_logged_confidence(*item, name) for item in logged.items()]))
        for name in estimators
    ]
    return Replayed(candidates, conditions.model_copy(update={"adaptive": False}))


def _logged_confidence(place: str, logged: Logged, name: str) -> float:
    estimator = find_estimator(name)
    if logged.confidence is None:
        return UNSCORED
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


def _labels(rows: Sequence[Labelled]) -> Any:
    return np.array([bool(row.correct) for row in rows])
