"""All that one guard holds: its settings, its models, its servers and its sinks."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from pydantic import ValidationError

from sar_guard.backends.client import SecondModel
from sar_guard.backends.endpoints import Endpoints
from sar_guard.backends.reply import calls_as_text
from sar_guard.backends.stored import StoredBackend
from sar_guard.backends.target import Target
from sar_guard.core.errors import ModelLoadError, ScoringError, describe_error, describe_invalid
from sar_guard.core.evidence import HIDDEN_STATE, SECOND_OPINION, SELF_CHECK, TOKEN_ALTERNATIVES
from sar_guard.core.records import Conditions, Trace, Verdict, checked_id
from sar_guard.core.waiting import Deadline, Steps, Wait
from sar_guard.engine.judge import judge
from sar_guard.engine.judgement import Findings, Judgement, failed, passed_over, skipped
from sar_guard.engine.plan import Plan, Skip, check_actions, plan, plan_for_text
from sar_guard.engine.settings import Settings
from sar_guard.models.similarity.registry import LazyModel
from sar_guard.policy.actions import Reroute
from sar_guard.policy.profile import made_under
from sar_guard.scoring.blend import BLEND_VERSION
from sar_guard.scoring.weights import BUILT_IN
from sar_guard.signals.documents.given import documents_in
from sar_guard.signals.signal import Models
from sar_guard.telemetry.origin import Origin
from sar_guard.telemetry.reporter import Reporter
from sar_guard.telemetry.shadow import SHADOW_REASONS, Shadow


@dataclass(frozen=True, repr=False)
class Engine:
    settings: Settings
    models: Models
    reporter: Reporter
    endpoints: Endpoints
    shadow: Shadow | None
    question: Callable[[Any, Any], object] | None
    documents: Callable[[Any, Any], object] | None
    target_of: Callable[[Reroute], Target]
    second: SecondModel | None = None
    acts_in_outages: bool = True
    """Else the model's own error is raised, for what stands around the guard to handle."""
    origin: Origin = field(default_factory=Origin)
    """Filled in only in a copy that is made for one call."""

    def __deepcopy__(self, memo: object) -> "Engine":
        """Copies of a guarded model share one guard: its models, its sinks and its limits on each server."""
        return self

    def for_call(self, configurable: Mapping[str, Any], origin: Origin) -> "Engine":
        """A call's own settings are checked as the constructor's are."""
        engine = replace(self, settings=self.settings.for_call(configurable), origin=origin)
        if engine.settings is self.settings:  # So what follows from them is worked out once, not for each call.
            vars(engine).update(text_plan=self.text_plan, wanted_with_the_answer=self.wanted_with_the_answer)
        else:
            check_actions(engine.text_plan)
        return engine

    def with_settings(self, **changes: Any) -> "Engine":
        """With other settings, for a judgement that is not reported."""
        return replace(self, settings=replace(self.settings, **changes), origin=Origin())

    @cached_property
    def text_plan(self) -> Plan:
        return plan_for_text(self.settings)

    @property
    def needed_models(self) -> list[LazyModel]:
        return self.models.among(self.text_plan.wanted)

    @cached_property
    def wanted_with_the_answer(self) -> frozenset[str]:
        """The evidence that the answer's own request is to bring."""
        planned = self.text_plan
        is_for_a_probe = self.settings.weights.probe or self.settings.keeps_stages
        wanted = planned.evidence - ({HIDDEN_STATE} if not is_for_a_probe else set())
        wanted |= {TOKEN_ALTERNATIVES} if SELF_CHECK in wanted else set()
        return wanted | {"logprobs"} if planned.wants_answer_logprobs else frozenset()

    def check_second_opinion(self) -> None:
        """For live calls. A stored trace brings its own."""
        if SECOND_OPINION in (self.settings.evidence or ()) and not self.second:
            raise ValueError("the profile was calibrated with a second opinion; pass that model as second_opinion=")

    def warm_up(self) -> None:
        for load in self.needed_models:
            try:
                load()([("Is it ready? Yes.", "Is it ready? It is.")])
            except ScoringError as error:
                raise ModelLoadError(str(error)) from None

    def conditions(self, server: str | None) -> Conditions:
        settings, planned = self.settings, self.text_plan
        may_stop = planned.stops_early or (self.second and planned.is_blended)
        is_blended = any(each.welcomes for each in settings.estimators)
        own = Conditions(
            server=server,
            samples=settings.samples,
            temperature=settings.temperature,
            max_sample_tokens=settings.max_sample_tokens,
            similarity=self.models.similarity.name,
            entailment=self.models.entailment.name,
            adaptive=planned.stops_early and settings.adaptive,
            stops_for=list(planned.stops_for) if may_stop and planned.stops_for else None,
            evidence=sorted(settings.evidence) if is_blended and settings.evidence is not None else None,
            second_opinion=self.second.name if self.second else None,
            is_learned=settings.weights is not BUILT_IN,
            blend=BLEND_VERSION if settings.reads_documents else None,
            stance=self.models.stance.name if is_blended else None,
            checker=self.models.checker.name if settings.reads_documents else None,
            functions=settings.functions,
        )
        return own.model_copy(update=self.origin.made_under)

    def judge_trace(self, given: Trace | Mapping[str, Any], deadline: Deadline | None = None) -> Steps[Judgement]:
        try:
            trace = _checked(given)
            self.origin.question, self.origin.answer = trace.question, trace.answer.text
            self.origin.made_under = made_under(trace)
            self.note_texts(trace)
            planned = plan(self.settings, trace)
        except Exception as error:
            return failed(self.text_plan, reason_for(error, self.origin.answer or ""), Findings(id=_id_of(given)))
        if isinstance(planned, Skip):
            return passed_over(self.text_plan, planned, Findings(id=trace.id))
        self.origin.is_under_profile = planned.profile is not None
        return (yield from judge(planned, trace, StoredBackend(trace), self.models, deadline))

    def note_texts(self, trace: Trace) -> None:
        """For the record alone. Where they are unfit, it is for scoring to say so."""
        if self.reporter.sinks:
            with suppress(ScoringError):
                self.origin.tool_calls = calls_as_text(trace.answer.calls)
                self.origin.documents = found.texts if (found := documents_in(trace)) else ()

    def failed(self, reason: str, previous: Verdict | None = None) -> Judgement:
        return failed(self.text_plan, reason, Findings(previous=previous))

    def skipped(self, reason: str, previous: Verdict | None = None) -> Judgement:
        return skipped(self.text_plan, reason, Findings(previous=previous))

    def report(self, verdict: Verdict) -> Steps[Verdict]:
        """Returns what the application is shown. In shadow mode that is an inner guard's verdict, or no judgement."""
        if self.shadow and verdict.reason in SHADOW_REASONS:
            return verdict.previous or verdict
        if not self.shadow or self.shadow.chooses():  # Failures must be as rare in the log as in the traffic.
            conditions = partial(self.conditions, verdict.server)
            yield from self._to_sinks(partial(self.reporter.send, verdict, self.origin, conditions))
        return self.skipped(f"shadow mode: {verdict.reason}").verdict if self.shadow else verdict

    def announce(self, verdict: Verdict) -> Steps[None]:
        """The first half of `report`, for a live call whose record is not complete yet. `log` is the second."""
        self.origin.judged_at = datetime.now(UTC)
        return self._to_sinks(partial(self.reporter.announce, verdict, self.origin))

    def log(self, verdict: Verdict) -> None:
        self.reporter.log(verdict, self.origin, partial(self.conditions, verdict.server))

    def _to_sinks(self, send: Callable[[], None]) -> Steps[None]:
        if self.reporter.sinks.may_block:
            yield from Wait(send)
        else:
            send()


def reason_for(error: Exception, answer: str) -> str:
    if isinstance(error, ValidationError) and error.title == Trace.__name__:
        return describe_invalid(error)
    return describe_error(error, [answer] if answer else [])


def _checked(trace: object) -> Trace:
    if not isinstance(trace, Trace | Mapping):
        raise ScoringError(f"a trace is an object with question, answer and samples, not a {type(trace).__name__}")
    return Trace.model_validate(trace)


def _id_of(trace: object) -> str | int | None:
    """A trace that is otherwise invalid keeps its id, so that its verdict can be joined back to it."""
    with suppress(ValueError):
        return checked_id(trace.get("id") if isinstance(trace, Mapping) else getattr(trace, "id", None))
    return None
