"""HTTP to an upstream server. It follows no redirect, and keeps no cookie."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import aiohttp

from sar_guard.core.errors import ScoringError
from sar_guard.core.json_text import to_json
from sar_guard.core.urls import is_url
from sar_guard.core.waiting import Deadline, Wait
from sar_guard.wire.link import Lines, Link, StatusError, on_loop, parsed
from sar_guard.wire.target import LinkedModel

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 2  # Servers close an idle connection after 5, and a request that meets that would be lost.
_LONGEST_EVENT = 2**22
_JSON = "application/json"


class Pool:
    """The connections to one server."""

    def __init__(self, base_url: str, seconds: float) -> None:
        self.base_url = base_url.rstrip("/")
        self.loop: asyncio.AbstractEventLoop | None = None
        self._seconds = seconds
        self._session: aiohttp.ClientSession | None = None

    async def ask(self, path: str, body: object, key: str, seconds: float | None = None) -> Any:
        async with await self.open(path, body, key, seconds) as reply:
            with _as_connection_error():
                return parsed(await reply.read())

    async def open(self, path: str, body: object, key: str, seconds: float | None = None) -> aiohttp.ClientResponse:
        method, content = ("GET", None) if body is None else ("POST", to_json(body))
        return await self._send(method, path, content, _JSON, key, seconds)

    async def relay(
        self, method: str, path: str, content: bytes | None, content_type: str | None, key: str
    ) -> tuple[int, str, bytes]:
        async with await self._send(method, path, content or None, content_type or _JSON, key, None) as reply:
            with _as_connection_error():
                return reply.status, reply.headers.get("content-type", _JSON), await reply.read()

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    async def _send(
        self, method: str, path: str, content: bytes | None, content_type: str, key: str, seconds: float | None
    ) -> aiohttp.ClientResponse:
        if self._session is None:  # Made on first use, as it belongs to the running loop.
            self.loop = asyncio.get_running_loop()
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                read_bufsize=_LONGEST_EVENT // 2,
            )
        with _as_connection_error():
            reply = await self._session.request(
                method,
                path if is_url(path) else f"{self.base_url}/{path}",
                data=content,
                headers={"content-type": content_type} | ({"authorization": f"Bearer {key}"} if key else {}),
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=seconds or self._seconds, sock_connect=_CONNECT_SECONDS),
            )
            if reply.status >= 300:
                async with reply:
                    raise StatusError(reply.status, await reply.read(), reply.headers)
        return reply


@dataclass(frozen=True)
class Upstream(Link, LinkedModel):
    """A server and its key. As a reroute target or a second opinion, `model` replaces the request's own."""

    pool: Pool
    key: str = field(repr=False)
    model: str | None = None

    @property
    def base_url(self) -> str:
        return self.pool.base_url

    def link_beside(self, first: Link | None) -> Link:
        if self.pool.loop is None and isinstance(first, Upstream):  # Shadow mode may be the first to ask it.
            self.pool.loop = first.pool.loop
        return self

    def secrets(self) -> list[str]:
        return [self.key]

    def ask(self, path: str, body: object, deadline: Deadline | None, seconds: float | None = None) -> Wait[Any]:
        work = partial(self.pool.ask, path, body, self.key, seconds)

        def from_a_thread() -> Any:
            if self.pool.loop is None:
                raise ScoringError("the service's upstream server can be asked only while the service runs")
            return on_loop(self.pool.loop, work, deadline)

        return Wait(from_a_thread, work, deadline)

    def open(self, path: str, body: object) -> Wait[Lines]:
        async def opened() -> Lines:
            return _Lines(await self.pool.open(path, body, self.key))

        return Wait.only_async(opened, None)


class _Lines(Lines):
    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        self._reply = reply

    def next(self) -> Wait[bytes | None]:
        async def line() -> bytes | None:
            with _as_connection_error():
                return await self._reply.content.readline() or None

        return Wait.only_async(line, None)

    def close(self) -> Wait[None]:
        async def release() -> None:
            self._reply.release()

        return Wait.only_async(release, None)


@contextmanager
def _as_connection_error() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError):
        raise ConnectionError from None
