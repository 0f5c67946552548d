"""A real Prometheus scrapes guarded calls, and answers the queries of the dashboard and the rules."""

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
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from prometheus_client import CollectorRegistry, start_http_server

from sar_guard import Abstain, BackgroundSink, PrometheusSink, Reroute, Review, SARGuard, Verdict, calibrate
from tests.support import servers
from tests.support.apps import guessing, make_guard, sure
from tests.support.labelled import verdicts
from tests.support.traces import generation, trace

pytestmark = pytest.mark.servers

ROOT = Path(__file__).parents[2]
RULES = ROOT / "integrations/grafana/rules.yml"
ALL_RULES = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((ROOT / "integrations/grafana/dashboard.json").read_text())
PANELS = DASHBOARD["panels"]
TARGETS = [target for panel in PANELS for target in panel["targets"]]
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}


def without_data(url, queries, meanwhile=lambda: None):
    """Those that still return nothing, or NaN, after a minute."""
    for _ in range(120):
        meanwhile()
        time.sleep(0.5)
        if not (queries := [query for query in queries if not has_data(url, query)]):
            break
    return queries


def has_data(url, query):
    return any(series["value"][1] != "NaN" for series in ask(url, "query", query=query)["result"])


def ask(url, route, **parameters):
    with urlopen(f"{url}/api/v1/{route}?{urlencode(parameters)}") as reply:
        return json.load(reply)["data"]


@pytest.mark.models
def test_the_example_walks_the_loop_and_every_rule_has_data(tmp_path, request, monkeypatch):
    queries = [rule.get("record") or rule["expr"].rpartition(" > ")[0] for rule in ALL_RULES]  # No alert is due.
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


def of_the_dashboard(query, guards):
    """As Grafana fills its variables in."""
    return query.replace("$guard", guards).replace("$__rate_interval", "1m")


def traffic(sinks):
    """A function that makes guarded calls of each outcome that the dashboard shows."""

    def guard(action, **settings):
        return make_guard(estimator="pe", threshold=0.6, on_uncertain=action, sinks=sinks, **settings)

    models = [
        guard(Abstain()).wrap(sure()),
        guard(Abstain()).wrap(guessing()),
        guard(Abstain()).wrap(sure(samples=[""])),
        guard(Reroute(sure(model_name="large"))).wrap(guessing()),
    ]
    agent = create_agent(guessing(), middleware=[guard(Review()).middleware()], checkpointer=InMemorySaver())

    def call():
        for model in models:
            model.invoke("Capital?")
        for value in ({"messages": "Capital?"}, Command(resume={"decision": "reject"})):
            agent.invoke(value, {"configurable": {"thread_id": "1"}})

    return call


def test_when_things_go_wrong_every_alert_comes_up_and_every_panel_shows_it(tmp_path):
    registry = CollectorRegistry()
    metrics, call = PrometheusSink(registry), traffic([PrometheusSink(registry, guard="support")])
    guard = SARGuard(profile=calibrate(verdicts(400), max_error=0.3), sinks=[metrics, BackgroundSink(lambda _: 1 / 0)])

    def go_wrong():
        call()
        for _ in range(18):
            guard.score(trace(*[generation("Paris", -5.0)] * 5))
        for _ in range(2):
            metrics(Verdict(status="failed", action="abstain", estimator="pe", timings={"sampling": 48}))

    variable = VARIABLES["guard"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    alerts = [f'ALERTS{{alertname="{rule["alert"]}"}}' for rule in ALL_RULES if "alert" in rule]
    # Above 0, since `or vector(0)` would give data to a query with a wrong label.
    panels = [f"({of_the_dashboard(target['expr'], variable['allValue'])}) > 0" for target in TARGETS]
    server, _ = start_http_server(0, "127.0.0.1", registry)
    try:
        with servers.prometheus(tmp_path, server.server_port, RULES) as url:
            assert without_data(url, alerts + panels, go_wrong) == []
            guards = ask(url, f"label/{label}/values", **{"match[]": metric})
            assert guards == ["default", "support"]
            now = time.time()
            for target in TARGETS:
                query = of_the_dashboard(target["expr"], f"({'|'.join(guards)})")
                drawn = ask(url, "query_range", query=query, start=now - 60, end=now, step=1)["result"]
                in_the_legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
                assert drawn, query
                assert all(series["metric"].keys() == in_the_legend for series in drawn), query
                is_of_the_process = "dropped_records" in query
                assert has_data(url, of_the_dashboard(target["expr"], "another")) == is_of_the_process, query
    finally:
        server.shutdown()
        server.server_close()


def test_the_dashboard_has_every_metric_known_variables_and_no_panel_on_another():
    PrometheusSink(registry := CollectorRegistry())
    queries = " ".join(target["expr"] for target in TARGETS)
    cells = [
        (x, y)
        for place in (panel["gridPos"] for panel in PANELS)
        for x in range(place["x"], place["x"] + place["w"])
        for y in range(place["y"], place["y"] + place["h"])
    ]

    assert [metric.name for metric in registry.collect() if metric.name not in queries] == []
    assert set(re.findall(r"\$\{?(\w+)", json.dumps(PANELS))) == {*VARIABLES, "__rate_interval"}
    assert len(set(cells)) == len(cells)
    assert len({panel["id"] for panel in PANELS if panel["targets"]}) == len(PANELS)
