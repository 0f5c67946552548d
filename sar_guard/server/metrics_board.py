"""Adds up the metrics of replicas that share no disk. Each posts all of its own, again and again."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric, generate_latest

_SECONDS_TO_BE_TAKEN_FOR_DEAD = 10
_HIGHEST_COUNTS = ("sar_guard_drift",)  # One replica's alarm is the deployment's.


class Series(NamedTuple):
    family: str
    meaning: str
    kind: str
    name: str
    labels: tuple[tuple[str, str], ...]


Values = dict[Series, float]


def values_of(registry: CollectorRegistry) -> Values:
    """Without those that make no sense as a sum."""
    return {
        Series(each.name, each.documentation, each.type, sample.name, tuple(sample.labels.items())): sample.value
        for each in registry.collect()
        for sample in each.samples
        if not each.name.startswith("process_") and not sample.name.endswith("_created")
    }


class MetricsBoard:
    """A replica's counts outlive it, so that no sum ever falls. Its gauges do not."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._latest: dict[str, tuple[float, Values]] = {}
        self._of_those_that_left: Values = {}

    def post(self, replica: str, values: Values) -> None:
        self._latest[replica] = (self._clock(), values)

    def leave(self, replica: str, values: Values) -> None:
        """Its last post. Scaling up and down would else make the board grow for ever."""
        self._latest.pop(replica, None)
        self._of_those_that_left = _added([self._of_those_that_left, _counts(values)])

    def page(self, replica: str, values: Values) -> bytes:
        self.post(replica, values)
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        oldest = self._clock() - _SECONDS_TO_BE_TAKEN_FOR_DEAD
        each = [values if posted >= oldest else _counts(values) for posted, values in self._latest.values()]
        families: dict[str, Metric] = {}
        for series, value in _added([self._of_those_that_left, *each]).items():
            if series.family not in families:
                families[series.family] = Metric(series.family, series.meaning, series.kind)
            families[series.family].add_sample(series.name, dict(series.labels), value)
        return iter(families.values())


def _counts(values: Values) -> Values:
    return {series: value for series, value in values.items() if series.kind != "gauge"}


def _added(several: Iterable[Values]) -> Values:
    total: Values = {}
    for values in several:
        for series, value in values.items():
            before = total.get(series, 0)
            total[series] = max(before, value) if series.family in _HIGHEST_COUNTS else before + value
    return total
