"""Sends the guard's requests as the app's own was sent: through its HTTP client, with its headers and its query."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache, partial
from typing import Any, TypeVar

from openai import DefaultAsyncHttpxClient, DefaultHttpxClient

from sar_guard.adapters.openai import _private
from sar_guard.core.json_text import to_json
from sar_guard.core.urls import is_url
from sar_guard.core.waiting import Deadline, Wait
from sar_guard.wire.link import Lines, Link, StatusError, on_loop, parsed

T = TypeVar("T")

_OF_ONE_REQUEST = ("content-length", "idempotency-key")
_ENDS_OF_KEY_HEADERS = ("authorization", "key")
_SHORTEST_SECRET = 5  # "none" and "x" stand in for a key.


def library_of(value: object) -> Any:
    """httpx2, or httpx where the app brought such a client."""
    return _library_of_class(type(value))


def _library_of_class(kind: type) -> Any:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return sys.modules[next(name for name in packages if name in ("httpx", "httpx2"))]


@cache
def _trusted() -> Any:
    """Reading the certificates takes longer than many a request."""
    return _library_of_class(DefaultHttpxClient).create_ssl_context()


def from_a_thread(
    http: Any,
    loop: asyncio.AbstractEventLoop | None,
    work: Callable[[Any], Coroutine[Any, Any, T]],
    deadline: Deadline | None,
) -> T:
    """An async client's connections belong to the app's loop, which may have ended, or may wait for this thread."""

    async def with_a_new_client() -> T:
        async with DefaultAsyncHttpxClient(verify=_trusted()) as new:
            return await work(new)

    if loop and not _private.is_a_default_client(http):
        return on_loop(loop, partial(work, http), deadline)
    with ThreadPoolExecutor(1) as thread:  # This thread may already run a loop, as in a notebook.
        return thread.submit(copy_context().run, asyncio.run, with_a_new_client()).result()


class RequestLink(Link):
    def __init__(self, http: Any, request: Any, route: str, options: Mapping[str, Any]) -> None:
        self._http, self._request, self._options = http, request, options
        self._base_url = str(request.url.copy_with(query=None)).removesuffix(f"/{route}")
        self._library = library_of(request)
        self.loop = asyncio.get_running_loop() if isinstance(http, self._library.AsyncClient) else None
        self.reply_headers: Mapping[str, str] = {}
        """Those that came with the draft."""

    @property
    def base_url(self) -> str:
        return self._base_url

    def secrets(self) -> list[str]:
        headers = self._request.headers.items()
        keys = [value.rpartition(" ")[2] for name, value in headers if name.endswith(_ENDS_OF_KEY_HEADERS)]
        return [key for key in (*keys, self._request.url.password) if len(key) >= _SHORTEST_SECRET]

    def ask(self, path: str, body: object, deadline: Deadline | None, seconds: float | None = None) -> Wait[Any]:
        # A redirect would take a key in a header of the app's own to another host.
        options = {**self._options, **({"follow_redirects": False} if deadline else {})}

        def request() -> Any:
            return self._request_for(path, body, seconds or (deadline.remaining() if deadline else None))

        def ask_through(http: Any) -> Any:
            with self._as_failures():
                return parsed(self._checked(http.send(request(), **options), deadline).content)

        def ask() -> Any:
            try:
                return ask_through(self._http)
            except (ConnectionError, RuntimeError):
                if not (deadline and self._http.is_closed and _private.is_a_default_client(self._http)):
                    raise
            with DefaultHttpxClient(verify=_trusted()) as new:  # Shadow mode outlasts the app's `with` block.
                return ask_through(new)

        async def ask_async(http: Any) -> Any:
            with self._as_failures():
                return parsed(self._checked(await http.send(request(), **options), deadline).content)

        if not self.loop:
            return Wait(ask, deadline=deadline)
        blocking = partial(from_a_thread, self._http, self.loop, ask_async, deadline)
        return Wait(blocking, partial(ask_async, self._http), deadline)

    def open(self, path: str, body: object) -> Wait[Lines]:
        send = partial(self._http.send, self._request_for(path, body, None), stream=True, **self._options)

        def opened() -> Lines:
            with self._as_failures():
                if not (reply := send()).is_success:
                    reply.read()
            return _Lines(self._checked(reply, None), self)

        async def opened_async() -> Lines:
            with self._as_failures():
                if not (reply := await send()).is_success:
                    await reply.aread()
            return _Lines(self._checked(reply, None), self)

        return Wait(opened, opened_async)

    @contextmanager
    def _as_failures(self) -> Iterator[None]:
        """The cause is what the app's client expects to see."""
        try:
            yield
        except self._library.TimeoutException as error:
            raise TimeoutError from error
        except self._library.RequestError as error:
            raise ConnectionError from error

    def _request_for(self, path: str, body: object, seconds: float | None) -> Any:
        own = self._request
        timeout = {"timeout": self._library.Timeout(seconds).as_dict()} if seconds else {}
        return self._library.Request(
            "GET" if body is None else "POST",
            self._library.URL(path if is_url(path) else f"{self._base_url}/{path}", query=own.url.query or None),
            headers=[(name, value) for name, value in own.headers.multi_items() if name not in _OF_ONE_REQUEST],
            content=None if body is None else to_json(body),
            extensions={**own.extensions, **timeout},
        )

    def _checked(self, reply: Any, deadline: Deadline | None) -> Any:
        if deadline is None:  # Only the app's own request has none.
            self.reply_headers = reply.headers
        if not reply.is_success:
            raise StatusError(reply.status_code, reply.content, reply.headers)
        return reply


class _Lines(Lines):
    """httpx's own lines also end at characters that JSON may hold, such as U+2028."""

    def __init__(self, reply: Any, link: RequestLink) -> None:
        self._reply, self._as_failures = reply, link._as_failures
        self._blocks: Any = reply.aiter_bytes() if link.loop else reply.iter_bytes()
        self._lines: list[bytes] = []

    def next(self) -> Wait[bytes | None]:
        def line() -> bytes | None:
            with self._as_failures():
                while self._lacks_a_line() and (block := next(self._blocks, None)) is not None:
                    self._add(block)
            return self._lines.pop(0) if self._lines else None

        async def line_async() -> bytes | None:
            blocks: AsyncIterator[bytes] = self._blocks
            with self._as_failures():
                while self._lacks_a_line() and (block := await anext(blocks, None)) is not None:
                    self._add(block)
            return self._lines.pop(0) if self._lines else None

        return Wait(line, line_async)

    def close(self) -> Wait[None]:
        return Wait(self._reply.close, self._reply.aclose)

    def _lacks_a_line(self) -> bool:
        return not self._lines or not self._lines[0].endswith((b"\n", b"\r"))

    def _add(self, block: bytes) -> None:
        self._lines = (b"".join(self._lines) + block).splitlines(keepends=True)
