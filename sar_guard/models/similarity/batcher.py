"""Runs the texts of all calls under way through one model, in batches of bounded size.

Nobody waits for company: a batch takes what has queued while the one before it ran, oldest call first.
"""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sar_guard.core.errors import logger
from sar_guard.core.waiting import Deadline, OutOfTimeError, current_deadline
from sar_guard.models.forks import reset_in_child
from sar_guard.models.loading import is_out_of_memory
from sar_guard.models.passes import model_pass

Rows = NDArray[np.float32]
Forward = Callable[[list[Any]], Any]
"""Gives a row for each item, in its runtime's own kind of array."""

_BATCHES_BEFORE_GROWING = 100


@dataclass(eq=False)
class _Call:
    forward: Forward
    items: Sequence[Any]
    lengths: Sequence[int]
    alone: bool
    deadline: Deadline | None = field(default_factory=current_deadline.get)
    done: int = 0
    outputs: list[Any] = field(default_factory=list)
    error: Exception | None = None

    @property
    def is_over(self) -> bool:
        return self.error is not None or self.done == len(self.items)


class Batcher:
    """The callers take turns to run a batch, so there is no thread to stop or to lose in a fork."""

    def __init__(self, most_tokens: int, *, pads: bool) -> None:
        self._most_tokens = self._budget = most_tokens
        self._pads = pads
        self._since_shrinking = 0
        self._start_idle()
        reset_in_child(self, Batcher._start_idle)

    def _start_idle(self) -> None:
        self._calls: list[_Call] = []
        self._is_running = False
        self._changed = threading.Condition()

    def run(self, forward: Forward, items: Sequence[Any], lengths: Sequence[int], *, alone: bool = False) -> Rows:
        """A float32 row for each item. Calls with the same `forward` share batches, unless they are to be `alone`."""
        call = _Call(forward, items, lengths, alone)
        with self._changed:
            self._calls.append(call)
        try:
            while self._take_a_turn(call):
                pass
        finally:
            with self._changed:
                self._calls.remove(call)
        if call.error:
            raise call.error
        return self._join(call.outputs)

    def run_by_length(self, forward: Forward, items: Sequence[Any], lengths: Sequence[int]) -> Rows:
        """In batches of like length. The rows come back in the order of `items`."""
        order = np.argsort(lengths, kind="stable")[::-1]
        rows = self.run(forward, [items[index] for index in order], [lengths[index] for index in order])
        return rows[np.argsort(order)]

    def _one_pass(self) -> AbstractContextManager[None]:
        return model_pass()

    def _join(self, outputs: Sequence[Any]) -> Rows:
        return np.concatenate(outputs, dtype=np.float32)

    def _take_a_turn(self, call: _Call) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: call.is_over or not self._is_running)
            self._end_abandoned_calls()
            if call.is_over:
                return False
            batch = self._next_batch()
            self._is_running = True
        try:
            self._run(batch)
        finally:
            with self._changed:
                self._is_running = False
                self._changed.notify_all()
        return True

    def _end_abandoned_calls(self) -> None:
        """Anyone's, or a caller would work for one that has given up before it did its own."""
        for call in self._calls:
            try:
                if call.deadline and not call.is_over:
                    call.deadline.remaining()
            except OutOfTimeError as error:
                call.error = error
                self._changed.notify_all()

    def _next_batch(self) -> dict[_Call, int]:
        """How many items of which calls."""
        first, *others = (call for call in self._calls if not call.is_over)
        calls, budget = [first], float(self._budget)
        if first.alone:  # Even parts, so that the last is no small remainder.
            left = sum(first.lengths[first.done :])
            budget = min(budget, left / math.ceil(left / budget) + first.lengths[first.done])
        else:
            calls += [call for call in others if not call.alone and call.forward == first.forward]
        batch: dict[_Call, int] = {}
        rows = tokens = longest = 0
        for call in calls:
            for index in range(call.done, len(call.items)):
                rows, tokens, longest = rows + 1, tokens + call.lengths[index], max(longest, call.lengths[index])
                if batch and (rows * longest if self._pads else tokens) > budget:
                    return batch
                batch[call] = batch.get(call, 0) + 1
        return batch

    def _run(self, batch: dict[_Call, int]) -> None:
        first = next(iter(batch))
        items = [item for call, count in batch.items() for item in call.items[call.done : call.done + count]]
        try:
            with self._one_pass():
                outputs = first.forward(items)
        except Exception as error:
            if is_out_of_memory(error) and len(items) > 1:
                self._shrink(sum(sum(call.lengths[call.done : call.done + count]) for call, count in batch.items()))
            elif len(batch) == 1:
                first.error = error
            else:  # One call's fault must not be the others'.
                for call in batch:
                    call.alone = True
            return
        for (call, count), end in zip(batch.items(), accumulate(batch.values()), strict=True):
            call.outputs.append(outputs[end - count : end])
            call.done += count
        self._since_shrinking += 1
        if self._since_shrinking % _BATCHES_BEFORE_GROWING == 0:  # Another program may have given memory back.
            self._budget = min(2 * self._budget, self._most_tokens)

    def _shrink(self, tokens: int) -> None:
        self._budget, self._since_shrinking = max(1, tokens // 2), 0
        logger.warning("sar-guard: the similarity model ran out of memory; batches now hold %d tokens", self._budget)
