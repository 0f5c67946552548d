"""Several processes of the service share one set of metrics."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx

from tests.adapters.proxy.test_proxy import post
from tests.server.test_service import TRACE, metric
from tests.support.servers import free_port
from tests.support.service import listens, serving, until


@contextmanager
def worker(variables):
    """Each has a port of its own, so that the test chooses which one answers."""
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "--factory", "sar_guard.server:create_app", "--port", str(port)]
    with subprocess.Popen([*command, "--log-level", "error"], env=os.environ | variables) as process:
        try:
            yield process, f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def is_up(url):
    try:
        return httpx.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False


def test_any_worker_shows_the_sum_of_all_and_a_killed_one_has_nothing_in_flight(upstream, tmp_path):
    variables = {
        "PROMETHEUS_MULTIPROC_DIR": str(tmp_path),
        "SAR_GUARD_BASE_URL": upstream.url,
        "SAR_GUARD_ESTIMATOR": "pe",
        "SAR_GUARD_LOG": str(log := tmp_path / "log.jsonl"),
    }
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        (_, first), (doomed, second) = (stack.enter_context(worker(variables)) for _ in range(2))
        until(lambda: is_up(first) and is_up(second))
        log.unlink()
        log.mkdir()  # So that every record is dropped.
        for url in (first, second, second):
            httpx.post(f"{url}/v1/score", json=TRACE).raise_for_status()

        scored = 'http_requests_total{route="/v1/score"'
        names = ["verdicts_total", "confidence_count", "dropped_records_total", scored]
        until(lambda: {metric(url, f"sar_guard_{name}") for url in (first, second) for name in names} == {3})

        upstream.holds = lambda body: True
        for url in (first, second, second):
            pool.submit(post, url)
        until(lambda: metric(first, "sar_guard_http_in_flight") == 3)
        doomed.kill()
        doomed.wait()

        assert [metric(first, f"sar_guard_{name}") for name in ("http_in_flight", "verdicts_total")] == [1, 3]


def workers_of(process):
    """Each one's process id, and whether it is paused."""
    listed = subprocess.check_output(["ps", "-Aww", "-o", "pid=,ppid=,stat=,args="], text=True)
    rows = [line.split() for line in listed.splitlines() if "spawn_main" in line]
    return {int(pid): "T" in state for pid, parent, state, *_ in rows if int(parent) == process.pid}


def test_the_flag_needs_no_set_up_replaces_a_dead_worker_and_ends_cleanly(upstream, tmp_path):
    flags = ["--workers", 2, "--base-url", upstream.url, "--estimator", "pe", "--log", log := tmp_path / "log.jsonl"]
    with ThreadPoolExecutor() as pool, serving(*flags, TMPDIR=str(tmp_path)) as (process, url):
        first, second = workers_of(process)
        for paused in (first, second, first):  # So that the other one answers.
            os.kill(paused, signal.SIGSTOP)
            try:
                until(lambda paused=paused: workers_of(process)[paused])
                assert post(url).status_code == 200
            finally:
                os.kill(paused, signal.SIGCONT)
        until(lambda: log.read_text().count("\n") == 3)
        os.kill(first, signal.SIGKILL)
        until(lambda: len(set(workers_of(process)) - {first}) == 2)
        assert metric(url, "sar_guard_verdicts_total") == 3

        upstream.holds = lambda body: True
        call = pool.submit(post, url)
        until(lambda: upstream.held)
        process.send_signal(signal.SIGTERM)
        until(lambda: not listens(url))
        upstream.holds = lambda body: False
        assert (call.result().status_code, process.wait(60)) == (200, 0)
    assert (log.read_text().count("\n"), list(tmp_path.glob("sar-guard-*"))) == (4, [])


def test_workers_end_with_their_parent(upstream, tmp_path):
    flags = ["--workers", 2, "--base-url", upstream.url, "--estimator", "pe"]
    with serving(*flags, TMPDIR=str(tmp_path)) as (process, url):
        process.kill()
        until(lambda: not listens(url))
        assert "Traceback" not in process.stderr.read()


def test_a_worker_that_cannot_start_is_told_once():
    flags = ["--workers", "2", "--port", str(free_port()), "--profile", "none.json"]
    ended = subprocess.run([sys.executable, "-m", "sar_guard", "serve", *flags], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (2, "sar-guard: cannot open none.json: No such file or directory\n")
