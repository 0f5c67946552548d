"""Batches across calls, and the memory of pairs."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sar_guard.core.waiting import Deadline, OutOfTimeError, current_deadline
from sar_guard.models.similarity import by_name
from sar_guard.models.similarity.batcher import Batcher, _Call
from sar_guard.models.similarity.pair_memory import PairMemory
from tests.support.tiny_models import save_encoder


class Doubler:
    """Holds its first batch until it is let go."""

    def __init__(self, most_items=99, held=False):
        self.batches, self.most_items, self.go = [], most_items, threading.Event()
        if not held:
            self.go.set()

    def __call__(self, items):
        self.batches.append(items)
        assert self.go.wait(30)
        if len(items) > self.most_items:
            raise MemoryError
        if -1 in items:
            raise ValueError("a bad item")
        return 2 * np.array(items)


def run(batcher, model, items, **options):
    return batcher.run(model, items, [10] * len(items), **options).tolist()


def behind_a_held_batch(*calls):
    """Each call's future, and the batches after the one that held them up."""
    batcher, model = Batcher(100, pads=False), Doubler(held=True)
    with ThreadPoolExecutor(len(calls) + 1) as pool:
        futures = []
        for items, options in [([0], {}), *calls]:
            futures.append(pool.submit(run, batcher, model, items, **options))
            while not model.batches or len(batcher._calls) < len(futures):
                time.sleep(0.001)
        model.go.set()
    return futures[1:], model.batches[1:]


def test_calls_that_queue_share_a_batch_and_each_gets_its_own_rows():
    futures, batches = behind_a_held_batch(([1, 2], {}), ([7], {"alone": True}), ([3], {}))

    assert [future.result() for future in futures] == [[2, 4], [14], [6]]
    assert batches == [[1, 2, 3], [7]]


def test_one_calls_fault_is_not_the_others():
    (good, bad), _ = behind_a_held_batch(([1, 2], {}), ([-1], {}))

    assert good.result() == [2, 4]
    assert "a bad item" in str(bad.exception())


@pytest.mark.parametrize(("pads", "sizes"), [(False, [4]), (True, [2, 2])])
def test_a_batch_is_capped_in_tokens_with_its_padding(pads, sizes):
    model = Doubler()
    Batcher(100, pads=pads).run(model, [1, 2, 3, 4], [50, 10, 10, 10])
    assert list(map(len, model.batches)) == sizes


def test_batches_shrink_when_memory_runs_out_and_grow_again_later(caplog):
    batcher, model = Batcher(80, pads=True), Doubler(most_items=3)

    assert run(batcher, model, list(range(8))) == list(range(0, 16, 2))
    assert list(map(len, model.batches)) == [8, 4, 2, 2, 2, 2]
    assert "ran out of memory" in caplog.text

    model.most_items = 99
    run(batcher, model, [1] * 1000)
    assert max(map(len, model.batches[6:])) == 8


def test_an_item_that_never_fits_is_an_error():
    with pytest.raises(MemoryError):
        run(Batcher(80, pads=True), Doubler(most_items=0), [1, 2, 3])


def test_an_abandoned_call_stops_and_leaves_nothing_behind():
    batcher, deadline, model = Batcher(10, pads=False), Deadline(60, "scoring"), Doubler()

    def abandoned():
        current_deadline.set(deadline)
        run(batcher, lambda items: deadline.expire() or model(items), [1, 2, 3])

    with ThreadPoolExecutor(1) as pool, pytest.raises(OutOfTimeError):
        pool.submit(abandoned).result()
    assert run(batcher, model, [5]) == [10]
    assert model.batches == [[1], [5]]


def test_nobody_works_for_a_call_that_has_given_up():
    batcher, deadline, model = Batcher(10, pads=False), Deadline(60, "scoring"), Doubler()
    deadline.expire()
    batcher._calls.append(_Call(model, [1, 2], [10, 10], alone=False, deadline=deadline))  # Its thread is asleep.

    assert run(batcher, model, [5]) == [10]
    assert model.batches == [[5]]


def test_the_memory_drops_the_pair_that_was_used_longest_ago():
    memory, asked = PairMemory(2), []

    def score(pairs):
        asked.extend(first for first, _ in pairs)
        return [len(first) for first, _ in pairs]

    found = [memory.each([(text, "")], score) for text in ("a", "bb", "a", "ccc", "a", "bb")]

    assert found == [[1], [2], [1], [3], [1], [2]]
    assert asked == ["a", "bb", "ccc", "bb"]
    assert memory.each([("a" * size, "") for size in (1, 5, 6, 7, 5)], score) == [1, 5, 6, 7, 5]


def test_scores_that_were_rounded_together_serve_the_same_list_only():
    memory, first, second = PairMemory(9), ("a", "b"), ("ab", "")

    assert memory.together([first, second], lambda pairs: [0.1, 0.2]) == [0.1, 0.2]
    assert memory.together([first, second], None) == [0.1, 0.2]
    assert memory.together([first], lambda pairs: [0.3]) == [0.3]
    assert memory.each([first], lambda pairs: [0.4]) == [0.4]


def test_a_named_model_scores_a_pair_once(tmp_path):
    model = by_name.load(save_encoder(tmp_path), "cpu", "float32")
    scores = model([("a", "b"), ("a", "c")])
    model._forward = None

    assert model([("a", "c")]) == scores[1:]
