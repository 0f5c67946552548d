"""Several processes of the service share one set of metrics."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx

from tests.adapters.proxy.test_proxy import post
from tests.server.test_service import TRACE, metric
from tests.support.servers import free_port
from tests.support.service import until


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
