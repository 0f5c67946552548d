"""Lets sync and async calls share all logic but the waiting.

Logic is a generator that yields a `Wait` wherever it would block. `run` and `arun` do the waiting.
"""

import asyncio
import atexit
import threading
import time
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future, wait
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from sar_guard.errors import ScoringError

T = TypeVar("T")

_EXIT_GRACE_SECONDS = 5.0


class OutOfTimeError(ScoringError):
    pass


class Deadline:
    """The time that the guard may add to one call."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._end = time.monotonic() + seconds

    def remaining(self) -> float:
        left = self._end - time.monotonic()
        if left <= 0:
            raise self.expire()
        return min(left, threading.TIMEOUT_MAX)

    def expire(self) -> OutOfTimeError:
        self._end = 0.0
        return OutOfTimeError(f"timed out: sampling and scoring took over {self._seconds:g} s (see timeout=)")


current_deadline: ContextVar[Deadline | None] = ContextVar("sar_guard_deadline", default=None)


def stop_if_abandoned() -> None:
    """A thread cannot be killed, so long loops call this to end once nobody waits for them."""
    if deadline := current_deadline.get():
        deadline.remaining()


@dataclass(frozen=True)
class Wait(Generic[T]):
    """One blocking call. Without `awaitable`, async callers run `blocking` in a thread."""

    blocking: Callable[[], T]
    awaitable: Callable[[], Coroutine[Any, Any, T]] | None = None
    deadline: Deadline | None = None

    def __iter__(self) -> "Steps[T]":
        return cast(T, (yield self))

    def block(self) -> T:
        if self.deadline is None:
            return self.blocking()
        seconds = self.deadline.remaining()
        future = self._start_thread()
        try:
            finished, _ = wait([future], seconds)
        except BaseException:
            self.deadline.expire()
            raise
        if not finished:
            raise self.deadline.expire()
        return future.result()

    async def suspend(self) -> T:
        seconds = self.deadline.remaining() if self.deadline else None
        work: asyncio.Future[T]
        if self.awaitable:
            context = copy_context()
            context.run(current_deadline.set, self.deadline)
            work = asyncio.create_task(self.awaitable(), context=context)
        else:
            work = asyncio.wrap_future(self._start_thread())
        if self.deadline is None:
            return await work
        try:
            async with asyncio.timeout(seconds) as limit:
                return await work
        except asyncio.CancelledError:
            self.deadline.expire()
            raise
        except TimeoutError:
            if limit.expired():
                raise self.deadline.expire() from None
            raise

    def _start_thread(self) -> Future[T]:
        # Not a pool: calls stuck on a dead server would fill it, and keep the process from exiting.
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def work() -> None:
            current_deadline.set(self.deadline)
            try:
                future.set_result(self.blocking())
            except BaseException as error:
                future.set_exception(error)

        _running.add(future)
        future.add_done_callback(_running.discard)
        threading.Thread(target=copy_context().run, args=(work,), name="sar-guard", daemon=True).start()
        return future


Steps = Generator[Wait[Any], Any, T]

_running: set[Future[Any]] = set()


@atexit.register
def _let_abandoned_work_end() -> None:
    # A daemon thread that is inside torch when the interpreter exits aborts the process.
    wait(_running.copy(), _EXIT_GRACE_SECONDS)


def run(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                result = step.block()
            except Exception as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as done:
        return cast(T, done.value)


async def arun(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                result = await step.suspend()
            except Exception as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as done:
        return cast(T, done.value)
