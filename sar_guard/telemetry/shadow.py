"""Shadow mode: a share of the calls is judged after it has been answered."""

import random
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from numbers import Real

from sar_guard.telemetry.backlog import Backlog

QUEUED = "shadow mode: the answer is scored in the background"
NOT_CHOSEN = "shadow mode: this call is not in the share that is scored"
DROPPED = "shadow mode: the queue is full"
SHADOW_REASONS = (QUEUED, NOT_CHOSEN, DROPPED)

_QUEUE_SIZE = 256
_THREADS = 4


class Shadow:
    def __init__(self, share: object) -> None:
        if share is False or not isinstance(share, Real):
            raise TypeError(f"shadow must be the share of calls to score, such as 0.1, not {share!r}")
        if not 0 <= float(share) <= 1:
            raise ValueError(f"shadow must be from 0 to 1, not {share}")
        self._share = float(share)
        self._chance = random.SystemRandom()  # Forked workers must not all choose alike.
        self.backlog = Backlog("shadow", _QUEUE_SIZE, _THREADS)

    def chooses(self) -> bool:
        return self.draws(self._share)

    def draws(self, share: float) -> bool:
        return self._chance.random() < share

    def offer(self, prepare: Callable[[], Callable[[], object]]) -> str:
        """`prepare` runs now if the call is chosen, and what it returns runs later. The result says which."""
        if not self.chooses():
            return NOT_CHOSEN
        return QUEUED if self.backlog.add(partial(copy_context().run, prepare())) else DROPPED
