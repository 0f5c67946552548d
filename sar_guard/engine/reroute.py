"""Asks a reroute target in shadow mode, and says for the record what a target made of a call."""

import time

from sar_guard.backends.client import Client
from sar_guard.backends.faults import read_fault
from sar_guard.backends.target import Target, TargetCall
from sar_guard.core.errors import ScoringError
from sar_guard.core.reasoning import without_thoughts
from sar_guard.core.records import Rerouted
from sar_guard.core.waiting import Deadline, Steps
from sar_guard.policy.actions import UncertainAnswerError

CANCELLED = "the call was cancelled before the target had answered"
_WITHHELD = "a guard withheld the target's answer"


def ask_in_shadow(target: Target, client: Client, seconds: float) -> Steps[Rerouted]:
    call = TargetCall(target.name)
    try:
        yield from target.ask_unseen(client, call, Deadline(seconds, "the reroute target").start())
    except Exception as error:
        return rerouted(call, why_unanswered(target, error))
    return rerouted(call)


def rerouted(call: TargetCall, error: str | None = None) -> Rerouted:
    """After an error nothing of the target's was served, so no answer is kept."""
    seconds = round((call.ended or time.monotonic()) - call.began, 6)
    answer = None if error or call.answer is None else without_thoughts(call.answer)
    return Rerouted(model=call.model, usage=call.usage, seconds=seconds, answer=answer, error=error)


def why_unanswered(target: Target, error: Exception) -> str:
    """Foreign words come after a status or a class, where a record without texts ends them."""
    if isinstance(error, UncertainAnswerError):
        return _WITHHELD
    fault, kind = read_fault(error, target.secrets(), remote=False), type(error).__name__
    if fault.status or fault.outage or isinstance(error, ScoringError):
        return fault.description
    said = fault.description.removeprefix(kind).removeprefix(": ")
    return f"it raised {kind}: {said}" if said else f"it raised {kind}"
