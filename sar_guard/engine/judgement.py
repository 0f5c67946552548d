"""What the pipeline knows of one call while it runs, and what it hands on."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import ValidationError

from sar_guard.core.errors import ScoringError, describe_error, describe_invalid
from sar_guard.core.records import Trace, Verdict, checked_id
from sar_guard.policy import decision
from sar_guard.policy.actions import Action, action_name


class Judgement(NamedTuple):
    verdict: Verdict
    action: Action | None
    """None lets the answer pass."""
    trace: Trace | None = None
    """What was scored, for an action that makes another answer of it."""

    def acting(self, action: Action) -> "Judgement":
        """The same finding, where the way in cannot carry out the policy's own action."""
        return Judgement(self.verdict.model_copy(update={"action": action_name(action)}), action, self.trace)


@dataclass
class Progress:
    """What is known so far of one call. It goes into the verdict whether or not a score follows."""

    fields: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)
    """What no reason may quote."""
    found: decision.Findings = field(default_factory=decision.Findings)
    trace: Trace | None = None

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.timings[step] = round(self.timings.get(step, 0) + time.perf_counter() - start, 6)


def id_of(trace: object) -> dict[str, Any]:
    """A trace that is otherwise invalid keeps its id, so that its verdict can be joined back to it."""
    if not isinstance(trace, Trace | Mapping):
        raise ScoringError(f"a trace is an object with question, answer and samples, not a {type(trace).__name__}")
    value = trace.id if isinstance(trace, Trace) else trace.get("id")
    try:
        return {"id": checked_id(value)}
    except ValueError:
        return {}


def reason_for(error: Exception, texts: list[str]) -> str:
    if isinstance(error, ValidationError) and error.title == Trace.__name__:
        return describe_invalid(error)
    return describe_error(error, texts)
