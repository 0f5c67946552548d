"""A real Prometheus scrapes the example app, and answers the queries of the dashboard and the rules."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml
from prometheus_client import CollectorRegistry, start_http_server

from sar_guard import BackgroundSink, PrometheusSink, SARGuard, Verdict, calibrate
from tests.support import servers
from tests.support.labelled import verdicts
from tests.support.traces import generation, trace

pytestmark = pytest.mark.servers

ROOT = Path(__file__).parents[2]
RULES = ROOT / "integrations/grafana/rules.yml"
ALL_RULES = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
PANELS = json.loads((ROOT / "integrations/grafana/dashboard.json").read_text())["panels"]


def without_data(url, queries, meanwhile=lambda: None):
    """Those that still return nothing, or NaN, after a minute."""
    for _ in range(120):
        meanwhile()
        time.sleep(0.5)
        if not (queries := [query for query in queries if not has_data(url, query)]):
            break
    return queries


def has_data(url, query):
    with urlopen(f"{url}/api/v1/query?{urlencode({'query': query})}") as reply:
        return any(series["value"][1] != "NaN" for series in json.load(reply)["data"]["result"])


@pytest.mark.models
def test_the_example_walks_the_loop_and_every_query_has_data(tmp_path, request, monkeypatch):
    queries = [target["expr"] for panel in PANELS for target in panel["targets"]]
    queries = [query.replace("$guard", ".*").replace("$__rate_interval", "1m") for query in queries]
    queries += [rule.get("record") or rule["expr"].rpartition(" > ")[0] for rule in ALL_RULES]  # No alert is due.
    port, said = servers.free_port(), ""
    replay = ["-m", "tests.docs.replay", *(["--store"] if request.config.getoption("--store-replies") else [])]
    command = [sys.executable, "-u", *replay, ROOT / "examples/shadow_to_certified.py", "--port", str(port)]
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    with (
        servers.prometheus(tmp_path, port, RULES) as url,
        subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as app,
    ):
        try:
            while (line := app.stdout.readline()) and not line.startswith("Metrics"):
                said += line
            assert re.search(r"(?s)100 records.*at most 20%.*A: .*4.*\(confident.*I don't know.*\(uncertain", said)
            assert without_data(url, queries) == []
        finally:
            app.kill()


def test_every_alert_comes_up_when_things_go_wrong(tmp_path):
    registry = CollectorRegistry()
    metrics = PrometheusSink(registry)
    guard = SARGuard(profile=calibrate(verdicts(400), max_error=0.3), sinks=[metrics, BackgroundSink(lambda _: 1 / 0)])

    def go_wrong():
        for _ in range(18):
            guard.score(trace(*[generation("Paris", -5.0)] * 5))
        for _ in range(2):
            metrics(Verdict(status="failed", action="abstain", estimator="pe", timings={"sampling": 48}))

    server, _ = start_http_server(0, "127.0.0.1", registry)
    try:
        with servers.prometheus(tmp_path, server.server_port, RULES) as url:
            alerts = [f'ALERTS{{alertname="{rule["alert"]}"}}' for rule in ALL_RULES if "alert" in rule]
            assert without_data(url, alerts, go_wrong) == []
    finally:
        server.shutdown()
        server.server_close()
