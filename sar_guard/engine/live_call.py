"""One guarded call to a model. An adapter makes the call itself, and hands the reply or the error to this."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Generic, NoReturn, Self, TypeVar

from sar_guard.backends.client import Client
from sar_guard.backends.draft_settings import Additions, DraftSettings, tries_for
from sar_guard.backends.faults import Fault, without_output
from sar_guard.backends.live import LiveBackend
from sar_guard.backends.reply import Reply
from sar_guard.backends.servers.base import Server
from sar_guard.core.errors import ScoringError
from sar_guard.core.reasoning import without_thoughts
from sar_guard.core.records import Generation, Trace, whole_characters
from sar_guard.core.turns import as_messages
from sar_guard.core.waiting import Deadline, Steps, run
from sar_guard.engine.chain_context import ChainContext
from sar_guard.engine.documents import documents_in_the_prompt, documents_of, unchecked_documents
from sar_guard.engine.engine import Engine, reason_for
from sar_guard.engine.judge import judge, load_models
from sar_guard.engine.judgement import Judgement, failed, passed_over
from sar_guard.engine.plan import Plan, Skip, plan
from sar_guard.engine.question import question_of
from sar_guard.engine.reroute import ask_in_shadow
from sar_guard.engine.settings import Settings
from sar_guard.policy.actions import Raise
from sar_guard.signals.signal import Input

C = TypeVar("C", bound=Client)

# The rest of the timeout is kept for scoring the samples that did arrive.
_SAMPLING_SHARE = 0.8
_SLACK = 2
_SECONDS_A_CHARACTER = 0.005
_NOTHING = ChainContext()


class LiveCall(Generic[C]):
    """A context manager: leaving it ends whatever the call still has under way."""

    def __init__(self, engine: Engine, client: C) -> None:
        self.engine, self.client = engine, client
        deadline = Deadline(engine.settings.timeout * _SAMPLING_SHARE, "sampling")
        self.backend = LiveBackend(
            client, engine.endpoints, deadline, engine.second and engine.second.same_call(client)
        )
        self._settings: DraftSettings | None = None
        self._began: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        planned = self.engine.text_plan
        self.backend.close(answer_may_suffice=not planned.may_sample_beside_the_answer or not planned.request.count)

    @property
    def server(self) -> Server | None:
        return self.backend.endpoint.server

    def additions(self) -> Additions:
        """What the adapter is to add to the call, on this try."""
        if self._settings is None:
            tries = tries_for(self.client, self.server, self.engine.wanted_with_the_answer)
            sort_of_call = ("answer", bool(self.client.tools()), self.client.forces_tokens(), len(tries))
            self._settings = DraftSettings(tries, self.backend.caller.lessons[sort_of_call])
        self.backend.keeps_streamed_pieces = bool(self._settings.now.for_the_server)
        return self._settings.now

    def may_try_again(self, error: Exception) -> bool:
        """Whether the call may have failed for the additions, of which there are now fewer."""
        return self._settings is not None and self._settings.step_down(self.client.read_fault(error))

    def begin(self) -> Steps[None]:
        """Before the call itself. It may start the samples, or raise as if the call had."""
        engine, self._began = self.engine, time.monotonic()
        if engine.settings.policy.fails_closed:
            self.backend.admit()  # While the server is down, a draft would only be withheld.
        if not engine.shadow and engine.text_plan.may_sample_beside_the_answer:
            yield from self.backend.start_early(engine.text_plan.request)

    def judge(self, draft: Reply, around: ChainContext = _NOTHING) -> Steps[Judgement]:
        engine = self.engine
        if self._settings:
            self._settings.worked()
        engine.origin.response_id, engine.origin.answer_usage = draft.id, draft.usage
        draft = draft if self._began is None else replace(draft, seconds=time.monotonic() - self._began)
        if engine.shadow:
            return engine.skipped(engine.shadow.offer(lambda: self._for_later(draft, around)), draft.verdict)
        if draft.verdict and draft.verdict.action not in ("pass", "flag"):
            self._note_origin(engine)
            self.backend.answered(draft)
            reason = "an inner guard replaced the model's answer, so there is none to score"
            return engine.failed(reason, draft.verdict)
        return (yield from self._judge(engine, draft, around))

    def judge_part(self, part: Reply, before: str) -> Steps[Judgement]:
        """Some sentences of a draft that is still being written, against the same samples as the whole."""
        return self._judge(
            self.engine.with_settings(explain=False, adaptive=False),
            replace(part, is_part=True, before=before),
            _NOTHING,
        )

    def failed_to_answer(self, error: Exception) -> tuple[Judgement, Fault]:
        self._note_origin(self.engine)
        fault = self.backend.unanswered(error)
        return self.engine.failed(f"the model gave no answer: {fault.description}"), fault

    def judge_unanswered(self, error: Exception) -> Steps[Judgement]:
        """In an outage, `on_error` acts. A wrong request is the app's to see, and `Flag` has nothing to serve."""
        judgement, fault = self.failed_to_answer(error)
        fails_closed = self.engine.settings.policy.fails_closed
        if fails_closed and (fault.is_unparsed_answer or (fault.outage and self.engine.acts_in_outages)):
            return judgement
        yield from self.engine.report(judgement.acting(Raise()).verdict)
        if fails_closed and fault.may_quote_output:
            raise_alone(without_output(error, fault))
        raise error

    def _judge(self, engine: Engine, draft: Reply, around: ChainContext) -> Steps[Judgement]:
        self._note_origin(engine)
        self.backend.answered(draft)
        planned = engine.text_plan
        try:
            if draft.was_broken_off:
                raise ScoringError("the server broke the answer off")
            seconds = _seconds_for(engine.settings, draft)
            self.backend.deadline.allow(seconds * _SAMPLING_SHARE)
            trace = self._outline(engine, draft, around)
            engine.note_texts(trace)
            if engine.reporter.sinks and trace.extra("documents") is None:
                engine.origin.documents = unchecked_documents(engine, self.client, around) or engine.origin.documents
            if engine.settings.when:
                trace = yield from self._completed(trace, engine, planned)
            if isinstance(chosen := plan(engine.settings, trace), Skip):
                engine.origin.answer = trace.answer.text
                return passed_over(planned, chosen)._replace(gathered=trace)
            planned, engine.origin.is_under_profile = chosen, chosen.profile is not None
            yield from load_models(engine.models, planned.required)  # Before the clocks start.
            deadline = Deadline(seconds, "sampling and scoring").start()
            if not engine.settings.when:
                trace = yield from self._completed(trace, engine, planned)
        except Exception as error:
            return failed(planned, reason_for(error, draft.text))
        judgement = yield from judge(planned, trace, self.backend, engine.models, deadline)
        if temperature := self.backend.receipt.temperature:
            engine.origin.made_under = {**engine.origin.made_under, "temperature": temperature}
        return _with_spans_in(draft.text, judgement)

    def _outline(self, engine: Engine, draft: Reply, around: ChainContext) -> Trace:
        """All that `plan` reads. It is not checked, since a turn that is skipped must not fail for the rest."""
        client = self.client
        said: dict[str, Any] = {"finish_reason": draft.finish_reason, "tool_calls": list(draft.tool_calls)}
        documents = None if draft.tool_calls else documents_of(engine, client, around)
        engine.origin.question = question = whole_characters(question_of(engine, client, around, documents))
        is_exempt = documents is None and engine.documents is not None
        if documents is None and not is_exempt and Input.DOCUMENTS in engine.text_plan.required:
            documents = documents_in_the_prompt(engine.origin.turns, question)
        return Trace.model_construct(
            question=question,
            answer=Generation.model_construct(text=without_thoughts(draft.text), **said),
            samples=[],
            messages=as_messages(engine.origin.turns),
            is_part=draft.is_part,
            before=draft.before or None,
            documents=documents and [each.text for each in documents],
            check_documents=False if is_exempt else None,
            document_names=documents and [each.name for each in documents],
            schema=(client.schema() or {}) if client.forces_tokens() else None,
            tools=client.tools(),
            tool_choice=client.setting("tool_choice"),
            answer_tools=client.answer_tools(call["name"] for call in draft.tool_calls),
            **engine.origin.made_under,
        )

    def _completed(self, outline: Trace, engine: Engine, planned: Plan) -> Steps[Trace]:
        self.backend.deadline.start()
        is_promised = bool(planned.profile and planned.profile.conditions.logprobs)
        insists = Input.ANSWER_LOGPROBS in planned.required or not planned.is_blended or is_promised
        answer = yield from self.backend.answer(logprobs=planned.wants_answer_logprobs, insists=insists)
        if self.client.must_call_a_tool() and not answer.calls and not answer.was_cut_off:
            raise ScoringError("the call had to use a tool, and the answer is not a tool call")
        trace = Trace.model_validate(dict(outline, answer=answer))
        engine.origin.answer = answer.text
        return trace

    def _note_origin(self, engine: Engine) -> None:
        engine.origin.made_under, engine.origin.turns = self.client.made_under(), self.client.turns()

    def _for_later(self, draft: Reply, around: ChainContext) -> Callable[[], None]:
        """With copies, since the application goes on to change its history and its input."""
        engine, client = replace(self.engine, shadow=None, origin=replace(self.engine.origin)), self.client.snapshot()
        around = around._replace(input=dict(around.input)) if isinstance(around.input, Mapping) else around
        reroute = engine.settings.policy.reroute_in_shadow
        # Drawn before the verdict, since calibration needs the target's answers at every confidence alike.
        is_asked = reroute and self.engine.shadow and self.engine.shadow.draws(reroute.in_shadow)

        def judge_and_report() -> None:
            with LiveCall(engine, client) as call:
                judgement = run(call.judge(draft, around))
            if engine.settings.keeps_stages:
                engine.origin.stages, engine.origin.trace = judgement.stages, judgement.gathered
            if reroute and is_asked:
                target, engine.origin.judged_at = engine.target_of(reroute), datetime.now(UTC)
                engine.origin.reroute = run(ask_in_shadow(target, client, _seconds_for(engine.settings, draft)))
            run(engine.report(judgement.verdict))

        return judge_and_report


def _seconds_for(settings: Settings, draft: Reply) -> float:
    """Each sample may take as long as the answer did, and each word has to be compared."""
    if settings.has_own_timeout:
        return settings.timeout
    return max(settings.timeout, _SLACK * (settings.samples * draft.seconds + len(draft.text) * _SECONDS_A_CHARACTER))


def raise_alone(error: Exception) -> NoReturn:
    """Python would attach the error that is being handled, which may quote a draft."""
    try:
        raise error
    finally:
        error.__context__ = error.__cause__ = None


def _with_spans_in(text: str, judgement: Judgement) -> Judgement:
    """Reasoning before the answer is not scored, but it is in the reply."""
    verdict, trace = judgement.verdict, judgement.trace
    if (
        not verdict.sentences
        or not trace
        or not (shift := max(0, text.rfind(trace.answer.extra("content") or trace.answer.text)))
    ):
        return judgement
    moved = [
        each.model_copy(update={"start": each.start + shift, "end": each.end + shift}) for each in verdict.sentences
    ]
    return judgement._replace(verdict=verdict.model_copy(update={"sentences": moved}))
