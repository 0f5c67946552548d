"""Hands a finished LangChain call to the pipeline."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace

from langchain_core.messages import BaseMessage

from sar_guard.adapters.langchain.chain_parts import Guarded
from sar_guard.adapters.langchain.messages import get_verdict
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.backends.faults import Fault
from sar_guard.backends.live import ChatSampler
from sar_guard.backends.reply import tool_calls_of
from sar_guard.core.waiting import Steps, run
from sar_guard.engine.engine import Pipeline
from sar_guard.engine.judgement import Judgement
from sar_guard.engine.question import Around, asked
from sar_guard.policy.actions import Raise

_NOTHING = Around()


def sampler_for(pipeline: Pipeline, call: ModelCall) -> ChatSampler:
    call = replace(call, reads_tool_calls=True) if pipeline.settings.policy.tool_calls else call
    return ChatSampler(unguarded(call), pipeline.sample_request(), pipeline.endpoints)


def judge(pipeline: Pipeline, sampler: ChatSampler, draft: BaseMessage, around: Around = _NOTHING) -> Steps[Judgement]:
    if pipeline.shadow:
        reason = pipeline.shadow.offer(lambda: _for_later(pipeline, sampler.call, draft, around))
        return pipeline.skipped(reason, get_verdict(draft))
    _note(pipeline, sampler.call)
    sampler.answered(draft)
    inner, call, policy = get_verdict(draft), sampler.call, pipeline.settings.policy
    if inner and inner.action not in ("pass", "flag"):
        return pipeline.failed("an inner guard replaced the model's answer, so there is none to score", inner)
    called = [tool_call["name"] for tool_call in tool_calls_of(draft)]
    may_be_a_call = call.structured and sampler.client.response_format(call) is None
    to_run = [name for name in called if not may_be_a_call or name in call.plain_tools]
    if any(map(policy.for_tool, to_run)):
        pipeline = pipeline.for_tool_calls(structures=set(called) - set(to_run))
    elif called and called == to_run:
        unscored = "that has no threshold in tool_calls" if policy.tool_calls else "and tool_calls is not set"
        return pipeline.skipped(f"the turn calls a tool, {unscored}, so it was not scored")
    elif sampler.gave_a_structure():
        pipeline = pipeline.for_structure()
    if not sampler.request.count:  # Parts need samples, even where prose does not.
        sampler.request = replace(sampler.request, count=pipeline.sample_request().count)
    judgement = yield from pipeline.judge_call(sampler, lambda: asked(pipeline, call, around))
    return _with_spans_in(str(draft.text), judgement)


def failed_to_answer(pipeline: Pipeline, sampler: ChatSampler, error: Exception) -> tuple[Judgement, Fault]:
    _note(pipeline, sampler.call)
    fault = sampler.unanswered(error)
    return pipeline.failed(f"the model gave no answer: {fault.description}"), fault


def judge_unanswered(pipeline: Pipeline, sampler: ChatSampler, error: Exception) -> Steps[Judgement]:
    """In an outage, `on_error` acts. A wrong request is the app's to see, and `Flag` has nothing to serve."""
    judgement, fault = failed_to_answer(pipeline, sampler, error)
    if fault.outage and pipeline.acts_in_outages and pipeline.settings.policy.fails_closed:
        return judgement
    yield from pipeline.report(judgement.acting(Raise()).verdict)
    raise error


def unguarded(call: ModelCall) -> ModelCall:
    """The same call to the model behind any guards."""
    while isinstance(guarded := call.model, Guarded):
        kwargs = {**guarded.bound_kwargs, **call.kwargs}
        for_model = {name: value for name, value in kwargs.items() if name != "stop" and not name.startswith("sar_")}
        call = replace(call, model=guarded.model, stop=call.stop or kwargs.get("stop"), kwargs=for_model)
    return call


def _note(pipeline: Pipeline, call: ModelCall) -> None:
    pipeline.origin.made_under, pipeline.origin.messages = call.made_under, call.messages


def _for_later(pipeline: Pipeline, call: ModelCall, draft: BaseMessage, around: Around) -> Callable[[], None]:
    """With copies, since the application goes on to change its history and its answer."""
    pipeline = replace(pipeline, shadow=None, origin=replace(pipeline.origin))
    call = replace(call, messages=[message.model_copy() for message in call.messages])
    draft = draft.model_copy(update={"response_metadata": dict(draft.response_metadata)})
    around = around._replace(input=dict(around.input)) if isinstance(around.input, Mapping) else around

    def judge_and_report() -> None:
        with closing(sampler_for(pipeline, call)) as sampler:
            verdict = run(judge(pipeline, sampler, draft, around)).verdict
        run(pipeline.report(verdict))

    return judge_and_report


def _with_spans_in(text: str, judgement: Judgement) -> Judgement:
    """Reasoning before the answer is not scored, but it is in the message."""
    verdict, _, trace = judgement
    if not verdict.sentences or not trace or not (shift := len(text) - len(trace.answer.text)):
        return judgement
    moved = [
        each.model_copy(update={"start": each.start + shift, "end": each.end + shift}) for each in verdict.sentences
    ]
    return judgement._replace(verdict=verdict.model_copy(update={"sentences": moved}))
