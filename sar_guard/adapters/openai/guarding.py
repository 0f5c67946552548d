"""Stands in for the HTTP client inside an `openai` client. Every method of that sends through here."""

from functools import cache
from typing import Any

from sar_guard.adapters.openai.call import Call
from sar_guard.adapters.openai.link import library_of
from sar_guard.core.waiting import arun, run
from sar_guard.engine.engine import Engine


class Guarding:
    """It has no connections or settings of its own."""

    def __init__(self, inner: Any, engine: Engine) -> None:
        self.inner, self.engine = inner, engine

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("inner"), name)


class _Sync(Guarding):
    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        if (call := Call.of(self.engine, self.inner, request, options)) is None:
            return self.inner.send(request, stream=stream, **options)
        try:
            return run(call.reply())
        finally:
            run(call.close())

    def close(self) -> None:
        self.inner.close()


class _Async(Guarding):
    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        if (call := Call.of(self.engine, self.inner, request, options)) is None:
            return await self.inner.send(request, stream=stream, **options)
        try:
            return await arun(call.reply())
        finally:
            await arun(call.close())

    async def aclose(self) -> None:
        await self.inner.aclose()


def guarding(http: Any, engine: Engine) -> Guarding:
    library = library_of(http)
    bases = (_Async, library.AsyncClient) if isinstance(http, library.AsyncClient) else (_Sync, library.Client)
    return _class_of(bases)(http, engine)


@cache
def _class_of(bases: tuple[type, ...]) -> type[Guarding]:
    """The `openai` client insists on its library's own class."""
    return type("GuardedHttpClient", bases, {})
