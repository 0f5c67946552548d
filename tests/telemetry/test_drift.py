import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from sar_guard import PrometheusSink, SARGuard, calibrate
from sar_guard.telemetry.drift import DriftWatch, spread_of
from tests.support.labelled import verdicts
from tests.support.traces import generation, trace


def alarms(watch, confidences):
    return [index for index, confidence in enumerate(confidences.tolist()) if watch.see(confidence)]


@pytest.mark.parametrize("levels", [None, 3], ids=["smooth", "tied"])
def test_unchanged_traffic_seldom_raises_an_alarm_although_the_profile_is_only_a_sample(levels):
    chance = np.random.default_rng(0)

    def draw(count):
        return np.ceil(chance.random(count) * levels) / levels if levels else chance.random(count)

    assert sum(bool(alarms(DriftWatch(spread_of(draw(200))), draw(4000))) for _ in range(60)) <= 3


@pytest.mark.parametrize(
    "shape", [(1, 2.5), (2.5, 1), (6, 6), (0.25, 0.25)], ids=["lower", "higher", "narrower", "wider"]
)
def test_a_late_change_is_caught_and_the_alarm_ends_with_it(shape):
    chance = np.random.default_rng(0)
    watch = DriftWatch(spread_of(chance.random(400)))

    assert alarms(watch, chance.random(20_000)) == []
    assert alarms(watch, chance.beta(*shape, 3000))[0] < 500
    assert watch.is_drifting
    alarms(watch, chance.random(3000))
    assert not watch.is_drifting


@pytest.mark.parametrize(("before", "after"), [(1.0, 0.5), (0.0, 0.5), (0.5, 0.9)])
def test_a_change_from_confidences_that_were_all_alike(before, after):
    watch = DriftWatch(spread_of(np.full(100, before)))

    assert alarms(watch, np.full(1000, before)) == []
    assert alarms(watch, np.full(100, after))


def test_a_guard_with_a_profile_warns_once_and_sets_the_metric(caplog):
    registry = CollectorRegistry()
    guard = SARGuard(profile=calibrate(verdicts(400), max_error=0.3), sinks=[PrometheusSink(registry)])
    seen = []
    for _ in range(100):
        guard.score(trace(*[generation("Paris", -5.0)] * 5))
        seen.append(registry.get_sample_value("sar_guard_drift", {"guard": "default"}))

    assert (seen[0], seen[-1]) == (0, 1)
    assert caplog.text.count("has drifted") == 1
