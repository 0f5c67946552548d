"""Every use of a private part of LangChain or Langfuse. `test_private.py` fails when one changes."""

import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.base import LangSmithParams
from langchain_core.outputs import ChatResult
from langchain_core.runnables import Runnable, RunnableConfig

STREAMING_HANDLERS: tuple[type, ...]
V3_HANDLERS: tuple[type, ...]
try:
    from langchain_core.tracers._streaming import _StreamingCallbackHandler, _V2StreamingCallbackHandler

    STREAMING_HANDLERS = (_StreamingCallbackHandler, _V2StreamingCallbackHandler)
    V3_HANDLERS = (_V2StreamingCallbackHandler,)
except ImportError:  # Without them every handler is dropped, which loses tracing but leaks nothing.
    STREAMING_HANDLERS, V3_HANDLERS = (object,), ()

_DESCRIPTION = "_serialized"  # Where a model caches the description that it gives to handlers.

current_run: ContextVar[object] = ContextVar("sar_guard_run", default=None)


def cached_description(model: BaseChatModel) -> object:
    return vars(model).get(_DESCRIPTION)


def cache_description(model: BaseChatModel) -> None:
    getattr(model, _DESCRIPTION)


def forget_description(model: BaseChatModel) -> None:
    vars(model).pop(_DESCRIPTION, None)


def set_description(model: BaseChatModel, description: dict[str, Any]) -> None:
    vars(model)[_DESCRIPTION] = description


def tracing_params(model: BaseChatModel, /, **arguments: Any) -> LangSmithParams:
    return model._get_ls_params(**arguments)


def langfuse_span(handlers: Iterable[object], *run_ids: UUID | str | None) -> Any:
    """The span that Langfuse's handler has open for the first of these runs that has one."""
    kind = getattr(sys.modules.get("langfuse.langchain"), "CallbackHandler", ())
    open_runs = [getattr(handler, "_runs", {}) for handler in handlers if isinstance(handler, kind)]
    found = (runs.get(_as_uuid(run_id)) for run_id in run_ids for runs in open_runs)
    return getattr(next(filter(None, found), None), "_otel_span", None)


def _as_uuid(run_id: UUID | str | None) -> UUID | str | None:
    with suppress(ValueError):
        return UUID(str(run_id))
    return run_id


def arguments_of_create_agent() -> Mapping[str, Any]:
    """Of the call to it that is under way, if any. Middleware is shown neither its agent nor its neighbours."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("langchain.agents.factory", "create_agent"):
            return dict(frame.f_locals)
    return {}


class TracedChatModel(BaseChatModel):
    """Its `_stream` finds its run in `current_run`, and tracers get what `tracing_params` says."""

    def tracing_params(self, stop: list[str] | None, arguments: dict[str, Any]) -> LangSmithParams:
        return super()._get_ls_params(stop, **arguments)

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return self.tracing_params(stop, kwargs)

    def _generate_with_cache(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        with _as_current(run_manager):
            return super()._generate_with_cache(messages, stop, run_manager, **kwargs)

    async def _agenerate_with_cache(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        with _as_current(run_manager):
            return await super()._agenerate_with_cache(messages, stop, run_manager, **kwargs)


@contextmanager
def _as_current(run_manager: object) -> Iterator[None]:
    token = current_run.set(run_manager)
    try:
        yield
    finally:
        current_run.reset(token)


class TracedRunnable(Runnable[Any, Any]):
    """Runs a function as a run of its own. The function is given its input, `run_manager` and `config`."""

    def call_as_run(self, function: Callable[..., Any], value: Any, config: RunnableConfig | None) -> Any:
        return self._call_with_config(function, value, config)

    async def acall_as_run(
        self, function: Callable[..., Awaitable[Any]], value: Any, config: RunnableConfig | None
    ) -> Any:
        return await self._acall_with_config(function, value, config)

    def stream_as_run(
        self, function: Callable[..., Iterator[Any]], value: Any, config: RunnableConfig | None
    ) -> Iterator[Any]:
        return self._transform_stream_with_config(iter([value]), function, config)

    def astream_as_run(
        self, function: Callable[..., AsyncIterator[Any]], value: Any, config: RunnableConfig | None
    ) -> AsyncIterator[Any]:
        async def inputs() -> AsyncIterator[Any]:
            yield value

        return self._atransform_stream_with_config(inputs(), function, config)
