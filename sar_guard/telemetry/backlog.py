"""Work that is done off a call's path: a bounded queue, which counts what it drops and is flushed at exit."""

import atexit
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from weakref import WeakSet

from sar_guard.core import workers
from sar_guard.core.errors import logger
from sar_guard.telemetry import _private

EXIT_SECONDS = 30.0

dropped_by_queue: Counter[str] = Counter(shadow=0)
_drop_watchers: list[Callable[[str, int], object]] = []
_all: "WeakSet[Backlog]" = WeakSet()


class Backlog:
    def __init__(self, name: str, size: int, threads: int = 1) -> None:
        self.name, self.dropped = name, 0
        self._size, self._most_threads = size, threads
        self._begin()
        _count_drops(name, 0)
        _all.add(self)

    def add(self, work: Callable[[], object], *, is_bounded: bool = True) -> bool:
        """False if the queue is full. It never waits."""
        with self._changed:
            has_room = not is_bounded or len(self._waiting) < self._size
            if has_room:
                self._waiting.append(work)
                if self._threads < self._most_threads:
                    workers.start(self._drain)
                    self._threads += 1
        if not has_room:
            self._drop("its queue is full")
        return has_room

    def flush(self, seconds: float | None = None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._threads, seconds)

    def _begin(self) -> None:
        self._waiting: deque[Callable[[], object]] = deque()
        self._threads, self.is_given_up = 0, False
        self._changed = threading.Condition()

    def _drain(self) -> None:
        while work := self._next():
            try:
                work()
            except BaseException as error:  # Were this thread to end, every flush would wait for ever.
                self._drop(f"{error!r:.200}")

    def _next(self) -> Callable[[], object] | None:
        with self._changed:
            if self._waiting:
                return self._waiting.popleft()
            self._threads -= 1
            self._changed.notify_all()
            return None

    def _drop(self, why: str) -> None:
        with self._changed:
            self.dropped += 1
            _count_drops(self.name, 1)
            count = self.dropped
        if count.bit_count() == 1:  # A flood of drops must not become a flood of warnings.
            logger.warning("sar-guard: %s dropped a record (%d so far): %s", self.name, count, why)


def watch_drops(watcher: Callable[[str, int], object]) -> None:
    """It is given a queue's name and a count: of the records dropped so far in this process, then of each new one."""
    _drop_watchers.append(watcher)
    for queue, count in dict(dropped_by_queue).items():
        watcher(queue, count)


def _count_drops(queue: str, count: int) -> None:
    dropped_by_queue[queue] += count
    for watcher in _drop_watchers:
        watcher(queue, count)


def _flush_all() -> None:
    end = time.monotonic() + EXIT_SECONDS
    # Shadow scoring feeds the sinks, so it goes first and leaves them time.
    for backlog in sorted(_all, key=lambda backlog: backlog.name != "shadow"):
        spare = EXIT_SECONDS / 6 if backlog.name == "shadow" else 0
        if not backlog.is_given_up and not backlog.flush(max(0, end - spare - time.monotonic())):
            backlog.is_given_up = True
            with backlog._changed:
                left = len(backlog._waiting) + backlog._threads
                backlog._waiting.clear()
            logger.warning("sar-guard: %s dropped %d records, as the program ended", backlog.name, left)


def _forget_the_parents_work() -> None:
    for backlog in _all:
        backlog._begin()


_private.before_threads_end(_flush_all)
atexit.register(_flush_all)  # For what the application's other threads have queued since.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_work)
