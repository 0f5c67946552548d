"""Chooses the wrapper for what `SARGuard.wrap` was given."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import AddableDict, Runnable, RunnableGenerator

from sar_guard.adapters.langchain.chain_parts import Unbound, find_models, unbind
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.guarded_chain import GuardedRunnable
from sar_guard.adapters.langchain.guarded_model import GuardedChatModel
from sar_guard.adapters.langchain.messages import get_verdict
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.engine.engine import Pipeline
from sar_guard.engine.live_call import unguarded
from sar_guard.engine.profile_settings import refuse_mismatch


def wrap(
    pipeline: Pipeline, runnable: Runnable[Any, Any], model: Runnable[Any, Any] | None, include_verdict: bool
) -> Runnable[Any, Any]:
    if not isinstance(runnable, Runnable):
        raise TypeError(f"wrap takes a chat model or another Runnable, not a {type(runnable).__name__}")
    if pipeline.settings.policy.can_review:
        raise ValueError("Review() pauses an agent, so it needs create_agent(..., middleware=[guard.middleware()])")
    unbound = unbind(runnable)
    if unbound.is_chat_model:
        if model is not None and unbind(model).runnable is not unbound.runnable:
            raise ValueError("model= names the model inside a chain; a chat model is sampled itself")
        guarded = guard_model(pipeline, unbound)
        return guarded | RunnableGenerator(_beside_verdict, _abeside_verdict) if include_verdict else guarded
    models = find_models(runnable) if model is None else models_in(pipeline, model)
    if not models:
        raise ValueError("no chat model was found in this Runnable; name it: guard.wrap(chain, model=llm)")
    if len({id(found.runnable) for found in models}) == 1:  # Of several, only the judged one must be fit to sample.
        _check(pipeline, models[0])
    return GuardedRunnable(runnable, pipeline, models, named_model=model is not None, include_verdict=include_verdict)


def guard_model(pipeline: Pipeline, unbound: Unbound) -> Runnable[Any, Any]:
    _check(pipeline, unbound)
    return unbound.configured(GuardedChatModel.around(unbound, pipeline))


def models_in(pipeline: Pipeline, model: Runnable[Any, Any]) -> list[Unbound]:
    """What the user named as the model: it may have bindings, retries or fallbacks."""
    models = find_models(model) if isinstance(model, Runnable) else []
    if not models:
        raise TypeError(f"the model must be a LangChain chat model, not a {type(model).__name__}")
    for found in models:
        _check(pipeline, found)
    return models


def _check(pipeline: Pipeline, model: Unbound) -> None:
    call = unguarded(ModelCall(model.runnable, [], kwargs=model.kwargs))
    client_of(call.model).check(call, logprobs=pipeline.settings.needs_logprobs)
    if pipeline.profile:
        refuse_mismatch(pipeline.profile, **call.made_under)


def _with_its_verdict(message: BaseMessage) -> AddableDict:
    verdict = get_verdict(message)
    return AddableDict(output=message, verdict=verdict) if verdict else AddableDict(output=message)


def _beside_verdict(messages: Iterator[BaseMessage]) -> Iterator[AddableDict]:
    yield from map(_with_its_verdict, messages)


async def _abeside_verdict(messages: AsyncIterator[BaseMessage]) -> AsyncIterator[AddableDict]:
    async for message in messages:
        yield _with_its_verdict(message)
