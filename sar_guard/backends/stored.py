"""The backend of a stored trace: it gives back what the model once said."""

from sar_guard.core.backend import Request
from sar_guard.core.errors import ScoringError
from sar_guard.core.records import Generation, Inquiry, Trace
from sar_guard.core.waiting import Steps


class StoredBackend:
    receipt = None

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def generate(self, request: Request) -> Steps[list[Generation]]:
        yield from ()
        return self._trace.samples[: request.count]

    def offers(self, name: str) -> bool:
        return name in self._trace.inquiries

    def inquire(self, name: str, claim: str | None) -> Steps[Inquiry]:
        yield from ()
        if (found := self._trace.inquiries[name]).claim not in (None, claim):
            raise ScoringError("it is about another answer")
        return found
