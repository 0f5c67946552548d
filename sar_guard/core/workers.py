"""Threads for work that may be abandoned.

Not a bounded pool: calls stuck on a dead server would fill it, and keep the process from exiting. An idle thread
waits a moment for more work, since starting one costs more than all else that a guard does itself.
"""

import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

_IDLE_SECONDS = 2.0

_Inbox = SimpleQueue[Callable[[], object]]
_idle: list[_Inbox] = []


def after_fork(reset: Callable[[], object]) -> None:
    """A child has none of its parent's threads, so it must forget what they held."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


after_fork(_idle.clear)


def start(work: Callable[[], object]) -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="sar-guard", daemon=True).start()
    inbox.put(work)


def _serve(inbox: _Inbox) -> None:
    inbox.get()()
    while True:
        _idle.append(inbox)
        try:
            work = inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            try:
                return _idle.remove(inbox)
            except ValueError:  # Taken just now, so its work is on the way.
                work = inbox.get()
        work()
        del work  # It holds the call's texts.
