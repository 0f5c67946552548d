"""Lets sync and async calls share all logic but the waiting.

Logic is a generator that yields a `Wait` wherever it would block. `run` and `arun` do the waiting.
"""

import asyncio
import atexit
import time
from collections.abc import Callable, Coroutine, Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar, cast

from sar_guard.core import workers
from sar_guard.core.errors import ScoringError

T = TypeVar("T")

_EXIT_GRACE_SECONDS = 5.0


class OutOfTimeError(ScoringError):
    abandoned: Future[Any] | None = None
    """The work of a sync caller, which goes on in its thread."""


class Deadline:
    """Seconds that begin to run out at `start`. Work may begin before that, beside the app's own request."""

    def __init__(self, seconds: float, work: str) -> None:
        self._seconds = min(seconds, 1e6)  # More overflows a socket's timeout.
        self._work = work
        self._end: float | None = None

    def start(self) -> "Deadline":
        if self._end is None:
            self._end = time.monotonic() + self._seconds
        return self

    def remaining(self) -> float:
        left = self._seconds if self._end is None else self._end - time.monotonic()
        if left <= 0:
            raise OutOfTimeError(f"timed out: {self._work} took over {self._seconds:g} s (see timeout=)")
        return left

    @property
    def is_half_gone(self) -> bool:
        return self._end is not None and self._end - time.monotonic() < self._seconds / 2

    def allow(self, seconds: float) -> None:
        """At least so many, if they have not begun to run out."""
        if self._end is None:
            self._seconds = min(max(self._seconds, seconds), 1e6)

    @contextmanager
    def paused(self) -> Iterator[None]:
        end, began = self._end, time.monotonic()
        self.remaining()
        self._end = None
        try:
            yield
        finally:
            if self._end is None and end is not None:  # Else its caller has given up meanwhile.
                self._end = end + time.monotonic() - began

    def expire(self) -> None:
        self._end = float("-inf")


current_deadline: ContextVar[Deadline | None] = ContextVar("sar_guard_deadline", default=None)


def untimed() -> AbstractContextManager[None]:
    """For loading a model, which the guard's timeout leaves out."""
    return deadline.paused() if (deadline := current_deadline.get()) else nullcontext()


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

    @classmethod
    def only_async(cls, awaitable: Callable[[], Coroutine[Any, Any, T]], deadline: Deadline | None) -> "Wait[T]":
        def refuse() -> T:
            raise RuntimeError("this call needs an event loop")

        return cls(refuse, awaitable, deadline)

    def __iter__(self) -> "Steps[T]":
        return cast(T, (yield self))

    def block(self) -> T:
        if self.deadline is None:
            return self.blocking()
        self.deadline.remaining()
        work = _in_thread(self.blocking, self.deadline)
        try:
            while not work.done():
                with suppress(TimeoutError):
                    work.exception(self.deadline.remaining())
        except BaseException as error:
            self.deadline.expire()
            if isinstance(error, OutOfTimeError):
                error.abandoned = work
            raise
        return work.result()

    async def suspend(self) -> T:
        if self.deadline is None:
            return await (self.awaitable() if self.awaitable else asyncio.wrap_future(_in_thread(self.blocking)))
        self.deadline.remaining()
        work: asyncio.Future[T]
        if self.awaitable:
            work = asyncio.create_task(self.awaitable())
        else:
            work = asyncio.wrap_future(_in_thread(self.blocking, self.deadline))
        try:
            while not work.done():
                await asyncio.wait([work], timeout=self.deadline.remaining())
        except BaseException:
            self.deadline.expire()
            _abandon(work)
            raise
        return work.result()


Steps = Generator[Wait[Any], Any, T]


def sleep(seconds: float) -> Wait[None]:
    return Wait(lambda: time.sleep(seconds), lambda: asyncio.sleep(seconds))


class Job:
    """Steps that run beside the caller's: in a thread, or for an async caller in a task."""

    def __init__(self, work: Future[None] | asyncio.Task[None]) -> None:
        self._work = work

    @classmethod
    def start(cls, steps: Steps[None]) -> Wait["Job"]:
        async def as_task() -> Job:
            return cls(asyncio.create_task(arun(steps)))

        return Wait(lambda: cls(_in_thread(lambda: run(steps))), as_task)

    def join(self) -> Wait[None]:
        async def finish() -> None:
            await asyncio.wrap_future(self._work)

        return Wait(self._work.result, finish)

    def cancel(self) -> None:
        """A thread is not stopped by this, but by the end of its deadline."""
        if isinstance(self._work, asyncio.Task):
            _abandon(self._work)


def together(all_steps: Sequence[Steps[T]]) -> Steps[list[T]]:
    """Their results, in order."""
    if len(all_steps) == 1:
        return [(yield from all_steps[0])]
    results: dict[int, T] = {}

    def keep(index: int) -> Steps[None]:
        results[index] = yield from all_steps[index]

    jobs: list[Job] = []
    try:
        for index in range(len(all_steps)):
            jobs.append((yield from Job.start(keep(index))))
        for job in jobs:
            yield from job.join()
    finally:
        for job in jobs:
            job.cancel()
    return [results[index] for index in range(len(all_steps))]


def _abandon(work: asyncio.Future[Any]) -> None:
    work.cancel()
    work.add_done_callback(lambda done: done.cancelled() or done.exception())  # Else asyncio logs it as lost.


_running: set[Future[Any]] = set()
workers.after_fork(_running.clear)


def _in_thread(function: Callable[[], T], deadline: Deadline | None = None) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        current_deadline.set(deadline)
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    _running.add(future)
    future.add_done_callback(_running.discard)
    workers.start(partial(copy_context().run, work))
    return future


@atexit.register
def _let_abandoned_work_end() -> None:
    # A daemon thread that is inside torch when the interpreter exits aborts the process.
    wait(_running.copy(), _EXIT_GRACE_SECONDS)


# Both resume the steps outside `except`, or a later error would carry the earlier one, which may quote a draft.


def run(steps: Steps[T]) -> T:
    resume = partial(next, steps)
    with closing(steps):
        while True:
            try:
                step = resume()
            except StopIteration as done:
                return cast(T, done.value)
            try:
                resume = partial(steps.send, step.block())
            except Exception as error:
                resume = partial(steps.throw, error)


async def arun(steps: Steps[T]) -> T:
    resume = partial(next, steps)
    with closing(steps):
        while True:
            try:
                step = resume()
            except StopIteration as done:
                return cast(T, done.value)
            try:
                resume = partial(steps.send, await step.suspend())
            except Exception as error:
                resume = partial(steps.throw, error)
