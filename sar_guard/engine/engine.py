"""The one way from a model call or a stored trace to a verdict: sample, compare, estimate, decide."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from sar_guard.backends.endpoints import Endpoints
from sar_guard.core.backend import Sampler, SampleRequest
from sar_guard.core.errors import ModelLoadError, ScoringError
from sar_guard.core.evidence import FOR_EXPLANATION, NEED_NO_WORK, NEED_SAMPLES, NEED_SIMILARITY, Evidence, Need
from sar_guard.core.records import Conditions, Generation, Trace, Verdict
from sar_guard.core.waiting import Deadline, Steps, Wait
from sar_guard.engine.judgement import Judgement, Progress, id_of, reason_for
from sar_guard.engine.settings import CALL_KEYS, Settings
from sar_guard.models.similarity.registry import LazyModel
from sar_guard.policy import decision
from sar_guard.policy.actions import action_name
from sar_guard.policy.profile import Profile, made_under
from sar_guard.scoring import early_stopping
from sar_guard.scoring.explanation import explain
from sar_guard.scoring.usable_samples import check_answer, select
from sar_guard.signals.fields import is_structure
from sar_guard.signals.grounding import ground
from sar_guard.signals.registry import compare
from sar_guard.telemetry.origin import Origin
from sar_guard.telemetry.reporter import Reporter
from sar_guard.telemetry.shadow import SHADOW_REASONS, Shadow

# The rest of the timeout is kept for scoring the samples that did arrive.
_SAMPLING_SHARE = 0.8
_LONG_SAMPLE_TOKENS = 1024  # What a sample does not reach, it cannot support.

_Draw = Callable[[int], Steps[list[Generation]]]
"""From a number of samples to the first so many."""


@dataclass(frozen=True, repr=False)
class Pipeline:
    settings: Settings
    similarity: LazyModel
    entailment: LazyModel
    reporter: Reporter
    endpoints: Endpoints
    question: Callable[[Any, Any], object] | None
    profile: Profile | None
    shadow: Shadow | None
    documents: Callable[[Any, Any], object] | None = None
    acts_in_outages: bool = True
    """Else the model's own error is raised, for what stands around the guard to handle."""
    origin: Origin = field(default_factory=Origin)
    """Filled in only in the copy that `for_call` makes."""

    def for_call(self, configurable: Mapping[str, Any], origin: Origin) -> "Pipeline":
        if self.profile and (given := [key for key in CALL_KEYS if configurable.get(key) is not None]):
            raise ValueError(
                f"{given[0]} cannot be used under a profile, whose promise holds for its own settings only"
            )
        return replace(self, settings=self.settings.for_call(configurable), origin=origin)

    def for_structure(self) -> "Pipeline":
        """Fields decide, unless a profile or an estimator of the user's own is to."""
        named = self.settings.estimators[0]
        decides = not self.profile and (named.is_built_in or named.is_by_parts)
        return replace(self, settings=self.settings.by_parts("fields", decides=decides))

    def for_tool_calls(self, structures: Iterable[str]) -> "Pipeline":
        """A profile says nothing of them. A call that stands for the answer's structure has the answer's threshold."""
        policy = self.settings.policy
        if isinstance(policy.tool_calls, Mapping):
            policy = replace(policy, tool_calls={**policy.tool_calls, **dict.fromkeys(structures, policy.threshold)})
        settings = replace(self.settings.by_parts("tool_calls", decides=True), policy=policy)
        return replace(self, settings=settings, profile=None)

    def conditions(self, server: str | None) -> Conditions:
        settings = self.settings
        own = Conditions(
            server=server,
            samples=settings.samples,
            temperature=settings.temperature,
            max_sample_tokens=settings.max_sample_tokens,
            similarity=self.similarity.name,
            entailment=self.entailment.name,
            adaptive=settings.stops_early,
        )
        return own.model_copy(update=self.origin.made_under)

    def check_conditions(self, **found: object) -> None:
        if self.profile and (mismatch := self.profile.mismatch(**found)):
            raise ScoringError(mismatch)

    @property
    def models(self) -> list[LazyModel]:
        wanted = self.settings.wanted
        entails = "meanings" in wanted or self.settings.policy.grounding_threshold is not None
        needed = [(self.similarity, wanted & NEED_SIMILARITY), (self.entailment, entails)]
        return [model for model, is_needed in needed if is_needed]

    def warm_up(self) -> None:
        for load in self.models:
            try:
                load()([("Is it ready? Yes.", "Is it ready? It is.")])
            except ScoringError as error:
                raise ModelLoadError(str(error)) from None

    def sample_request(self) -> SampleRequest:
        settings = self.settings
        return SampleRequest(
            count=settings.samples if settings.wanted & NEED_SAMPLES else 0,
            temperature=settings.temperature,
            max_tokens=settings.max_sample_tokens,
            logprobs=settings.needs_sample_logprobs,
            deadline=Deadline(settings.timeout * _SAMPLING_SHARE, "sampling"),
            in_stages=settings.stops_early,
            default_tokens=_LONG_SAMPLE_TOKENS if "sentences" in settings.required else SampleRequest.default_tokens,
        )

    def judge_call(self, sampler: Sampler, asked: Callable[[], Mapping[str, Any]]) -> Steps[Judgement]:
        """`asked` gives the trace's question, and its other keys."""
        progress, drawn = Progress(), sampler.drawn
        answer_logprobs = self.settings.needs_answer_logprobs
        try:
            self.check_conditions(**self.origin.made_under)
            answer = sampler.answer(logprobs=answer_logprobs)
            progress.texts.append(answer.text)
            check_answer(answer, logprobs=answer_logprobs)
            trace = Trace(**asked(), answer=answer, samples=[])
            self.origin.question, self.origin.answer = trace.question, answer.text
            yield from self._load_models()
            deadline = Deadline(self.settings.timeout, "sampling and scoring").start()
            sampler.request.deadline.start()

            def draw(count: int) -> Steps[list[Generation]]:
                try:
                    with progress.timing("sampling"):
                        yield from sampler.draw(count)
                finally:
                    progress.fields |= {"usage": drawn.usage, "server": drawn.server}
                    progress.warnings += drawn.warnings
                self.check_conditions(server=drawn.server)
                return list(drawn.samples)

            obstacle = None
            if self.settings.stops_early:
                if (yield from sampler.scales_the_answer()):
                    obstacle = "the server scales the answer's log-probabilities by its temperature"
                progress.fields |= {"usage": drawn.usage, "server": drawn.server}
                self.check_conditions(server=drawn.server)
            return (yield from self._judge(trace, draw, sampler.request.count, progress, deadline, obstacle))
        except Exception as error:
            return self._decide(progress, reason=reason_for(error, progress.texts))

    def judge_trace(self, trace: Trace | Mapping[str, Any], deadline: Deadline | None = None) -> Steps[Judgement]:
        progress = Progress()
        try:
            progress.fields |= id_of(trace)
            checked = Trace.model_validate(trace)
            progress.texts.append(checked.answer.text)
            self.origin.question, self.origin.answer = checked.question, checked.answer.text
            self.origin.made_under = made_under(checked)
            self.check_conditions(**self.origin.made_under)
            check_answer(checked.answer, logprobs=self.settings.needs_answer_logprobs)
            judging = self
            if self.settings.policy.tool_calls and getattr(checked.answer, "tool_calls", None):
                judging = self.for_tool_calls(())
            elif isinstance((checked.model_extra or {}).get("schema"), Mapping) and is_structure(checked.answer):
                judging = self.for_structure()
            return (yield from judging._judge(checked, _stored(checked), self.settings.samples, progress, deadline))
        except Exception as error:
            return self._decide(progress, reason=reason_for(error, progress.texts))

    def failed(self, reason: str, previous: Verdict | None = None) -> Judgement:
        return self._decide(Progress({"previous": previous}), reason=reason)

    def skipped(self, reason: str, previous: Verdict | None = None) -> Judgement:
        estimator, threshold = self.settings.estimators[0].name, self.settings.policy.threshold
        return Judgement(
            Verdict(
                status="skipped",
                action="pass",
                reason=reason,
                estimator=estimator,
                threshold=threshold,
                previous=previous,
            ),
            None,
        )

    def report(self, verdict: Verdict) -> Steps[Verdict]:
        """Returns what the application is shown. In shadow mode that is an inner guard's verdict, or no judgement."""
        if self.shadow and verdict.reason in SHADOW_REASONS:
            return verdict.previous or verdict
        if not self.shadow or self.shadow.chooses():  # Failures must be as rare in the log as in the traffic.
            send = partial(self.reporter.send, verdict, self.origin, partial(self.conditions, verdict.server))
            if self.reporter.sinks.may_block:
                yield from Wait(send)
            else:
                send()
        return self.skipped(f"shadow mode: {verdict.reason}").verdict if self.shadow else verdict

    def _load_models(self) -> Steps[None]:
        for model in self.models:
            if not model.loaded:
                yield from Wait(model)

    def _judge(
        self,
        trace: Trace,
        draw: _Draw,
        count: int,
        progress: Progress,
        deadline: Deadline | None,
        obstacle: str | None = None,
    ) -> Steps[Judgement]:
        progress.trace = trace
        if (yield from self._is_refusal_else_ground(trace, progress, deadline)):
            return self._decide(progress, confidence=0.0)
        if self.settings.stops_early and (obstacle := obstacle or early_stopping.obstacle(trace.answer.logprobs)):
            progress.warnings.append(f"could not stop early, as {obstacle}")
        elif self.settings.stops_early and (guess := (yield from self._guess(trace, draw, progress, deadline))):
            decider = self.settings.estimators[0]
            score = decider.score_for(guess.confidence, count)
            progress.fields |= {"score": score, "scores": {decider.name: score}, "stopped_early": True}
            if self.settings.temperature != early_stopping.FITTED_TEMPERATURE:
                progress.warnings.append("stopped early, by a forecast that was fitted at another temperature")
            return self._decide(progress, confidence=guess.confidence)
        trace = trace.model_copy(update={"samples": (yield from draw(count))})
        return self._decide(progress, confidence=(yield from self._score(trace, count, progress, deadline)))

    def _is_refusal_else_ground(self, trace: Trace, progress: Progress, deadline: Deadline | None) -> Steps[bool]:
        """The checks that read the answer alone. They are for prose."""
        policy, found = self.settings.policy, progress.found
        if self.settings.required & {"fields", "tool_calls"}:
            if policy.grounding_threshold is not None:
                progress.warnings.append("the documents were not checked, as the answer is not prose")
        elif (is_refusal := policy.is_refusal) and is_refusal(trace.answer.text):
            found.is_refusal = True
        elif policy.grounding_threshold is not None:
            yield from self._load_models()
            with progress.timing("scoring"):
                found.grounding = yield from Wait(lambda: ground(trace, self.entailment()), deadline=deadline)
        return found.is_refusal

    def _guess(
        self, trace: Trace, draw: _Draw, progress: Progress, deadline: Deadline | None
    ) -> Steps[early_stopping.Guess | None]:
        """A forecast that settles the decision: from the answer alone, else with two samples."""
        settings, logprobs, two = self.settings, trace.answer.logprobs or [], early_stopping.FIRST_SAMPLES
        name, thresholds = settings.estimators[0].name, [band.threshold for band in settings.policy.bands]
        if (guess := early_stopping.from_answer(name, logprobs)).settles(thresholds):
            if settings.explain:
                alone = select(trace, 0, logprobs=False).trace
                evidence = yield from self._compare(alone, FOR_EXPLANATION, progress, deadline)
                progress.fields["explanation"] = explain(alone.answer, evidence)
            return guess
        first = (yield from draw(two)) if settings.samples > two else []
        if sum(bool(sample.text.strip()) for sample in first) < two:
            return None
        # The two samples' findings reach the verdict only if they are the last word.
        trial = replace(progress, fields={}, warnings=[])
        confidence = yield from self._score(trace.model_copy(update={"samples": first}), two, trial, deadline)
        if not (guess := early_stopping.from_two_samples(name, logprobs, confidence)).settles(thresholds):
            return None
        progress.fields |= trial.fields
        progress.warnings += trial.warnings
        return guess

    def _score(self, trace: Trace, count: int, progress: Progress, deadline: Deadline | None) -> Steps[float]:
        """The deciding estimator's confidence."""
        settings = self.settings
        progress.texts += [generation.text for generation in trace.samples[:count]]
        trace, empty, warnings = select(trace, count, logprobs=settings.needs_sample_logprobs)
        progress.fields |= {"samples": len(trace.samples), "empty_samples": empty}
        progress.warnings += warnings
        progress.trace = trace
        needs = settings.wanted
        if settings.explain and not trace.answer.logprobs:
            needs = settings.required
            progress.warnings.append("the explanation has no tokens, as the answer has no log-probabilities")

        evidence = yield from self._compare(trace, needs, progress, deadline)
        with progress.timing("scoring"):
            scores = {estimator.name: estimator.score(evidence) for estimator in settings.estimators}
        decider = settings.estimators[0]
        confidence = decider.confidence(scores[decider.name], len(trace.samples))
        by_parts = next((each for each in settings.estimators if each.is_by_parts), decider)
        measured, found = vars(by_parts.view_of(evidence)), progress.found
        found.fields = measured.get("tool_calls") or measured.get("fields", ())
        found.claims, found.parts_decide = measured.get("sentences", ()), decider.is_by_parts
        explanation = explain(trace.answer, evidence) if settings.explain else None
        progress.fields |= {"score": scores[decider.name], "scores": scores, "explanation": explanation}
        return confidence

    def _compare(
        self, trace: Trace, needs: frozenset[Need], progress: Progress, deadline: Deadline | None
    ) -> Steps[Evidence]:
        yield from self._load_models()
        with progress.timing("scoring"):
            measure = partial(compare, trace, needs, self.similarity, self.entailment)
            return measure() if needs <= NEED_NO_WORK else (yield from Wait(measure, deadline=deadline))

    def _decide(self, progress: Progress, confidence: float | None = None, reason: str | None = None) -> Judgement:
        (status, action, threshold), account = decision.decide(self.settings.policy, confidence, progress.found)
        fields: dict[str, Any] = {"reason": reason, "confidence": confidence} | progress.fields | account
        is_calibrated = confidence is not None and not progress.found.is_refusal
        verdict = Verdict(
            status=status,
            action=action_name(action),
            estimator=self.settings.estimators[0].name,
            p_correct=float(self.profile.p_correct(confidence)) if self.profile and is_calibrated else None,
            threshold=threshold,
            warnings=list(dict.fromkeys(progress.warnings)),
            timings=progress.timings,
            **fields,
        )
        return Judgement(verdict, action, progress.trace)


def _stored(trace: Trace) -> _Draw:
    def draw(count: int) -> Steps[list[Generation]]:
        yield from ()
        return trace.samples[:count]

    return draw
