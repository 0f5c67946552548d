import multiprocessing
import threading
import time
from queue import SimpleQueue

from sar_guard.core import workers


def ran_in():
    said = SimpleQueue()
    workers.start(lambda: said.put(threading.current_thread()))
    thread = said.get(timeout=30)
    while not workers._idle and thread.is_alive():
        time.sleep(0.001)
    return thread


def test_an_idle_thread_is_used_again_and_then_ends(monkeypatch):
    monkeypatch.setattr(workers, "_idle", [])
    monkeypatch.setattr(workers, "_IDLE_SECONDS", 600)
    first = ran_in()
    monkeypatch.setattr(workers, "_IDLE_SECONDS", 0.01)

    assert ran_in() is first
    first.join(30)
    assert not first.is_alive()


def test_a_forked_process_does_not_wait_for_its_parents_threads():
    ran_in()
    child = multiprocessing.get_context("fork").Process(target=ran_in)
    child.start()
    child.join()
    assert child.exitcode == 0
