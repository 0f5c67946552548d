"""What the service's records say of a request, and where they go."""

import json
import re

import httpx
import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sar_guard import JsonLinesSink
from sar_guard.server import create_app
from tests.adapters.proxy.test_proxy import client_of, post, request
from tests.server.test_service import TRACE
from tests.support.service import hosting, records_in, serving

TRACE_ID, SPAN_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACED = {"traceparent": f"00-{TRACE_ID}-{SPAN_ID}-01"}


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.jsonl"


@pytest.fixture
def collector(hosted):
    """Notes each request's path, headers and body."""

    async def take(request):
        fake.state.got.append((request.url.path, request.headers, await request.body()))
        return JSONResponse({"successes": [], "errors": []}) if "api" in request.url.path else Response()

    fake = Starlette(routes=[Route("/{path:path}", take, methods=["POST"])])
    fake.state.got = []
    fake.state.url = hosted(fake)
    return fake.state


@pytest.mark.parametrize("shadow", [None, 1])
@pytest.mark.parametrize("route", ["chat", "stream", "responses"])
def test_a_record_names_its_request(service, log, route, shadow):
    client = client_of(service(log=log, shadow=shadow)).with_raw_response
    told = {
        "user": "ada",
        "metadata": {"team": "é\n", "tags": "beta, eu"},
        "extra_headers": TRACED | {"x-request-id": "r-1"},
    }

    if route == "responses":
        reply = client.responses.create(model="small", input="Paris", **told)
    else:
        reply = client.chat.completions.create(**request("Paris"), stream=route == "stream", **told)
    reply.http_response.read()

    [record] = records_in(log, 1)
    assert (record["run_id"], reply.headers["x-request-id"], record["user"]) == ("r-1", "r-1", "ada")
    assert (record["metadata"], record["tags"]) == (told["metadata"], ["beta", "eu"])
    assert (record["trace_id"], record["span_id"], record["shadow"]) == (TRACE_ID, SPAN_ID, bool(shadow))
    assert "Paris" not in str(record)


@pytest.mark.parametrize(
    ("headers", "pattern"),
    [
        ({"x-litellm-call-id": "call-1"}, "call-1"),
        ({"x-litellm-call-id": "call-1", "x-request-id": "r-1"}, "r-1"),
        ({}, "[0-9a-f]{32}"),
        ({"x-request-id": "r" * 201}, "[0-9a-f]{32}"),
        ({"x-request-id": "é\t".encode() + b"a", "traceparent": "junk"}, "[0-9a-f]{32}"),
    ],
)
def test_every_reply_has_an_id_that_is_fit_for_a_header(service, log, headers, pattern):
    url = service(log=log, api_key="sesame")
    refused = httpx.post(f"{url}/v1/score", json=TRACE, headers=headers)
    scored = httpx.post(f"{url}/v1/score", json=TRACE, headers=headers | {"authorization": "Bearer sesame"})

    assert (refused.status_code, scored.status_code) == (401, 200)
    assert all(re.fullmatch(pattern, reply.headers["x-request-id"]) for reply in (refused, scored))
    assert records_in(log, 1)[0]["run_id"] == scored.headers["x-request-id"]


@pytest.mark.parametrize(
    ("fields", "user"),
    [
        ({"user": ["a"], "metadata": "text"}, None),
        ({"safety_identifier": "ada", "metadata": {"tags": [1, None, {}]}}, "ada"),
        ({"user": "\ud800" + "a" * 5000, "metadata": {"tags": 7, "\ud800": [[[[[[1]]]]]]}}, "?" + "a" * 999),
    ],
    ids=["wrong types", "the newer name", "unfit text"],
)
def test_odd_fields_lose_neither_the_answer_nor_its_record(service, log, fields, user):
    reply = httpx.post(f"{service(log=log)}/v1/chat/completions", content=json.dumps(request("Paris", **fields)))
    [record] = records_in(log, 1)
    assert (reply.status_code, record.get("user"), record["tags"]) == (200, user, [])


def test_logged_texts_never_hold_a_withheld_answer(service, log):
    url = service(log=log, log_texts=True, on_uncertain="abstain")
    post(url, "in Paris"), post(url, "a guess")

    sure, guess = records_in(log, 2)
    assert (sure["answer"], guess["question"], "Draft" in str(guess)) == ("Draft in Paris", "a guess", False)


def test_a_program_may_bring_sinks_of_its_own(hosted, upstream, log):
    verdicts, redacting = [], JsonLinesSink(log, texts=True, redact=lambda text: text.replace("Ada", "NAME"))
    post(hosted(create_app({"base_url": upstream.url, "estimator": "pe"}, sinks=[verdicts.append, redacting])), "Ada")

    assert (records_in(log, 1)[0]["answer"], [verdict.status for verdict in verdicts]) == ("Draft NAME", ["scored"])


@pytest.mark.parametrize("texts", [False, True])
def test_spans_and_events_reach_the_collector_that_the_variables_name(upstream, collector, monkeypatch, texts):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=search")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "guard-eu" if texts else "")
    with hosting(create_app({"base_url": upstream.url, "estimator": "pe", "otel": True, "otel_texts": texts})) as url:
        httpx.post(f"{url}/v1/chat/completions", json=request("Paris"), headers=TRACED)

    bodies = {path: body for path, headers, body in collector.got if headers["x-team"] == "search"}
    [of_the_service] = ExportTraceServiceRequest.FromString(bodies["/v1/traces"]).resource_spans
    [span] = of_the_service.scope_spans[0].spans
    [event] = ExportLogsServiceRequest.FromString(bodies["/v1/logs"]).resource_logs[0].scope_logs[0].log_records
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("sar_guard.judge", TRACE_ID, SPAN_ID)
    assert (event.event_name, event.trace_id.hex()) == ("gen_ai.evaluation.result", TRACE_ID)
    names = [each.value.string_value for each in of_the_service.resource.attributes if each.key == "service.name"]
    assert (names, b"Paris" in bodies["/v1/traces"]) == (["guard-eu" if texts else "sar-guard"], texts)


@pytest.mark.parametrize(("otel", "paths"), [(False, []), (True, ["/v1/traces"])])
def test_nothing_is_exported_unasked(upstream, collector, monkeypatch, otel, paths):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_LOGS_EXPORTER", "none")
    with hosting(create_app({"base_url": upstream.url, "estimator": "pe", "otel": otel})) as url:
        post(url)
    assert [path for path, _, _ in collector.got] == paths


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_TRACES_EXPORTER", "zipkin"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "ftp")]
)
def test_an_exporter_that_there_is_not_is_refused(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=f"{name} must be"):
        create_app({"otel": True})


def test_langfuse_gets_scores_on_the_callers_trace(upstream, collector):
    variables = {"LANGFUSE_PUBLIC_KEY": "pk", "LANGFUSE_SECRET_KEY": "sk", "LANGFUSE_BASE_URL": collector.url}
    with serving("--base-url", upstream.url, "--estimator", "pe", "--langfuse", **variables) as (process, url):
        httpx.post(f"{url}/v1/chat/completions", json=request("Paris"), headers=TRACED)
        process.terminate()
        process.wait(60)

    assert any(b"sar_confidence" in body and TRACE_ID.encode() in body for _, _, body in collector.got)
