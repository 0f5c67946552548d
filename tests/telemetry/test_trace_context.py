import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from sar_guard import OpenTelemetrySink, Record, Verdict
from sar_guard.telemetry.origin import Origin

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
VERDICT = Verdict(status="scored", action="pass", estimator="sar", confidence=0.5)


@pytest.mark.parametrize("header", [f"00-{TRACE}-{SPAN}-01", f" 00-{TRACE}-{SPAN}-03\t", f"01-{TRACE}-{SPAN}-01-more"])
def test_a_record_has_the_user_and_the_ids_of_a_traceparent(header):
    with TracerProvider().get_tracer("app").start_as_current_span("another"):
        line = Origin(user="ada", traceparent=header).record(VERDICT).line()
    record = Record(**json.loads(line))

    assert (record.user, record.trace_id, record.span_id, record.trace_sampled) == ("ada", TRACE, SPAN, True)


@pytest.mark.parametrize(
    "header",
    [
        None,
        7,
        "",
        f"00-{TRACE}-{SPAN}",
        f"00-{TRACE}-{SPAN}-01-more",
        f"00-{TRACE}-{SPAN}-01\n",
        f"ff-{TRACE}-{SPAN}-01",
        f"00-{TRACE.upper()}-{SPAN}-01",
        f"00-{'0' * 32}-{SPAN}-01",
        f"00-{TRACE}-{'0' * 16}-01",
    ],
)
def test_without_a_valid_header_the_ids_are_of_the_span_in_which_the_call_began(header):
    with TracerProvider().get_tracer("app").start_as_current_span("request") as span:
        origin = Origin(traceparent=header)
    record, context = origin.record(VERDICT), span.get_span_context()

    assert (int(record.trace_id, 16), int(record.span_id, 16)) == (context.trace_id, context.span_id)
    assert not {"user", "trace_id", "span_id"} & json.loads(Origin(traceparent=header).record(VERDICT).line()).keys()


def test_the_span_goes_under_the_headers_and_is_kept_only_if_that_trace_is():
    tracers, spans = TracerProvider(), InMemorySpanExporter()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    sink = OpenTelemetrySink(tracers)
    for flags in ("01", "00"):
        sink(Origin(user=flags, traceparent=f"00-{TRACE}-{SPAN}-{flags}").record(VERDICT))
    sink.flush()
    [span] = spans.get_finished_spans()

    assert (span.context.trace_id, span.parent.span_id) == (int(TRACE, 16), int(SPAN, 16))
    assert span.attributes["user.id"] == "01"
