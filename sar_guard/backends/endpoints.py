"""What a guard remembers of each server that it has called, and of each caller there."""

import threading
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from cachetools import LRUCache

from sar_guard.backends.flow_control import Breaker, Gate
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.registry import named
from sar_guard.backends.step_down import Lesson
from sar_guard.core import workers

_MOST_KEPT = 1024  # A client of the service chooses the model's name, and its own key.


@dataclass
class Endpoint:
    """One model at one URL: a gateway may send each model to another kind of server."""

    server: Server | None
    in_flight: Gate
    scales: bool | None = None
    """Whether its log-probabilities are taken after the temperature. None until it has been asked."""
    probing: Gate = field(default_factory=lambda: Gate(1))
    failed_probes: int = 0
    next_probe: float = 0.0


@dataclass
class Caller:
    """One API key at one endpoint. Its limits and its faults are no other key's."""

    breaker: Breaker = field(default_factory=Breaker)
    lessons: defaultdict[Hashable, Lesson[Any]] = field(default_factory=lambda: defaultdict(Lesson))
    has_native_route: bool = True


class Endpoints:
    def __init__(self, server: str | None, max_in_flight: int) -> None:
        self.named_server = None if server is None else named(server)
        self._max_in_flight = max_in_flight
        self._forget()
        _ALL.add(self)

    def at(self, address: str, model: str) -> Endpoint:
        with self._lock:
            if (address, model) not in self._endpoints:
                gate = self._gates.setdefault(address, Gate(self._max_in_flight))
                self._endpoints[address, model] = Endpoint(self.named_server, gate)
            return self._endpoints[address, model]

    def caller(self, address: str, model: str, identity: int) -> Caller:
        with self._lock:
            return self._callers.setdefault((address, model, identity), Caller())

    def _forget(self) -> None:
        self._gates: dict[str, Gate] = {}
        self._endpoints: LRUCache[tuple[str, str], Endpoint] = LRUCache(_MOST_KEPT)
        self._callers: LRUCache[tuple[str, str, int], Caller] = LRUCache(_MOST_KEPT)
        self._lock = threading.Lock()


def _forget_all() -> None:
    for endpoints in _ALL:
        endpoints._forget()


_ALL: WeakSet[Endpoints] = WeakSet()
workers.after_fork(_forget_all)
