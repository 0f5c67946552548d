"""A row that could not be recorded, enriched or labelled."""

from typing import NamedTuple

from sar_guard.backends.faults import Fault
from sar_guard.backends.live import LiveBackend
from sar_guard.core.errors import ScoringError

_NO_ROW_WILL_WORK = (401, 403, 404)


class Failure(NamedTuple):
    id: str | int
    reason: str
    is_general: bool
    """The fault is the server's or the model's, not this question's."""


def failure_of(identity: str | int, error: Exception, backend: LiveBackend) -> Failure:
    if isinstance(error, ScoringError):
        return Failure(identity, str(error), is_general=False)
    return failure_from(identity, backend.unanswered(error))


def failure_from(identity: str | int, fault: Fault) -> Failure:
    return Failure(identity, fault.description, fault.outage or fault.status in _NO_ROW_WILL_WORK)
