"""Chooses the wrapper for what `SARGuard.wrap` was given."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import AddableDict, Runnable, RunnableGenerator

from sar_guard.adapters.langchain.chain_parts import Unbound, find_models, unbind
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.guarded_chain import GuardedRunnable
from sar_guard.adapters.langchain.guarded_model import GuardedChatModel
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.core.verdict_of import get_verdict
from sar_guard.engine.engine import Engine
from sar_guard.engine.profile_settings import refuse_mismatch


def wrap(
    engine: Engine, runnable: Runnable[Any, Any], model: Runnable[Any, Any] | None, include_verdict: bool
) -> Runnable[Any, Any]:
    if not isinstance(runnable, Runnable):
        raise TypeError(
            f"wrap takes a chat model or another Runnable, or an openai client, not a {type(runnable).__name__}"
        )
    if engine.settings.policy.can_review:
        raise ValueError("Review() pauses an agent, so it needs create_agent(..., middleware=[guard.middleware()])")
    unbound = unbind(runnable)
    if unbound.is_chat_model:
        if model is not None and unbind(model).runnable is not unbound.runnable:
            raise ValueError("model= names the model inside a chain; a chat model is sampled itself")
        guarded = guard_model(engine, unbound)
        return guarded | RunnableGenerator(_beside_verdict, _abeside_verdict) if include_verdict else guarded
    models = find_models(runnable) if model is None else models_in(engine, model)
    if not models:
        raise ValueError("no chat model was found in this Runnable; name it: guard.wrap(chain, model=llm)")
    if len({id(found.runnable) for found in models}) == 1:  # Of several, only the judged one must be fit to sample.
        _check(engine, models[0])
    return GuardedRunnable(runnable, engine, models, named_model=model is not None, include_verdict=include_verdict)


def guard_model(engine: Engine, unbound: Unbound) -> Runnable[Any, Any]:
    _check(engine, unbound)
    return unbound.configured(GuardedChatModel.around(unbound, engine))


def models_in(engine: Engine, model: Runnable[Any, Any]) -> list[Unbound]:
    """What the user named as the model: it may have bindings, retries or fallbacks."""
    models = find_models(model) if isinstance(model, Runnable) else []
    if not models:
        raise TypeError(f"the model must be a LangChain chat model, not a {type(model).__name__}")
    for found in models:
        _check(engine, found)
    return models


def _check(engine: Engine, model: Unbound) -> None:
    client = client_of(ModelCall(model.runnable, [], kwargs=model.kwargs))
    client.check(logprobs=engine.text_plan.needs_logprobs)
    if profile := engine.settings.profile:
        refuse_mismatch(profile, **client.made_under())
    engine.check_second_opinion()


def _with_its_verdict(message: BaseMessage) -> AddableDict:
    verdict = get_verdict(message)
    return AddableDict(output=message, verdict=verdict) if verdict else AddableDict(output=message)


def _beside_verdict(messages: Iterator[BaseMessage]) -> Iterator[AddableDict]:
    yield from map(_with_its_verdict, messages)


async def _abeside_verdict(messages: AsyncIterator[BaseMessage]) -> AsyncIterator[AddableDict]:
    async for message in messages:
        yield _with_its_verdict(message)
