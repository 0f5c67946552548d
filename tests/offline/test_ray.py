"""On a real Ray cluster of one machine."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import yaml

from tests.adapters.proxy.test_proxy import post
from tests.server.test_service import metric
from tests.support.labelled import run, traces
from tests.support.servers import free_port
from tests.support.service import until

pytestmark = pytest.mark.ray

FOLDER = Path(__file__).parents[2] / "integrations/ray"


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system, this keeps Ray on loopback.
        patch.setenv("PYTHONPATH", str(FOLDER), prepend=os.pathsep)
        import ray

        started = ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=2**27, log_to_driver=False)
        yield started.address_info["gcs_address"]
        ray.shutdown()


def test_a_file_gets_the_same_verdicts_in_the_same_order(cluster, tmp_path):
    lines = [json.dumps(row) for row in traces(100)]
    lines[40:40] = ["", '{"id": "bad", "question": 1}']
    (path := tmp_path / "traces.jsonl").write_text("\r\n".join(lines), encoding="utf-8-sig")
    command = ["score", str(path), "--estimator", "sar_plus", "--threshold", "0.5"]

    here = run(*command)
    there = subprocess.run([sys.executable, "-m", "sar_guard", *command, "--ray", cluster], capture_output=True)

    def verdicts(output):
        return [json.loads(line) | {"timings": {}} for line in output.splitlines()]

    assert (there.returncode, verdicts(there.stdout)) == (1, verdicts(here.stdout)), there.stderr
    assert len(verdicts(here.stdout)) == 101


def test_two_replicas_add_up_their_metrics_and_every_call_ends_when_one_is_killed(cluster, upstream, monkeypatch):
    import psutil
    from ray import serve
    from ray.serve.schema import ServeDeploySchema

    monkeypatch.syspath_prepend(FOLDER)
    import sar_guard_app

    config = yaml.safe_load((FOLDER / "config.yaml").read_text())
    ServeDeploySchema(**config)
    [application], port = config["applications"], free_port()
    url = f"http://127.0.0.1:{port}"
    settings = application["args"] | {"base_url": upstream.url, "estimator": "sar_plus"}
    monkeypatch.setattr(sar_guard_app, "Guard", sar_guard_app.Guard.options(**application["deployments"][0]))
    serve.start(http_options=config["http_options"] | {"port": port})
    serve.run(sar_guard_app.build(settings))

    def call(number):
        reply = post(url, f"{'guess' if number % 2 else 'know'} <{number}>", stream=number % 3 == 0)
        if reply.status_code == 200:
            assert ("I don't know." if number % 2 else f"Draft know <{number}>") in reply.text
        else:
            assert (reply.status_code in (500, 502, 503), bool(reply.text), "Draft" in reply.text) == (
                True,
                True,
                False,
            )
        return reply.status_code

    def totals(name):
        """Asked often enough for both replicas to answer."""
        return {metric(url, f"sar_guard_{name}") for _ in range(10)}

    try:
        family = psutil.Process().children(recursive=True)
        replicas = [each for each in family if "ServeReplica" in " ".join(each.cmdline())]
        assert len(replicas) == 2
        upstream.holds = lambda body: "n" in body
        with ThreadPoolExecutor(20) as pool:
            statuses = pool.map(call, range(10))
            until(lambda: upstream.held == 10 and totals("http_in_flight") == {10})
            upstream.holds, upstream.held = lambda body: False, 0
            assert set(statuses) == {200}
        until(lambda: totals("verdicts_total") == totals("confidence_count") == {10})
        named = httpx.get(f"{url}/health", headers={"x-request-id": "mine"})
        assert named.headers.get_list("x-request-id") == ["mine"]

        upstream.holds = lambda body: "n" in body
        with ThreadPoolExecutor(20) as pool:
            statuses = pool.map(call, range(60))
            until(lambda: upstream.held == 20)
            replicas[0].send_signal(signal.SIGKILL)
            upstream.holds = lambda body: False
            counts = Counter(statuses)
        assert 40 <= counts[200] < 60
        until(lambda: totals("verdicts_total") == {10 + counts[200]})  # With those of the dead replica.
        assert httpx.get(f"{url}/ready").status_code == 200
    finally:
        serve.shutdown()
