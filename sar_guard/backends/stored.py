"""The backend of a stored trace: it gives back what the model once said."""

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
