"""A span and an evaluation event for each verdict."""

import json
from typing import TYPE_CHECKING, Any

from sar_guard.core import extras
from sar_guard.core.records import Record
from sar_guard.telemetry import _private
from sar_guard.telemetry.background import BackgroundSink, Redact
from sar_guard.telemetry.trace_context import Parent, current_parent, parent_in

if TYPE_CHECKING:
    from opentelemetry.logs import LoggerProvider
    from opentelemetry.trace import Span, TracerProvider

# The conventions for generative AI are experimental, and their constants have moved, so the names are spelled out.
_EVENT = "gen_ai.evaluation.result"
_AS_THEY_ARE = ("id", "run_id", "status", "action", "estimator", "score", "confidence", "p_correct", "threshold")
_ALSO = ("samples", "stopped_early", "shadow", "drift", "tags", "question", "answer", "tool_calls")
_OF_A_DECISION = ("decision", "reviewed_id")


class OpenTelemetrySink(BackgroundSink):
    """Makes an OpenTelemetry span, `sar_guard.judge`, for each verdict, under the call's own span.

    It also emits the event `gen_ai.evaluation.result`, with the estimator as its name, the confidence as its value and
    the status as its label. The event goes both on the span and to the logger provider, since backends read one or the
    other. To join a score to its answer, use the event's `gen_ai.response.id`, or the logged event's span, which is the
    call's own. It needs the `telemetry` extra.

    Args:
        tracer_provider: Where the spans go. The default is the global provider.
        logger_provider: Where the events are logged. The default is the global provider.
        texts: Keep the prompt, the question, the documents and the answers. An answer that this guard withholds is
            never kept.
        redact: A function that each of those texts goes through first. If it raises, the record has no texts.
    """

    def __init__(
        self,
        tracer_provider: "TracerProvider | None" = None,
        *,
        logger_provider: "LoggerProvider | None" = None,
        texts: bool = False,
        redact: Redact | None = None,
    ) -> None:
        extras.require("telemetry")
        from opentelemetry import trace

        self._tracer = trace.get_tracer("sar_guard", tracer_provider=tracer_provider)
        self._logger = _private.open_telemetry_logs().get_logger("sar_guard", logger_provider=logger_provider)
        super().__init__(self._emit, texts=texts, redact=redact)

    def _emit(self, record: Record) -> None:
        from opentelemetry import trace

        end = int(record.time.timestamp() * 1e9)
        start = end - int(sum(record.timings.values()) * 1e9)
        of_the_call = _span_of_the_call(record)
        under = trace.set_span_in_context(of_the_call)
        if record.decision:  # It is no evaluation, and a count of `sar_guard.judge` is one of calls.
            self._tracer.start_span("sar_guard.review", under, attributes=_of_span(record), start_time=end).end(end)
            return
        span = self._tracer.start_span("sar_guard.judge", under, attributes=_of_span(record), start_time=start)
        event = _present(
            {
                "gen_ai.evaluation.name": record.estimator,
                "gen_ai.evaluation.score.value": record.confidence,
                "gen_ai.evaluation.score.label": record.status,
                "gen_ai.evaluation.explanation": record.reason,
                "gen_ai.response.id": record.response_id,
                "error.type": "scoring_failed" if record.status == "failed" else None,
            }
        )
        span.add_event(_EVENT, event, end)
        if record.status == "failed":
            span.set_status(trace.StatusCode.ERROR, record.reason)
        span.end(end)
        parent = of_the_call if of_the_call.get_span_context().is_valid else span
        self._logger.emit(event_name=_EVENT, attributes=event, timestamp=end, context=trace.set_span_in_context(parent))


def _span_of_the_call(record: Record) -> "Span":
    from opentelemetry import trace

    named = parent_in(Parent(str(record.trace_id), str(record.span_id), record.trace_sampled).header())
    current = current_parent()
    if named is None or named == current:  # The span itself has its trace state too.
        return trace.get_current_span() if current else trace.INVALID_SPAN
    flags = trace.TraceFlags(named.is_sampled)
    return trace.NonRecordingSpan(trace.SpanContext(int(named.trace_id, 16), int(named.span_id, 16), True, flags))


def _of_span(record: Record) -> dict[str, Any]:
    own = {name: getattr(record, name) for name in (*_AS_THEY_ARE, *_ALSO, *_OF_A_DECISION)}
    own |= {"prompt": record.prompt and json.dumps(record.prompt), "metadata": json.dumps(record.metadata)}
    own |= {f"extra_{name}": count for name, count in record.usage or ()}
    # Not as `gen_ai.usage`, which a backend would add to that of the models' own spans.
    own |= {f"answer_{name}": count for name, count in record.answer_usage or ()}
    if reroute := record.reroute:
        own |= {f"reroute.{name}": getattr(reroute, name) for name in ("model", "seconds", "answer", "error")}
        own |= {f"reroute.{name}": count for name, count in reroute.usage or ()}
    standard = {"gen_ai.request.model": record.model, "gen_ai.response.id": record.response_id, "user.id": record.user}
    return _present(standard | {f"sar_guard.{name}": own[name] for name in own})


def _present(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
