"""Runs the service in several processes on one port, with one set of metrics."""

import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from tempfile import TemporaryDirectory

from sar_guard.core.errors import logger
from sar_guard.server import hosting
from sar_guard.server.app import create_app
from sar_guard.server.metrics_page import SHARED_FOLDER
from sar_guard.server.options import Options

# A fork would inherit prometheus-client as it was imported, which is without the shared folder.
_SPAWN = multiprocessing.get_context("spawn")
_READY = ""
_SECONDS_A_LOOK = 0.2


class _Worker:
    def __init__(self, options: Options, listener: socket.socket) -> None:
        self.line, theirs = _SPAWN.Pipe()
        self.process = _SPAWN.Process(target=_work, args=(options, listener, theirs), name="sar-guard worker")
        self.process.start()
        theirs.close()
        self.is_ready = False

    def news(self) -> str | None:
        """`_READY`, or why it cannot start; None once it has ended."""
        try:
            return str(self.line.recv())
        except (EOFError, OSError):
            self.process.join()
            return None


def run_workers(options: Options, listener: socket.socket, when_ready: Callable[[], None]) -> None:
    """Until a signal to stop. A worker that dies is replaced.

    Raises:
        ChildProcessError: A worker could not start. The others have finished their calls.
    """
    stops: list[int] = []
    for each in hosting.STOP_SIGNALS:
        signal.signal(each, lambda number, _: stops.append(number))
    # Or each worker's models would take every core.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // options.workers)))
    with _shared_metrics():
        workers = [_Worker(options, listener) for _ in range(options.workers)]
        try:
            while not stops and not all(worker.is_ready for worker in workers):
                _look_after(workers, options, listener, stops)
            if not stops:
                when_ready()
            while not stops:
                _look_after(workers, options, listener, stops)
        finally:
            listener.close()
            for worker in workers:
                worker.process.terminate()
            for worker in workers:
                worker.process.join()


def _look_after(workers: list[_Worker], options: Options, listener: socket.socket, stops: list[int]) -> None:
    heard = wait([worker.line for worker in workers], _SECONDS_A_LOOK)
    for index, worker in enumerate(workers):
        if worker.line not in heard:
            continue
        news = worker.news()
        if stops:  # A signal to the whole group ends the workers too.
            return
        if news == _READY:
            worker.is_ready = True
        elif not worker.is_ready:  # Another would fare no better.
            raise ChildProcessError(news or f"a worker ended as it started, with the code {worker.process.exitcode}")
        else:
            logger.warning("sar-guard: a worker ended with the code %s; starting another", worker.process.exitcode)
            workers[index] = _Worker(options, listener)


@contextmanager
def _shared_metrics() -> Iterator[None]:
    if os.environ.get(SHARED_FOLDER):
        yield
        return
    with TemporaryDirectory(prefix="sar-guard-metrics-") as folder:
        os.environ[SHARED_FOLDER] = folder
        try:
            yield
        finally:
            del os.environ[SHARED_FOLDER]


def _work(options: Options, listener: socket.socket, line: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # While the models load, Ctrl-C is the parent's to handle.
    try:
        runner = hosting.listening(create_app(dict(options)), listener)
    except hosting.START_ERRORS as error:
        line.send(hosting.why_not_started(error) or repr(error))
        return

    def stop_with_the_parent() -> None:
        with suppress(EOFError, OSError):
            line.send(_READY)
            line.recv()
        runner.should_exit = True

    threading.Thread(target=stop_with_the_parent, daemon=True).start()
    runner.run([listener])
