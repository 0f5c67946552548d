"""What a guard remembers of each server that it has called."""

import threading
from dataclasses import dataclass, field

from sar_guard.backends.flow_control import Breaker, Gate
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.registry import named
from sar_guard.core.limits import MAX_SAMPLES

_MOST_ENDPOINTS = 1024  # A client of the service chooses the model's name.


@dataclass
class Quirks:
    """Learnt from refused requests."""

    most_choices: int = MAX_SAMPLES
    refused: frozenset[str] = frozenset()
    native_route: bool = True


@dataclass
class Endpoint:
    """One model at one URL: a gateway may send each model to another kind of server."""

    server: Server | None
    in_flight: Gate
    breaker: Breaker
    quirks: Quirks = field(default_factory=Quirks)
    probing: Gate = field(default_factory=lambda: Gate(1))
    failed_probes: int = 0
    next_probe: float = 0.0


class Endpoints:
    def __init__(self, server: str | None, max_in_flight: int) -> None:
        self.named_server = None if server is None else named(server)
        self._max_in_flight = max_in_flight
        self._gates: dict[str, Gate] = {}
        self._endpoints: dict[tuple[str, str], Endpoint] = {}
        self._lock = threading.Lock()

    def at(self, address: str, model: str) -> Endpoint:
        with self._lock:
            if (address, model) not in self._endpoints:
                if len(self._endpoints) >= _MOST_ENDPOINTS:
                    del self._endpoints[next(iter(self._endpoints))]
                gate = self._gates.setdefault(address, Gate(self._max_in_flight))
                self._endpoints[address, model] = Endpoint(self.named_server, gate, Breaker())
            return self._endpoints[address, model]
