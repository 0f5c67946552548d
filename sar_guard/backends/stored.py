"""The backend of a stored trace: it gives back what the model once said."""

from sar_guard.backends.servers.registry import SERVERS
from sar_guard.core.backend import Request
from sar_guard.core.records import Generation, Trace
from sar_guard.core.waiting import Steps


class StoredBackend:
    receipt = None

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def generate(self, request: Request) -> Steps[list[Generation]]:
        yield from ()
        return self._trace.samples[: request.count]

    def scales_the_answer(self) -> Steps[bool]:
        yield from ()
        name, temperature = self._trace.extra("server"), self._trace.extra("answer_temperature")
        return any(server.name == name and server.scales(temperature) for server in SERVERS)
