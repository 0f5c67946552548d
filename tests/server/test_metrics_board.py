"""The sums over replicas. `tests/offline/test_ray.py` has them on a real cluster."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.parser import text_string_to_metric_families

from sar_guard.server.metrics_board import MetricsBoard, values_of


def replica(calls, in_flight=0, drift=0):
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    Counter("calls", "", ["model"], registry=registry).labels('a "b"\n').inc(calls)
    Histogram("seconds", "", buckets=[2], registry=registry).observe(calls)
    Gauge("in_flight", "", registry=registry).set(in_flight)
    Gauge("sar_guard_drift", "", registry=registry).set(drift)
    return values_of(registry)


def read(page):
    families = text_string_to_metric_families(page.decode())
    return {" ".join([each.name, *each.labels.values()]): each.value for family in families for each in family.samples}


def test_the_latest_post_of_each_replica_counts_once():
    board = MetricsBoard()
    board.post("a", replica(1))
    board.post("a", replica(2, in_flight=4, drift=1))

    assert read(board.page("b", replica(3, in_flight=1, drift=1))) == {
        'calls_total a "b"\n': 5,
        "seconds_bucket 2.0": 1,
        "seconds_bucket +Inf": 2,
        "seconds_count": 2,
        "seconds_sum": 5,
        "in_flight": 5,
        "sar_guard_drift": 1,
    }


def test_a_replica_that_left_or_died_keeps_its_counts_and_loses_its_gauges():
    now = [0]
    board = MetricsBoard(lambda: now[0])
    board.post("died", replica(1, in_flight=4, drift=1))
    now[0] = 11
    board.post("left", replica(2, in_flight=4))
    board.leave("left", replica(3, in_flight=4))

    shown = read(board.page("lives", replica(10, in_flight=1)))
    assert (shown["seconds_sum"], shown["in_flight"], shown["sar_guard_drift"]) == (14, 1, 0)
