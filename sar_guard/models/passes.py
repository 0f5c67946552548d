"""Every pass of a model runs under `model_pass`.

A fork waits for the passes under way, which may hold locks in native code that no child could release.
"""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_FORK_WAITS_SECONDS = 5.0
_OMP_PAUSE_SOFT = 1


class _Passes:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running: set[object] = set()
        self._forks = 0

    @contextmanager
    def one(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._forks)
            self._running.add(own := object())
        try:
            yield
        finally:
            with self._changed:
                self._running.discard(own)
                if not self._running:
                    self._changed.notify_all()

    def hold_for_fork(self) -> None:
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: not self._running, _FORK_WAITS_SECONDS)
        _dismiss_openmp_threads()

    def go_on_in_parent(self) -> None:
        with self._changed:
            self._forks = max(0, self._forks - 1)  # This module may have been imported in the middle of the fork.
            self._changed.notify_all()

    def go_on_in_child(self) -> None:
        self._changed, self._running, self._forks = threading.Condition(), set(), 0


def _dismiss_openmp_threads() -> None:
    """GNU OpenMP would wait in the child for this thread's helpers. Dismissed, they start again on demand."""
    with suppress(AttributeError, OSError):  # It comes with torch, and not with every build.
        ctypes.CDLL(None).omp_pause_resource_all(_OMP_PAUSE_SOFT)


_passes = _Passes()
model_pass = _passes.one

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_passes.hold_for_fork, after_in_parent=_passes.go_on_in_parent, after_in_child=_passes.go_on_in_child
    )
