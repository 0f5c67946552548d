"""From answers, any labels that they have, and a goal, to a profile."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

from sar_guard.core import extras
from sar_guard.core.errors import logger
from sar_guard.core.evidence import GROUNDING, HIDDEN_STATE
from sar_guard.core.records import Conditions, Trace
from sar_guard.engine.engine import Engine
from sar_guard.guard import SARGuard, engine_of
from sar_guard.models.similarity.registry import SimilaritySource
from sar_guard.offline.calibration import p_correct_curve, replay
from sar_guard.offline.calibration.goals import Goal
from sar_guard.offline.calibration.label_choice import Sample, sample_of
from sar_guard.offline.calibration.label_plan import fewest_labels
from sar_guard.offline.calibration.labelled_rows import Labelled, Source, as_traces, read_answers
from sar_guard.offline.calibration.measurements import measurements
from sar_guard.offline.calibration.outcomes import Outcomes
from sar_guard.offline.data_file import DataError
from sar_guard.policy.profile import Profile
from sar_guard.policy.refusals import Refusals
from sar_guard.scoring import blend
from sar_guard.scoring.estimators import find_estimator
from sar_guard.scoring.weights import Weights
from sar_guard.signals.signal import Input
from sar_guard.telemetry.drift import spread_of

AUTO = "auto"

# Each one that competes takes a part of the allowed risk, so the list is short.
_COMPETITORS = (blend.AUTO, "sar_plus", "sar", "pe", "cocoa")


class Calibration(NamedTuple):
    profile: Profile
    candidates: list[Outcomes]
    fit: p_correct_curve.Fit | None


class Candidates(NamedTuple):
    each: list[Outcomes]
    conditions: Conditions
    weights: Weights | None
    learned: dict[str, int | float | None]


def calibrate(
    data: Source | Iterable[Source],
    *,
    max_error: float | None = None,
    max_served_error: float | None = None,
    coverage: float | None = None,
    reroute_budget: float | None = None,
    costs: Mapping[str, float] | None = None,
    confidence_level: float = 0.9,
    attempt: int = 1,
    estimator: str | Sequence[str] | None = None,
    adaptive: bool | None = None,
    learn: bool = False,
    samples: int | None = None,
    similarity: SimilaritySource | None = None,
    entailment: SimilaritySource | None = None,
    device: str = "auto",
    precision: str = "auto",
    when: Callable[[Trace], bool | None] | None = None,
    answer: Callable[[str], str | None] | None = None,
    refusals: Refusals | None = None,
) -> Profile:
    """Find the threshold that meets one goal, and return it as a profile for `SARGuard(profile=...)`.

    ```python
    calibrate("labelled.jsonl", max_error=0.1).save("profile.json")
    ```

    Give exactly one of `max_error`, `max_served_error`, `coverage`, `reroute_budget` and `costs`. The promise holds as
    long as your traffic resembles the rows. Set the goal first: if you try many and keep the best, the promise is
    weaker than it says.

    Args:
        data: Traces or logged verdicts, as files or rows. They must be a random sample of the traffic. A person's
            labels stand under `correct`, and a judge's under `judge`.
        max_error: Promise that at most this share of the answers that pass is wrong. It needs labels.
        max_served_error: Promise that at most this share of all that is served is wrong, the reroute target's answers
            included. It needs a shadow log that asked the target, and labels for both answers.
        coverage: Promise that at least this share of the answers passes. It needs no labels.
        reroute_budget: Promise that at most this share of the answers is rerouted. It needs no labels.
        costs: What each outcome costs, in any one unit, such as `{"wrong": 10, "abstain": 4, "reroute": 1}`. Each
            answer then gets the action with the least expected cost, and nothing is promised. `reroute` is optional. So
            is `reroute_fixes`, the share of wrong answers that the other model gets right, which by default is measured
            on the rows.
        confidence_level: The chance that the promise holds.
        attempt: Which try this is. Pass 2 when you have added labels to those of a first try, 3 the next time, and so
            on. The tries share the risk, so that the promise holds for whichever you stop at. Unlike the command, this
            function does not count them for you.
        estimator: The estimator to calibrate. The default is a log's own, or else `sar_auto`. Pass a list, or `"auto"`,
            to have the best one chosen.
        adaptive: Calibrate for a guard that stops gathering evidence early. By default this is on for `sar_auto`. For
            another estimator it needs traces.
        learn: Fit `sar_auto`'s weights to half of the rows, and certify on the other half. It needs traces, or a shadow
            log with texts.
        samples: How many of a trace's samples count. The default is 5.
        similarity: The similarity model that scores traces, as for `SARGuard`.
        entailment: The entailment model that scores traces, as for `SARGuard`.
        device: Where those models run.
        precision: Their precision. Give the same one as the guard has.
        when: The guard's own `when`, if it has one.
        answer: The guard's own `answer`, if it has one.
        refusals: The guard's own `refusals`, if you changed that.

    Raises:
        CannotCertifyError: The labels do not support the goal. It says what they do support.
        ValueError: A setting or a row is wrong.
    """
    goal = Goal(max_error, coverage, reroute_budget, dict(costs or {}), confidence_level, max_served_error, attempt)
    is_one = isinstance(data, str | os.PathLike | Mapping | Trace)
    sample = sample_for(goal, read_answers([data] if is_one else data), learn=learn)  # type: ignore[arg-type, list-item]
    settings = {"samples": samples, "similarity": similarity, "entailment": entailment}
    others: dict[str, Any] = {"device": device, "precision": precision, "when": when, "answer": answer}
    found = candidates_in(sample, estimator, adaptive, settings, learn=learn, refusals=refusals, **others)
    return calibration(sample, found, goal, settings).profile


def sample_for(goal: Goal, rows: Sequence[Labelled], *, learn: bool = False) -> Sample:
    needs_labels = goal.needs_labels or learn
    sample = sample_of(rows, keeps_unlabelled=not needs_labels, covers_reroutes=goal.covers_reroutes)
    if needs_labels and not sample.labels:
        fewest = fewest_labels(goal.bound, goal.risk()) if goal.bound else None
        advice = f"This goal takes at least {fewest:,}, and --plan says how many are likely to do. " if fewest else ""
        raise DataError(
            "no answer has a label: run `sar-guard label`, fill in `correct` with yes or no, or give traces with"
            f" `answers`. {advice}A coverage or a reroute budget needs none"
        )
    return sample


def candidates_in(
    sample: Sample,
    estimator: str | Sequence[str] | None,
    adaptive: bool | None,
    settings: Mapping[str, Any],
    *,
    learn: bool = False,
    track: replay.Track = iter,
    prepare: Callable[[Engine], Engine] = lambda engine: engine,
    **others: Any,
) -> Candidates:
    """What each estimator that competes makes of the answers."""
    names = list(dict.fromkeys([estimator] if isinstance(estimator, str) else estimator or ()))
    stops: replay.Adaptive = "auto" if adaptive is None else adaptive
    if learn and names not in ([], [blend.AUTO]):
        raise ValueError(f"only {blend.AUTO} can learn, so name no estimator")
    rows, learned, weights = as_traces(sample.rows) if learn else sample.rows, dict[str, int | float | None](), None
    if len({isinstance(row.answer, Trace) for row in rows}) > 1:
        raise DataError("traces and logged verdicts cannot be calibrated together")
    if isinstance(rows[0].answer, Trace):
        competing = _competitors(rows) if names == [AUTO] else names or [blend.AUTO]
        for name in competing:  # Refuses what the guard would, before any work is done.
            SARGuard(estimator=name, adaptive=adaptive, threshold=0.5)
        engine = prepare(engine_of(SARGuard(estimator=competing, **settings, **others)))
        engine = replay.as_under_a_profile(rows, engine, stops)
        if learn:
            rows, weights, learned = _learned(rows, engine, track)
        if weights:
            probed = {HIDDEN_STATE} if weights.probe else set()
            engine = engine.with_settings(weights=weights, evidence=frozenset(engine.settings.evidence or ()) | probed)
        candidates, conditions = replay.from_traces(rows, engine, track)
    else:
        candidates, conditions = replay.from_log(rows, names, stops, choose=names == [AUTO])
    if not (candidates := [each for each in candidates if ((each.confidences >= 0) & ~each.is_skipped).any()]):
        raise DataError("no answer could be scored")
    if len(candidates) > 1 and not sample.labels:
        raise DataError("it takes labels to choose among estimators; name one")
    return Candidates(candidates, conditions, weights, learned)


def calibration(sample: Sample, candidates: Candidates, goal: Goal, settings: Mapping[str, Any]) -> Calibration:
    if goal.needs_labels and not candidates.each[0].is_labelled.any():
        raise DataError("no answer that the promise covers has a label")
    if cut_off := max(each.cut_off for each in candidates.each):
        logger.warning("sar-guard: %d answers were cut off, and pass no threshold; raise your max_tokens", cut_off)
    choice = goal.choose(candidates.each, sample.judge if sample.is_by_the_judge else None)
    outcomes, threshold, promise, abstain_below = choice
    conditions, is_a_log = (
        candidates.conditions,
        not candidates.learned and not isinstance(sample.rows[0].answer, Trace),
    )
    used = _conditions_that_matter(_completed(conditions, settings) if is_a_log else conditions, outcomes.estimator)
    _warn_of_gaps(conditions, used, settings)
    if goal.covers_reroutes:
        used = used.model_copy(update={"reroute_model": sample.target})
    as_run = outcomes.as_run([threshold] if abstain_below is None else [threshold, abstain_below])
    scored = (as_run >= 0) & ~outcomes.is_skipped
    known = scored & outcomes.is_labelled
    fit = p_correct_curve.fit(as_run[known], outcomes.correct[known] == 1) if known.any() else None
    measured = measurements(choice, as_run, fit) | candidates.learned
    measured |= {"attempt": goal.attempt} if goal.bound and goal.attempt > 1 else {}
    changes_the_score = candidates.learned or used.evidence or used.adaptive == "auto" or used.stops_for
    resembled = "the labelled set" if sample.labels else "the logged answers"
    profile = Profile(
        version=2 if changes_the_score or goal.covers_reroutes or not fit else 1,
        threshold=float(threshold),
        estimator=outcomes.estimator,
        abstain_below=abstain_below,
        promise=promise + ("." if goal.costs else f", as long as traffic resembles {resembled}."),
        goal=goal.stated,
        conditions=used,
        measured={name: value and round(value, 4) for name, value in measured.items()},
        judge=sample.judge,
        p_correct=fit.curve if fit else None,
        spread=spread_of(
            as_run[scored], list(compress(outcomes.kinds, scored)), list(compress(outcomes.lengths, scored))
        ),
        holds_for_structures=True,
        weights=candidates.weights,
    )
    return Calibration(profile, candidates.each, fit)


def _competitors(rows: Sequence[Labelled]) -> list[str]:
    have_documents = all(isinstance(row.answer, Trace) and row.answer.extra("documents") for row in rows)
    return [*_COMPETITORS, *[GROUNDING] * have_documents]


def _learned(
    rows: list[Labelled], engine: Engine, track: replay.Track
) -> tuple[list[Labelled], Weights | None, dict[str, int | float | None]]:
    """The rows that are left to certify on; the weights, if they are better; and how that was measured."""
    extras.require("evaluation")
    from sar_guard.offline.calibration import learning

    halves = learning.folds_of([row.answer.question for row in rows if isinstance(row.answer, Trace)], 2)
    left, fitting = ([row for row, own in zip(rows, halves, strict=True) if own == half] for half in (0, 1))
    fitting = [row for row in fitting if row.labels.correct is not None]
    found = learning.learn(replay.examples_in(fitting, engine, track))
    if found.auroc is None:
        raise DataError(
            f"too few labels to learn from: half of the rows must have {learning.FEWEST_OF_A_CLASS} right and"
            f" {learning.FEWEST_OF_A_CLASS} wrong answers that can be scored; label more, or do not learn"
        )
    measured = {"fitted_on": len(fitting), "auroc_learned": found.auroc, "auroc_built_in": found.built_in_auroc}
    return left, found.weights, measured


def _completed(logged: Conditions, settings: Mapping[str, Any]) -> Conditions:
    """A plain verdict does not say how it was scored. Then the user's word counts, or else the defaults."""
    stated = dict(engine_of(SARGuard(**settings)).conditions(None))
    for name, value in settings.items():
        if value is not None and getattr(logged, name) not in (None, stated[name]):
            raise DataError(f"the log was scored with the {name} {getattr(logged, name)!r}, not {stated[name]!r}")
    return logged.model_copy(update={name: stated[name] for name in settings if getattr(logged, name) is None})


def _warn_of_gaps(stated: Conditions, used: Conditions, settings: Mapping[str, Any]) -> None:
    for name, given in settings.items():
        if given is None and getattr(stated, name) is None and (taken := getattr(used, name)):
            logger.warning("sar-guard: the rows do not name their %s, so it is taken to be %s", name, taken)
    if used.model is None:
        logger.warning("sar-guard: the rows do not name their model, so the profile cannot refuse another")


def _conditions_that_matter(conditions: Conditions, estimator: str) -> Conditions:
    inputs = find_estimator(estimator).inputs
    matter = {"similarity": Input.SIMILARITY_MODEL in inputs, "entailment": Input.ENTAILMENT_MODEL in inputs}
    matter |= dict.fromkeys(("stance", "logprobs", "evidence", "second_opinion", "stops_for"), estimator == blend.AUTO)
    matter["blend"] = Input.CHECKER in inputs
    matter["checker"] = Input.DOCUMENTS in inputs or (
        estimator == blend.AUTO and GROUNDING in (conditions.evidence or ())
    )
    matter |= dict.fromkeys(("samples", "temperature", "max_sample_tokens"), Input.SAMPLES in inputs)
    changes: dict[str, Any] = {name: None for name, does in matter.items() if not does}
    changes["needs_documents"] = conditions.needs_documents and estimator == blend.AUTO
    if estimator != blend.AUTO and (conditions.adaptive == "auto" or conditions.stops_for):
        changes["adaptive"] = False
    return conditions.model_copy(update=changes)
