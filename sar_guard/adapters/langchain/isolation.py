"""Calls a model where no cache, callback, stream or tracer of the application can see it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from typing import Any, NamedTuple, TypeVar

from langchain_core.globals import get_debug
from langchain_core.language_models import BaseChatModel
from langchain_core.tracers import ConsoleCallbackHandler
from langsmith import tracing_context

from sar_guard.adapters.langchain import _private
from sar_guard.core.waiting import Deadline, Wait, current_deadline
from sar_guard.telemetry.origin import Origin
from sar_guard.telemetry.trace_context import hide_spans

T = TypeVar("T")


class Caller(NamedTuple):
    """The guarded call that a request is made for."""

    origin: Origin | None
    is_secret: bool = True
    """Else the reply is served whatever its verdict."""


current_call: ContextVar[Origin | None] = ContextVar("sar_guard_call", default=None)
_isolated_by: ContextVar[Caller | None] = ContextVar("sar_guard_caller", default=None)


@contextmanager
def as_current_call(origin: Origin) -> Iterator[None]:
    token = current_call.set(origin)
    try:
        yield
    finally:
        current_call.reset(token)


def outer_call() -> Origin | None:
    """For a guard that runs inside another's isolated request."""
    caller = _isolated_by.get()
    return caller.origin if caller else None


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
    blocking: Callable[[], T],
    awaitable: Callable[[], Awaitable[T]],
    deadline: Deadline | None = None,
    caller: Caller | None = None,
) -> Wait[T]:
    by = caller or Caller(current_call.get())

    async def suspend() -> T:
        return await in_context(_empty_context(by, deadline), awaitable)

    return Wait(lambda: _empty_context(by, deadline).run(blocking), suspend, deadline)


def isolated_stream(start: Callable[[], Iterator[T]], caller: Caller) -> Generator[T, None, None]:
    context = _empty_context(caller)
    stream = context.run(start)
    try:
        while (item := context.run(next, stream, None)) is not None:
            yield item
    finally:
        if close := getattr(stream, "close", None):
            context.run(close)


async def isolated_astream(start: Callable[[], AsyncIterator[T]], caller: Caller) -> AsyncGenerator[T, None]:
    context = _empty_context(caller)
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


def _empty_context(caller: Caller, deadline: Deadline | None = None) -> Context:
    context = _UNTRACED.copy()
    context.run(current_deadline.set, deadline)
    if (outer := _isolated_by.get()) and outer.is_secret:
        caller = caller._replace(is_secret=True)
    context.run(_isolated_by.set, caller)
    if caller.is_secret:
        context.run(hide_spans)
    return context
