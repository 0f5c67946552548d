"""A forked child has its parent's locks and queues, but none of the threads that would release and empty them."""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

_resets: WeakKeyDictionary[Any, Callable[[Any], object]] = WeakKeyDictionary()


def reset_in_child(owner: T, reset: Callable[[T], object]) -> None:
    """Call `reset(owner)` in every forked child, for as long as `owner` lives."""
    _resets[owner] = reset


class ForkSafeLock:
    """Is free in a child, whoever held it."""

    def __init__(self) -> None:
        self._renew()
        reset_in_child(self, ForkSafeLock._renew)

    def _renew(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _reset_all() -> None:
    for owner, reset in list(_resets.items()):
        reset(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
