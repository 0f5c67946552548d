"""The way to a server, as an adapter presents it, and the errors that it raises."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from types import SimpleNamespace
from typing import Any, TypeVar

from sar_guard.backends.faults import JunkReplyError
from sar_guard.core.waiting import Deadline, Wait

T = TypeVar("T")

_LONGEST_ERROR = 2**16


class StatusError(Exception):
    """With the attributes of OpenAI's own, which is how faults are read."""

    def __init__(self, status: int, content: bytes, headers: Mapping[str, str]) -> None:
        super().__init__(f"HTTP {status}")
        self.status_code, self.response = status, SimpleNamespace(headers=headers)
        text = content[:_LONGEST_ERROR].decode(errors="replace")
        try:
            self.body = json.loads(text)
        except (RecursionError, ValueError):
            self.body = text


FAILURES = (StatusError, JunkReplyError, ConnectionError, TimeoutError)


class Lines(ABC):
    """A streamed reply."""

    @abstractmethod
    def next(self) -> Wait[bytes | None]:
        """None at the end."""

    @abstractmethod
    def close(self) -> Wait[None]:
        """Before the end this drops the connection, which is how a server learns to stop."""


class Link(ABC):
    """Its requests raise only `FAILURES`. Shadow mode makes them from a thread, after the call has ended."""

    @property
    @abstractmethod
    def base_url(self) -> str:
        """With no slash at its end."""

    @abstractmethod
    def secrets(self) -> list[str]: ...

    @abstractmethod
    def ask(self, path: str, body: object, deadline: Deadline | None, seconds: float | None = None) -> Wait[Any]:
        """The JSON reply to a POST, or with no body to a GET. `path` is under the base URL, or is a whole URL."""

    @abstractmethod
    def open(self, path: str, body: object) -> Wait[Lines]: ...


def on_loop(
    loop: asyncio.AbstractEventLoop, work: Callable[[], Coroutine[Any, Any, T]], deadline: Deadline | None
) -> T:
    """From a thread, for a connection that belongs to that loop."""
    if loop.is_closed():
        raise ConnectionError
    future = asyncio.run_coroutine_threadsafe(work(), loop)
    try:
        return future.result(deadline.remaining() if deadline else None)
    finally:
        future.cancel()


def parsed(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (RecursionError, ValueError):
        raise JunkReplyError from None
