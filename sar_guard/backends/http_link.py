"""HTTP to the upstream server. It follows no redirect, and keeps no cookie."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any

import aiohttp

from sar_guard.backends.faults import JunkReplyError
from sar_guard.core.json_text import to_json
from sar_guard.core.urls import is_url

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 2  # Servers close an idle connection after 5, and a request that meets that would be lost.
_LONGEST_ERROR = 2**16
_LONGEST_EVENT = 2**22


class StatusError(Exception):
    """With the attributes of OpenAI's own, which is how faults are read."""

    def __init__(self, status: int, text: str, headers: Mapping[str, str]) -> None:
        super().__init__(f"HTTP {status}")
        self.status_code, self.response = status, SimpleNamespace(headers=headers)
        try:
            self.body = json.loads(text)
        except (RecursionError, ValueError):
            self.body = text


FAILURES = (StatusError, JunkReplyError, ConnectionError, TimeoutError)


class Link:
    def __init__(self, base_url: str, seconds: float) -> None:
        self.base_url = base_url.rstrip("/")
        self._seconds = seconds
        self._session: aiohttp.ClientSession | None = None

    async def ask(self, path: str, body: object, key: str, seconds: float | None = None) -> Any:
        async with self._request(path, body, key, seconds) as reply:
            return _parsed(await reply.read())

    async def events(self, path: str, body: object, key: str) -> AsyncGenerator[Any, None]:
        async with self._request(path, body, key, None) as reply:
            async for line in reply.content:
                name, _, data = line.strip().partition(b":")
                if name == b"error":  # llama.cpp's
                    raise JunkReplyError
                if name == b"data" and data.strip() not in (b"[DONE]", b""):
                    yield _parsed(data)

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    @asynccontextmanager
    async def _request(
        self, path: str, body: object, key: str, seconds: float | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Leaving it early closes the connection, which is how a server learns to stop."""
        # Made on first use, as it belongs to the running loop.
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=_LONGEST_EVENT // 2,
        )
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                path if is_url(path) else f"{self.base_url}/{path}",
                data=None if body is None else to_json(body),
                headers={"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {}),
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=seconds or self._seconds, sock_connect=_CONNECT_SECONDS),
            ) as reply:
                if reply.status >= 300:
                    text = (await reply.read())[:_LONGEST_ERROR].decode(errors="replace")
                    raise StatusError(reply.status, text, reply.headers)
                yield reply
        except TimeoutError:
            raise
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError):
            raise ConnectionError from None


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (RecursionError, ValueError):
        raise JunkReplyError from None
