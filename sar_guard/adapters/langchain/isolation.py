"""Calls a model where no cache, callback, stream or tracer of the application can see it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextvars import Context
from typing import Any, TypeVar

from langchain_core.globals import get_debug
from langchain_core.language_models import BaseChatModel
from langchain_core.tracers import ConsoleCallbackHandler
from langsmith import tracing_context

from sar_guard.adapters.langchain import _private
from sar_guard.core.waiting import Deadline, Wait, current_deadline

T = TypeVar("T")


class SilentConsole(ConsoleCallbackHandler):
    """Under `set_debug`, LangChain gives each run a console tracer, unless it has one of that class already."""

    ignore_llm = ignore_chat_model = ignore_chain = ignore_agent = ignore_retriever = ignore_retry = True


def quiet_copy(model: BaseChatModel, /, **settings: Any) -> BaseChatModel:
    """A copy that shares the model's client. Through a cache, K samples would be one text K times."""
    callbacks = [SilentConsole()] if get_debug() else None
    copy = model.model_copy(update={"cache": False, "callbacks": callbacks, "verbose": False, **settings})
    # No handler will read its description, and each copy would build one, under a lock that all models share.
    _private.set_description(copy, {"lc": 1, "type": "not_implemented", "id": [type(model).__name__]})
    return copy


def isolated(
    blocking: Callable[[], T], awaitable: Callable[[], Awaitable[T]], deadline: Deadline | None = None
) -> Wait[T]:
    async def suspend() -> T:
        return await in_context(_empty_context(deadline), awaitable)

    return Wait(lambda: _empty_context(deadline).run(blocking), suspend, deadline)


def isolated_stream(start: Callable[[], Iterator[T]]) -> Generator[T, None, None]:
    context = _empty_context()
    stream = context.run(start)
    try:
        while (item := context.run(next, stream, None)) is not None:
            yield item
    finally:
        if close := getattr(stream, "close", None):
            context.run(close)


async def isolated_astream(start: Callable[[], AsyncIterator[T]]) -> AsyncGenerator[T, None]:
    context = _empty_context()
    stream = context.run(start)
    try:
        while (item := await in_context(context, lambda: anext(stream, None))) is not None:
            yield item
    finally:
        if close := getattr(stream, "aclose", None):
            await in_context(context, close)


async def in_context(context: Context, start: Callable[[], Awaitable[T]]) -> T:
    # Only a task runs in a context of its own; a bare coroutine runs in that of whoever awaits it.
    async def work() -> T:
        return await start()

    return await asyncio.create_task(work(), context=context)


def _untraced_context() -> Context:
    """An empty context does not stop tracing that an environment variable turned on."""
    context = Context()
    switch = tracing_context(enabled=False)
    context.run(switch.__enter__)
    untraced = context.copy()
    context.run(switch.__exit__, None, None, None)
    return untraced


_UNTRACED = _untraced_context()


def _empty_context(deadline: Deadline | None = None) -> Context:
    context = _UNTRACED.copy()
    context.run(current_deadline.set, deadline)
    return context
