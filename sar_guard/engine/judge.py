"""`judge` is the only loop from a plan to a verdict: check the answer, draw samples, measure, combine, decide."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from sar_guard.core.backend import Backend
from sar_guard.core.errors import ScoringError, describe_error
from sar_guard.core.evidence import Evidence
from sar_guard.core.reasoning import without_thoughts
from sar_guard.core.records import Generation, Trace
from sar_guard.core.waiting import Deadline, Steps, Wait
from sar_guard.engine.further_evidence import Inquiries, usable_answer
from sar_guard.engine.judgement import Findings, Judgement, Step, concluded
from sar_guard.engine.plan import Plan, judged_part
from sar_guard.engine.stages import stages_of
from sar_guard.policy import decision
from sar_guard.policy.actions import Clarify, Consensus
from sar_guard.policy.profile import made_under
from sar_guard.scoring import early_stopping
from sar_guard.scoring.early_stopping import FIRST_SAMPLES, Guess
from sar_guard.scoring.explanation import explain
from sar_guard.scoring.kinds import lone_text_in, was_asked_for_a_structure
from sar_guard.scoring.usable_samples import check_answer, has_text, select
from sar_guard.signals.registry import SIGNALS, inputs_of, measure
from sar_guard.signals.signal import Input, Models

_UNDER_A_SCHEMA = "a schema forces tokens, which distorts their log-probabilities; a plain-text threshold does not hold"
_FROM_SAMPLES_ALONE = "it was judged from the samples alone, with no log-probabilities"


def judge(plan: Plan, trace: Trace, backend: Backend, models: Models, deadline: Deadline | None) -> Steps[Judgement]:
    """Nothing is raised: what goes wrong gives a `failed` verdict."""
    judging = _Judge(plan, trace, backend, models, deadline)
    try:
        ruling = yield from judging.ruling()
    except Exception as error:
        ruling = decision.on_failure(plan.policy, describe_error(error, judging.texts))
    return concluded(plan, ruling, judging.found)


def load_models(models: Models, inputs: frozenset[Input]) -> Steps[None]:
    for model in models.among(inputs):
        if not model.loaded:
            yield from Wait(model)


def _moved(ruling: decision.Ruling, offset: int | None) -> decision.Ruling:
    """Its sentences, from the judged part to the whole text. They have no place there if the part has none."""
    by = offset or 0
    moved = [each.model_copy(update={"start": each.start + by, "end": each.end + by}) for each in ruling.sentences]
    return replace(ruling, sentences=[] if offset is None else moved) if offset != 0 else ruling


class _Judge:
    """The state of one `judge`."""

    def __init__(self, plan: Plan, trace: Trace, backend: Backend, models: Models, deadline: Deadline | None) -> None:
        self._plan, self._trace, self._backend, self._models, self._deadline = plan, trace, backend, models, deadline
        self.found = Findings(id=trace.id, trace=trace, gathered=trace, receipt=backend.receipt)
        self._whole = trace
        self._known: dict[str, object] = {}
        self.texts = [trace.answer.text]
        """What no reason may quote."""

    def ruling(self) -> Steps[decision.Ruling]:
        plan, policy = self._plan, self._plan.policy
        if plan.profile and (mismatch := plan.profile.mismatch(**made_under(self._whole))):
            raise ScoringError(mismatch)
        for model in self._models.among(plan.wanted):
            if model.may_lack_its_extra:  # Or the easy answers, which never reach it, would hide that.
                yield from Wait(model)
        answer, offset = judged_part(plan.settings, self._whole.answer)
        said = without_thoughts(self._whole.answer.text) if plan.is_prose else lone_text_in(answer, plan.kind)
        if said is not None and policy.is_refusal and policy.is_refusal(said):
            return decision.on_refusal(policy)
        if plan.settings.answer and self._whole.answer.text.strip() and not answer.text.strip():
            raise ScoringError("the answer function found nothing to judge")
        if not (plan.is_blended and answer.calls):  # A stored call need have no text.
            check_answer(answer, logprobs=Input.ANSWER_LOGPROBS in plan.required)
        answer = usable_answer(plan, answer)
        self._trace = trace = self._whole.model_copy(update={"answer": answer, "inquiries": {}})
        if was_asked_for_a_structure(trace) and not plan.is_blended:
            self._warn(_UNDER_A_SCHEMA)
        if plan.is_blended and not answer.logprobs and not plan.checks_documents:
            self._warn(_FROM_SAMPLES_ALONE + (f"; answer.{answer.why_unread}" if answer.why_unread else ""))
        self._warn(*plan.warnings)

        if plan.is_blended:
            confidence = yield from self._by_stages()
        elif plan.stops_early and (guess := (yield from self._settling_guess())):
            confidence = self._stop_at(guess)
        else:
            confidence = yield from self._score((yield from self._draw(plan.request.count)), plan.request.count, plan)
        ruling = _moved(decision.on_scores(policy, self.found.scores, confidence), offset)
        ruling = decision.on_cut_off(policy, ruling) if answer.was_cut_off else ruling
        yield from self._samples_for(ruling.decision.action)
        return ruling

    def _settling_guess(self) -> Steps[Guess | None]:
        """A forecast that settles the decision: from the answer alone, else with two samples."""
        name, logprobs = self._plan.decider.name, self._trace.answer.logprobs or []
        self._check_server()
        if obstacle := early_stopping.obstacle(logprobs):
            self._warn(f"could not stop early, as {obstacle}")
            return None
        if self._settles(guess := early_stopping.from_answer(name, logprobs)):
            if self._plan.settings.explain:
                alone = select(self._trace, 0, logprobs=False).trace
                self.found.explanation = explain(alone.answer, (yield from self._measure(alone, self._plan.explaining)))
            return guess
        first = (yield from self._draw(FIRST_SAMPLES)) if self._plan.request.count > FIRST_SAMPLES else []
        if (
            sum(has_text(sample, is_prose=self._plan.is_prose) and not sample.why_unread for sample in first)
            < FIRST_SAMPLES
        ):
            return None
        warnings_before = self.found.warnings
        confidence = yield from self._score(first, FIRST_SAMPLES, self._plan)
        if self._settles(guess := early_stopping.from_two_samples(name, logprobs, confidence)):
            return guess
        # The two samples' findings reach the verdict only if they are the last word.
        self.found = replace(self.found, warnings=warnings_before, samples=0, empty_samples=0, explanation=None)
        return None

    def _by_stages(self) -> Steps[float]:
        """The blend's confidence, from no more evidence than could change the action."""
        plan, found, before = self._plan, self.found, self.found.warnings
        inquiries = Inquiries(plan, self._trace, self._backend)
        *early, last = stages_of(plan, self._trace.answer, inquiries.names)
        if not plan.stops_for:  # No stage can be the last, so the samples come in one request.
            early = early if plan.settings.keeps_stages else []
            self._check_server()
            yield from self._draw(last.samples)
        for stage in [*early, last]:
            self._check_server()
            yield from inquiries.make(stage.inquiries)
            self._trace = self._trace.model_copy(update={"inquiries": inquiries.judged})
            samples = (yield from self._draw(stage.samples))[: stage.samples]
            found.gathered = self._whole.model_copy(update={"samples": samples, "inquiries": dict(inquiries.made)})
            found.warnings = [*before, *inquiries.warnings]
            usable = sum(has_text(sample, is_prose=plan.is_prose) for sample in samples)
            if stage.samples < last.samples and usable < stage.samples:
                continue
            alone = replace(plan, combiners=plan.combiners[:1]) if stage.samples < last.samples else plan
            confidence = yield from self._score(samples, stage.samples, alone)
            found.steps = [*found.steps, Step(stage, found.scores[0], found.samples)]
            if stage is not last and self._settles(stage.guess(confidence, found.scores[0], plan.settings.weights)):
                found.stopped_early = True
                break
        return confidence

    def _samples_for(self, action: object) -> Steps[None]:
        """An action that chooses among the samples needs them all, though the verdict did not."""
        if self.found.stopped_early and isinstance(action, Clarify | Consensus):
            with suppress(ScoringError):  # The action then has less to offer.
                samples = yield from self._draw(self._plan.request.count)
                usable = [each for each in samples if has_text(each, is_prose=self._plan.is_prose)]
                self.found.trace = self._whole.model_copy(update={"samples": usable})

    def _settles(self, guess: Guess) -> bool:
        self.found.stages = [*self.found.stages, guess]
        return bool(early_stopping.settles(guess.low, guess.high, self._plan.stops_for))

    def _stop_at(self, guess: Guess) -> float:
        forecast = self._plan.decider.score_for(guess.confidence, self._plan.request.count)
        forecast = forecast._replace(evidence=["logprobs", *["samples"] * bool(self.found.samples)])
        self.found.scores = [forecast]
        self.found.stopped_early = True
        if self._plan.settings.temperature != early_stopping.FITTED_TEMPERATURE:
            self._warn("stopped early, by a forecast that was fitted at another temperature")
        return guess.confidence

    def _draw(self, count: int) -> Steps[list[Generation]]:
        request = self._plan.request
        samples = yield from self._backend.generate(
            replace(request, count=count, more_may_follow=count < request.count)
        )
        self._check_server()
        self.texts += [sample.text for sample in samples]
        return samples

    def _score(self, samples: list[Generation], count: int, plan: Plan) -> Steps[float]:
        """The deciding estimator's confidence."""
        found, explains = self.found, plan.settings.explain
        parts = [judged_part(plan.settings, sample)[0] for sample in samples]
        trace, found.empty_samples, warnings = select(
            self._trace.model_copy(update={"samples": parts}),
            count,
            logprobs=Input.SAMPLE_LOGPROBS in plan.required,
            is_prose=plan.is_prose,
            are_optional=Input.SAMPLES not in plan.required,
        )
        whole = [sample for sample in samples[:count] if has_text(sample, is_prose=plan.is_prose)]
        is_narrowed = parts != samples or self._trace.answer.text != self._whole.answer.text
        found.trace = self._whole.model_copy(update={"samples": whole}) if is_narrowed else trace
        found.samples = len(trace.samples)
        self._warn(*warnings)
        if explains and not trace.answer.logprobs:
            self._warn("the explanation has no tokens, as the answer has no log-probabilities")
        explaining = plan.explaining if trace.answer.logprobs else frozenset()
        evidence = yield from self._measure(trace, plan.signals, explaining)
        with self._timed():
            found.scores = [combiner.score(evidence) for combiner in plan.combiners]
        confidence = plan.decider.confidence(found.scores[0].value, found.samples)
        found.explanation = explain(trace.answer, evidence) if explains else None
        return confidence

    def _measure(self, trace: Trace, *rounds: frozenset[str]) -> Steps[Evidence]:
        names = frozenset[str]().union(*rounds)
        yield from load_models(self._models, inputs_of(names))
        with self._timed():
            work = partial(measure, trace, self._models, *rounds, known=self._known)
            is_instant = all(SIGNALS[name].is_instant for name in names)
            evidence = work() if is_instant else (yield from Wait(work, deadline=self._deadline))
        # What reads the documents reads no sample, so a later stage would find the same.
        self._known |= {name: getattr(evidence, name) for name in names if Input.DOCUMENTS in SIGNALS[name].reads}
        return evidence

    def _check_server(self) -> None:
        profile, receipt = self._plan.profile, self._backend.receipt
        if (
            profile
            and receipt
            and (mismatch := profile.mismatch(server=receipt.server, temperature=receipt.temperature))
        ):
            raise ScoringError(mismatch)

    def _warn(self, *warnings: str) -> None:
        self.found.warnings = [*self.found.warnings, *warnings]

    @contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.found.scoring_seconds = (self.found.scoring_seconds or 0) + time.perf_counter() - start
