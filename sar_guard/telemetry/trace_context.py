"""The span of a distributed trace that a call belongs to."""

import re
import secrets
import sys
from typing import Any, NamedTuple

# https://www.w3.org/TR/trace-context/#traceparent-header. Only a later version than 00 may have more fields.
_TRACEPARENT = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})-(?!0{32})(?P<trace>[0-9a-f]{32})-(?!0{16})(?P<span>[0-9a-f]{16})"
    r"-(?P<flags>[0-9a-f]{2})(?P<more>-.*)?"
)
# A sampler by ratio keeps the traces whose last 64 bits are low.
_NEVER_KEPT = 2**64 - 1


class Parent(NamedTuple):
    trace_id: str
    span_id: str
    is_sampled: bool

    def header(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-{self.is_sampled:02x}"


def parent_in(traceparent: object) -> Parent | None:
    """None for a value that is not valid, which the standard says to ignore."""
    found = _TRACEPARENT.fullmatch(traceparent.strip(" \t")) if isinstance(traceparent, str) else None
    if not found or (found["version"] == "00" and found["more"]):
        return None
    return Parent(found["trace"], found["span"], bool(int(found["flags"], 16) & 1))


def current_parent() -> Parent | None:
    """OpenTelemetry's current span. There is none unless the application has imported that library."""
    get_current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    return parent_of(get_current_span and get_current_span())


def parent_of(span: Any) -> Parent | None:
    ids = span.get_span_context() if span else None
    if ids is None or not ids.is_valid or ids.trace_id & _NEVER_KEPT == _NEVER_KEPT:
        return None
    return Parent(f"{ids.trace_id:032x}", f"{ids.span_id:016x}", bool(ids.trace_flags & 1))


def hide_spans() -> None:
    """Spans that begin in this context from now on are not sampled. Run it in one that is thrown away.

    Tracers such as `langfuse.openai` patch a client's classes, and would export every draft and sample.
    """
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry import context, trace

        ids = trace.SpanContext(secrets.randbits(64) << 64 | _NEVER_KEPT, secrets.randbits(64) | 1, is_remote=False)
        context.attach(trace.set_span_in_context(trace.NonRecordingSpan(ids)))
