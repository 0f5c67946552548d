import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from sar_guard import PrometheusSink, SARGuard, calibrate
from sar_guard.policy.spread import Spread
from sar_guard.telemetry.drift import Change, DriftWatch, spread_of
from sar_guard.telemetry.gambler import stake_at
from tests.support.drift_simulation import Traffic, first_alarms
from tests.support.labelled import verdicts
from tests.support.traces import generation, trace


def alarms(watch, confidences):
    return [index for index, confidence in enumerate(confidences.tolist()) if watch.see(confidence)]


def traffic(count, chance, kinds=(("fact", 0.7), ("prose", 0.27), ("code", 0.03)), levels=1e9):
    names, shares = zip(*kinds, strict=True)
    confidences = np.ceil(chance.random(count) * levels) / levels
    return Traffic(confidences, chance.choice(names, count, p=shares), chance.geometric(0.05, count).astype(float))


def test_unchanged_traffic_seldom_raises_an_alarm_although_the_profile_is_only_a_sample():
    chance = np.random.default_rng(0)
    draws = (
        (traffic(size, chance, levels=levels).watch(), traffic(600, chance, levels=levels))
        for size, levels in [(40, 1e9), (100, 3), (100, 1e9), (400, 1e9)]
        for _ in range(250)
    )

    assert np.isfinite(first_alarms(draws)).mean() < 0.05


def test_the_simulation_raises_the_alarms_that_the_watch_does():
    chance = np.random.default_rng(0)
    profiles, calls = [traffic(size, chance) for size in (60, 400, 400, 3000)], []
    for column, value in [("confidences", 0.0), ("confidences", 1.0), ("lengths", 1), ("kinds", "new")]:
        later = traffic(800, chance)
        changed = np.where(chance.random(800) < 0.3, value, getattr(later, column))
        calls.append(traffic(1100, chance).then(later._replace(**{column: changed})))
    expected = [each.first_alarm(profile.watch()) for profile, each in zip(profiles, calls, strict=True)]

    assert first_alarms(zip((profile.watch() for profile in profiles), calls, strict=True)).tolist() == expected
    assert all(1100 < at < 1900 for at in expected)


def test_all_stakes_together_are_one_and_no_bet_is_better_than_fair():
    watch = (profile := traffic(400, np.random.default_rng(0))).watch()
    gamblers = [watch.mix, *(each.gambler for each in watch.ranges.values())]
    counts = np.array(spread_of(profile.confidences).counts)

    assert sum(each.weights.sum() for each in gamblers) == pytest.approx(1)
    assert sum(map(stake_at, range(999_000))) == pytest.approx(0.5)
    assert (counts / 400 @ watch.ranges[None, "confidence"].gambler.pays < 1).all()


@pytest.mark.parametrize(("column", "what"), [("confidences", "confidence"), ("lengths", "length")])
def test_a_change_within_one_kind_is_laid_to_that_kind(column, what):
    chance = np.random.default_rng(0)
    watch, later = traffic(500, chance).watch(), traffic(1000, chance)
    getattr(later, column)[later.kinds == "prose"] /= 4

    assert watch.changes == []
    assert later.first_alarm(watch) < 500
    assert Change("prose", what) in watch.changes
    assert watch.drifting_kinds == ["prose"]


@pytest.mark.parametrize("kind", ["code", "never seen"])
def test_a_kind_that_grows_is_caught_although_no_confidence_changes(kind):
    chance = np.random.default_rng(0)
    watch = traffic(500, chance).watch()

    assert traffic(1000, chance, [("fact", 0.58), ("prose", 0.22), (kind, 0.2)]).first_alarm(watch) < 200
    assert watch.changes == [Change(kind, "commoner")]


def test_a_profile_of_thousands_lets_a_change_of_a_point_pass():
    chance = np.random.default_rng(0)
    watch = traffic(50_000, chance, [("fact", 1)]).watch()

    assert traffic(10_000, chance, [("fact", 0.993), ("code", 0.007)]).first_alarm(watch) == np.inf


def test_calm_calls_make_up_for_a_small_profile():
    chance = np.random.default_rng(0)

    def delay(calm):
        lower = (traffic(1500, chance)._replace(confidences=chance.beta(1, 1.5, 1500)) for _ in range(30))
        draws = ((traffic(100, chance).watch(), traffic(calm, chance).then(each)) for each in lower)
        return np.median(first_alarms(draws)) - calm

    assert 0 < delay(2000) < delay(0) / 2


@pytest.mark.parametrize("bins", [4, 101])
def test_a_stored_spread_without_kinds_is_watched_and_stored_as_it_was(bins):
    stored = {"cuts": (np.arange(1, bins) / bins).tolist(), "counts": [400 // bins] * bins}
    watch, confidences = DriftWatch(spread := Spread.model_validate(stored)), np.random.default_rng(0).random(1000)

    assert spread.model_dump() == stored
    assert not any(watch.see(each, "fact", 10) for each in confidences)
    assert any(watch.see(each / 2, "fact", 10) for each in confidences)
    assert (watch.changes, watch.drifting_kinds) == ([Change(None, "confidence")], [])


def test_kinds_that_do_not_match_the_confidences_are_refused():
    with pytest.raises(ValueError, match="one kind"):
        spread_of(np.array([0.2, 0.4]), ["fact"])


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
