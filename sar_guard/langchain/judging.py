"""Hands a finished LangChain call to the pipeline."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from sar_guard.errors import ScoringError
from sar_guard.langchain.messages import get_verdict
from sar_guard.langchain.structure import Guarded
from sar_guard.pipeline import Judgement, Pipeline
from sar_guard.policy.actions import Raise
from sar_guard.sampling.call import ModelCall
from sar_guard.sampling.chat import ChatSampler
from sar_guard.sampling.faults import Fault
from sar_guard.sampling.replies import tool_calls_of
from sar_guard.waiting import Steps, run

_QUESTION_KEYS = ("question", "query", "input")


def sampler_for(pipeline: Pipeline, call: ModelCall) -> ChatSampler:
    return ChatSampler(unguarded(call), pipeline.sample_request(), pipeline.endpoints)


def judge(pipeline: Pipeline, sampler: ChatSampler, draft: BaseMessage, chain_input: Any = None) -> Steps[Judgement]:
    if pipeline.shadow:
        reason = pipeline.shadow.offer(lambda: _for_later(pipeline, sampler.call, draft, chain_input))
        return pipeline.skipped(reason, get_verdict(draft))
    _note(pipeline, sampler.call)
    sampler.answered(draft)
    inner, call = get_verdict(draft), sampler.call
    if inner and inner.action not in ("pass", "flag"):
        return pipeline.failed("an inner guard replaced the model's answer, so there is none to score", inner)
    called = [tool_call["name"] for tool_call in tool_calls_of(draft)]
    if called and (not call.structured or all(name in call.plain_tools for name in called)):
        return pipeline.skipped("the turn calls a tool, and tool calls are not scored")
    return (yield from pipeline.judge_call(sampler, lambda: _question(pipeline, call.messages, chain_input)))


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


def _for_later(pipeline: Pipeline, call: ModelCall, draft: BaseMessage, chain_input: Any) -> Callable[[], None]:
    """With copies, since the application goes on to change its history and its answer."""
    pipeline = replace(pipeline, shadow=None, origin=replace(pipeline.origin))
    call = replace(call, messages=[message.model_copy() for message in call.messages])
    draft = draft.model_copy(update={"response_metadata": dict(draft.response_metadata)})
    chain_input = dict(chain_input) if isinstance(chain_input, Mapping) else chain_input

    def judge_and_report() -> None:
        with closing(sampler_for(pipeline, call)) as sampler:
            verdict, _ = run(judge(pipeline, sampler, draft, chain_input))
        run(pipeline.report(verdict))

    return judge_and_report


def _question(pipeline: Pipeline, messages: list[BaseMessage], chain_input: Any) -> str:
    if pipeline.question:
        try:
            question = pipeline.question(messages, chain_input)
        except Exception as error:
            raise ScoringError(f"the question function raised {error!r:.200}") from error
        if not isinstance(question, str):
            raise ScoringError(f"the question function returned a {type(question).__name__}, not a string")
        return str(question)
    given = map(chain_input.get, _QUESTION_KEYS) if isinstance(chain_input, Mapping) else [chain_input]
    from_user = [m for m in messages if isinstance(m, HumanMessage) or getattr(m, "role", None) == "user"]
    last_turn = (from_user or messages)[-1].text if messages else ""
    return str(next((value for value in given if isinstance(value, str)), last_turn))
