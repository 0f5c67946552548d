"""The span of a distributed trace that a call belongs to."""

import re
import sys
from typing import NamedTuple

# https://www.w3.org/TR/trace-context/#traceparent-header. Only a later version than 00 may have more fields.
_TRACEPARENT = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})-(?!0{32})(?P<trace>[0-9a-f]{32})-(?!0{16})(?P<span>[0-9a-f]{16})"
    r"-(?P<flags>[0-9a-f]{2})(?P<more>-.*)?"
)


class Parent(NamedTuple):
    trace_id: str
    span_id: str
    is_sampled: bool


def parent_in(traceparent: object) -> Parent | None:
    """None for a value that is not valid, which the standard says to ignore."""
    found = _TRACEPARENT.fullmatch(traceparent.strip(" \t")) if isinstance(traceparent, str) else None
    if not found or (found["version"] == "00" and found["more"]):
        return None
    return Parent(found["trace"], found["span"], bool(int(found["flags"], 16) & 1))


def current_parent() -> Parent | None:
    """OpenTelemetry's current span. There is none unless the application has imported that library."""
    get_current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    span = get_current_span().get_span_context() if get_current_span else None
    if span is None or not span.is_valid:
        return None
    return Parent(f"{span.trace_id:032x}", f"{span.span_id:016x}", bool(span.trace_flags & 1))
