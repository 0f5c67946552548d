"""Keeps the guard from overloading a server, across threads and event loops."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

from sar_guard.core import workers
from sar_guard.core.errors import ScoringError
from sar_guard.core.waiting import Deadline, OutOfTimeError, Steps, Wait

T = TypeVar("T")

FAILED_CALLS_TO_STOP = 5
PAUSE_SECONDS = 1.0
ABANDONED_SECONDS = 2.0
LONGEST_TRIAL_SECONDS = 10.0  # One that hangs must not keep the others out for good.


class Gate:
    """A semaphore that sync and async callers share, first come first served."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._waiting: deque[Future[None]] = deque()
        self._lock = threading.RLock()

    def holding(self, start: Callable[[], Steps[T]], deadline: Deadline) -> Steps[T]:
        """Runs the steps in one of the places."""
        yield from self._enter(deadline)
        abandoned = None
        try:
            return (yield from start())
        except OutOfTimeError as error:
            abandoned = error.abandoned
            raise
        finally:
            if abandoned:
                workers.start(partial(self._leave_after, abandoned))
            else:
                self._leave()

    def _leave_after(self, abandoned: Future[Any]) -> None:
        """A sync request cannot be cancelled, and one that drips may never end."""
        wait([abandoned], ABANDONED_SECONDS)
        self._leave()

    def _enter(self, deadline: Deadline) -> Steps[None]:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            turn: Future[None] = Future()
            self._waiting.append(turn)

        async def suspend() -> None:
            await asyncio.wrap_future(turn)

        try:
            yield from Wait(turn.result, suspend, deadline)
        except BaseException:
            if not turn.cancel():  # Its turn came just as it gave up.
                self._leave()
            raise

    def _leave(self) -> None:
        with self._lock:
            while self._waiting:
                if (turn := self._waiting.popleft()).set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            self._free += 1


class ServerDownError(ScoringError):
    pass


class Breaker:
    """After several calls in a row met an outage, lets one trial call through at a time, with a pause between."""

    def __init__(self) -> None:
        self._failures = 0
        self._next_trial = 0.0
        self._lock = threading.RLock()

    @property
    def is_open(self) -> bool:
        return self._failures >= FAILED_CALLS_TO_STOP

    def admit(self) -> bool:
        """Whether the admitted call is a trial, which must be recorded however it ends."""
        with self._lock:
            if not self.is_open:
                return False
            if time.monotonic() < self._next_trial:
                raise ServerDownError("the server is down, so it is not asked until a trial call succeeds")
            self._next_trial = time.monotonic() + LONGEST_TRIAL_SECONDS
            return True

    def record(self, *, healthy: bool | None, trial: bool) -> None:
        """None says that the call ended before it learnt anything."""
        with self._lock:
            if healthy is None:
                self._next_trial = 0.0 if trial else self._next_trial
                return
            self._failures = 0 if healthy else self._failures + 1
            if trial or self._failures == FAILED_CALLS_TO_STOP:
                self._next_trial = time.monotonic() + PAUSE_SECONDS
