import json
import logging
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry, generate_latest

from sar_guard import (
    Abstain,
    BackgroundSink,
    JsonLinesSink,
    LoggingSink,
    OpenTelemetrySink,
    Profile,
    PrometheusSink,
    Record,
    Reroute,
    Trim,
    Verdict,
)
from tests.support.apps import PROMPT, Recorder, every_way, guessing, leaks, make_guard, sure
from tests.support.traces import trace
from tests.support.wire import FakeOpenAI

BLOCKING = {"threshold": 0.6, "on_uncertain": Abstain()}


def verdict(id="a"):
    return Verdict(id=id, status="scored", action="pass", estimator="sar", confidence=0.5)


def records_of(llm, asked="Capital?", sink=None, **settings):
    records = []
    with make_guard(sinks=[BackgroundSink(records.append, **sink or {})], **settings) as guard:
        guard.wrap(llm).invoke(asked)
    return records


@every_way
@pytest.mark.parametrize("way_in", ["model", "streaming model", "chain", "callback"])
def test_a_record_has_its_time_run_model_tags_and_metadata_and_no_text(call, way_in):
    records, seen, llm, before = [], Recorder(), sure(), datetime.now(UTC)
    config = {"tags": ["beta"], "metadata": {"user": 7, "client": object()}, "callbacks": [seen]}
    with make_guard(sinks=[BackgroundSink(records.append)], explain=True) as guard:
        if way_in == "callback":
            call(llm, "Capital?", config | {"callbacks": [seen, guard.callback(llm)]})
        elif way_in == "chain":
            call(guard.wrap(PROMPT | llm), {"question": "Capital?"}, config | {"run_id": (run_id := uuid4())})
        else:
            call(guard.wrap(llm).model_copy(update={"streaming": way_in != "model"}), "Capital?", config)
    [record] = records

    assert record.run_id == str(run_id if way_in == "chain" else seen.starts[0][2]["run_id"])
    assert (record.model, record.tags, record.metadata) == ("scripted", ["beta"], {"user": 7, "client": "<object>"})
    assert before <= record.time <= datetime.now(UTC)
    assert (record.conditions.samples, record.conditions.temperature) == (5, 0.5)
    assert "Paris" not in record.line()
    assert "Capital" not in record.line()


def test_texts_are_kept_when_asked_for_and_go_through_redact():
    [plain] = records_of(sure(), sink={"texts": True})
    redacting = {"texts": True, "redact": lambda text: text.replace("Paris", "CITY")}
    [redacted] = records_of(sure(), "Is it Paris?", redacting, explain=True)

    assert (plain.question, plain.answer, plain.prompt) == (
        "Capital?",
        "It is Paris",
        [{"role": "human", "content": "Capital?"}],
    )
    assert (redacted.question, redacted.answer) == ("Is it CITY?", "It is CITY")
    assert "Paris" not in redacted.line()


@pytest.mark.parametrize("redact", [lambda text: {}[text], lambda text: None])
def test_a_redaction_that_fails_lets_no_text_through(redact, caplog):
    [record] = records_of(sure(), sink={"texts": True, "redact": redact})

    assert record.status == "scored"
    assert not {"Paris", "Capital"} & {word for word in ("Paris", "Capital") if word in record.line() + caplog.text}


def test_a_withheld_answer_is_in_no_record():
    [record] = records_of(guessing(), sink={"texts": True}, explain=True, **BLOCKING)

    assert (record.action, record.question) == ("abstain", "Capital?")
    assert not leaks(record)


def test_no_call_waits_for_a_stuck_sink_and_what_does_not_fit_is_counted(caplog):
    began, free, written = threading.Event(), threading.Event(), []
    sink = BackgroundSink(lambda record: began.set() or (free.wait(60) and written.append(record)), queue_size=2)
    with make_guard(sinks=[sink]) as guard:
        for _ in range(6):
            assert guard.wrap(sure()).invoke("Capital?").text == "It is Paris"
            assert began.wait(60)
        assert written == []
        free.set()

    assert (len(written), sink.dropped) == (3, 3)
    assert "queue is full" in caplog.text


def test_a_sink_that_raises_loses_that_record_only():
    written = []
    sink = BackgroundSink(lambda record: written.append(1 / record.id))
    for id in (1, 0, 2):
        sink(verdict(id))
    sink.flush()

    assert (written, sink.dropped) == ([1, 0.5], 1)


def test_logging_gives_one_line_of_json(caplog):
    with caplog.at_level(logging.INFO), make_guard(sinks=[LoggingSink(texts=True)]) as guard:
        guard.wrap(sure()).invoke("Two\nlines \x1b[2J")
        guard.score({})
    scored, failed = (each for each in caplog.records if each.name == "sar_guard.verdicts")

    assert scored.getMessage().isprintable()
    assert json.loads(scored.getMessage()) == scored.sar
    assert (scored.levelname, failed.levelname, scored.sar["question"]) == ("INFO", "WARNING", "Two\nlines \x1b[2J")


def write_many(path, writer):
    sink = JsonLinesSink(path, max_bytes=20_000, backups=100)
    for index in range(150):
        sink(verdict(f"{writer}-{index}"))


def test_processes_share_a_rotating_log_and_lose_nothing_at_exit(tmp_path):
    writers = [
        multiprocessing.get_context("fork").Process(target=write_many, args=(tmp_path / "v.jsonl", n)) for n in range(3)
    ]
    for step in ("start", "join"):
        for writer in writers:
            getattr(writer, step)()
    files = list(tmp_path.glob("v.jsonl*"))
    ids = [Record(**json.loads(line)).id for file in files for line in file.read_text().splitlines()]

    assert sorted(ids) == sorted(f"{writer}-{index}" for writer in range(3) for index in range(150))
    assert len(files) > 5
    assert max(file.stat().st_size for file in files) <= 20_000


def test_the_oldest_backup_goes_and_half_a_line_spoils_no_other(tmp_path):
    sink = JsonLinesSink(tmp_path / "v", max_bytes=1, backups=2)
    for id in range(5):
        sink(verdict(id))
    sink.flush()
    assert {file.name: json.loads(file.read_text())["id"] for file in tmp_path.glob("v*")} == {
        "v": 4,
        "v.1": 3,
        "v.2": 2,
    }

    (torn := tmp_path / "torn").write_text('{"version": 1, "i')
    (sink := JsonLinesSink(torn))(verdict())
    sink.flush()
    assert json.loads(torn.read_text().splitlines()[1])["id"] == "a"
    with pytest.raises(OSError, match="not a regular file"):
        JsonLinesSink(tmp_path)


def write_as_a_plain_user(path):
    os.seteuid(os.geteuid() or 65534)  # Permissions do not bind root.
    sink = JsonLinesSink(path, max_bytes=1)
    for id in range(3):
        sink(verdict(id))
    sink.flush()


@pytest.mark.parametrize("has_a_lock", [False, True])
def test_a_log_in_a_read_only_folder_grows_in_place_of_rotating(has_a_lock):
    with tempfile.TemporaryDirectory() as name:  # Only its owner may enter tmp_path.
        log = Path(name, "v.jsonl")
        (first := JsonLinesSink(log))(verdict("first"))
        first.flush()
        (lock := log.with_name(".v.jsonl.lock")).touch()
        for file in (log, lock):
            file.chmod(0o666)
        if not has_a_lock:
            lock.unlink()
        log.parent.chmod(0o555)
        writer = multiprocessing.get_context("fork").Process(target=write_as_a_plain_user, args=(log,))
        writer.start()
        writer.join()

        assert [json.loads(line)["id"] for line in log.read_text().splitlines()] == ["first", 0, 1, 2]


def test_a_version_1_record_opens_whole():
    stored = verdict().model_dump(mode="json") | {
        "stopped_early": True, "time": "2026-01-02T03:04:05.678000Z", "run_id": "r", "model": "m", "tags": ["t"],
        "metadata": {"user": 7}, "shadow": True, "drift": False, "conditions": None,
        "prompt": [{"role": "human", "content": "Q"}], "question": "Q", "answer": "A",
    }  # fmt: skip
    assert json.loads(Record(**stored).line()) == Verdict(**stored).model_dump(mode="json") == stored


def test_prometheus_counts_and_keeps_its_labels_few_and_plain():
    registry = CollectorRegistry()
    guard = make_guard(sinks=[PrometheusSink(registry)], adaptive=False, **BLOCKING)
    for llm in (sure(), sure(), guessing()):
        guard.wrap(llm).invoke("Capital?")

    def value(name, **labels):
        return registry.get_sample_value(f"sar_guard_{name}", {"guard": "default", "model": "scripted"} | labels)

    assert value("verdicts_total", status="confident", action="pass", shadow="false") == 2
    assert value("verdicts_total", status="uncertain", action="abstain", shadow="false") == 1
    assert value("confidence_bucket", estimator="sar_auto", le="0.6") == 1
    assert value("latency_seconds_count", step="total") == 3
    assert value("extra_tokens_total", direction="output") == 40
    assert registry.get_sample_value("sar_guard_dropped_records_total", {"queue": "shadow"}) is not None

    other = make_guard(estimator="pe", sinks=[PrometheusSink(registry, guard="other")])
    for index in range(150):
        other.score(trace(model=f'a"\n\x1b{index}'))
    page = generate_latest(registry).decode()
    assert page.count('sar_guard_verdicts_total{action="pass",guard="other"') == 101
    assert "\x1b" not in page


def test_a_drop_is_counted_in_a_registry_that_is_made_before_it_or_after():
    class Broken(BackgroundSink):
        pass

    before, after, sink = CollectorRegistry(), CollectorRegistry(), Broken(lambda record: 1 / 0)
    PrometheusSink(before)
    sink(verdict())
    sink.flush()
    PrometheusSink(after)

    for registry in (before, after):
        assert registry.get_sample_value("sar_guard_dropped_records_total", {"queue": "Broken"}) == 1


@pytest.fixture
def sdk():
    tracers, spans = TracerProvider(), InMemorySpanExporter()
    loggers, logs = LoggerProvider(), InMemoryLogRecordExporter()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    loggers.add_log_record_processor(SimpleLogRecordProcessor(logs))
    return tracers, spans, loggers, logs


def test_a_real_opentelemetry_sdk_gets_a_child_span_and_the_event(sdk):
    tracers, spans, loggers, logs = sdk
    with make_guard(sinks=[OpenTelemetrySink(tracers, logger_provider=loggers)], **BLOCKING) as guard:
        with tracers.get_tracer("app").start_as_current_span("request") as request:
            guard.wrap(guessing()).invoke("Capital?", {"tags": ["beta"]})
        guard.score({})
    span, failed = (each for each in spans.get_finished_spans() if each.name == "sar_guard.judge")
    [event], logged = span.events, logs.get_finished_logs()[0].log_record

    assert span.parent.span_id == request.get_span_context().span_id
    assert (span.attributes["sar_guard.action"], span.attributes["sar_guard.tags"]) == ("abstain", ("beta",))
    assert event.name == logged.event_name == "gen_ai.evaluation.result"
    assert event.attributes == {
        "gen_ai.evaluation.name": "sar_auto",
        "gen_ai.evaluation.score.value": span.attributes["sar_guard.confidence"],
        "gen_ai.evaluation.score.label": "uncertain",
    }
    assert logged.span_id == request.get_span_context().span_id
    assert logs.get_finished_logs()[1].log_record.span_id == failed.context.span_id
    assert not failed.status.is_ok
    assert not leaks(span.to_json())


@pytest.mark.parametrize("way_in", ["model", "chain", "callback", "shadow"])
def test_the_event_belongs_to_the_span_in_which_a_stream_began(sdk, way_in):
    tracers, _, loggers, logs = sdk
    tracer, llm, sinks = tracers.get_tracer("app"), sure(), [OpenTelemetrySink(tracers, logger_provider=loggers)]
    with make_guard(sinks=sinks, shadow=1.0 if way_in == "shadow" else None) as guard:
        if way_in == "callback":
            stream = llm.stream("Capital?", {"callbacks": [guard.callback(llm)]})
        else:
            stream = guard.wrap(llm | StrOutputParser() if way_in == "chain" else llm).stream("Capital?")
        with tracer.start_as_current_span("chat") as chat:
            next(stream)
        with tracer.start_as_current_span("other work"):
            list(stream)
    [logged] = logs.get_finished_logs()

    assert logged.log_record.span_id == chat.get_span_context().span_id


def test_metrics_and_spans_have_the_target_and_both_models_tokens(sdk):
    (tracers, spans, loggers, _), registry = sdk, CollectorRegistry()
    sinks = [PrometheusSink(registry), OpenTelemetrySink(tracers, logger_provider=loggers)]
    for index in range(15):
        target = sure("In Paris", model_name=f"large{index}")
        with make_guard(estimator="pe", threshold=0.6, on_uncertain=Reroute(target), sinks=sinks) as guard:
            guard.wrap(guessing()).invoke("Capital?")

    def value(name, **labels):
        return registry.get_sample_value(f"sar_guard_{name}_total", {"guard": "default", "model": "scripted"} | labels)

    assert value("answer_tokens", direction="output") == 45
    assert value("reroute_tokens", target="large0", shadow="false", direction="output") == 2
    assert value("reroutes", target="other", shadow="false", outcome="answered") == 5
    told = spans.get_finished_spans()[0].attributes
    names = ("answer_output_tokens", "reroute.model", "reroute.output_tokens", "reroute.answer")
    assert [told.get(f"sar_guard.{name}") for name in names] == [3, "large0", 2, None]


def test_the_event_has_the_id_of_the_reply(sdk):
    tracers, spans, loggers, logs = sdk
    sink = OpenTelemetrySink(tracers, logger_provider=loggers)
    sink(Record(**verdict().model_dump(), time=datetime.now(UTC), response_id="chatcmpl-7"))
    sink.flush()
    [span], [logged] = spans.get_finished_spans(), logs.get_finished_logs()

    assert [each.attributes["gen_ai.response.id"] for each in (span, *span.events, logged.log_record)] == [
        "chatcmpl-7"
    ] * 3


@every_way
def test_a_chains_verdict_shows_in_its_trace(call):
    tracer = RunCollectorCallbackHandler()
    call(
        make_guard(threshold=0.6).wrap(PROMPT | guessing() | StrOutputParser()),
        {"question": "Q"},
        {"callbacks": [tracer]},
    )
    [root] = tracer.traced_runs

    assert [run.outputs["status"] for run in root.child_runs if run.name == "sar_verdict"] == ["uncertain"]


def test_drift_is_watched_under_a_profile_that_has_no_p_correct():
    curve, spread = {"confidence": [0.0], "probability": [1.0]}, {"cuts": [0.5], "counts": [250, 250]}
    profile = Profile(threshold=0.5, estimator="pe", conditions={}, p_correct=curve, spread=spread)
    records, unlabelled = [], profile.model_copy(update={"p_correct": None})
    with make_guard(profile=unlabelled, sinks=[BackgroundSink(records.append)]) as guard:
        for _ in range(80):
            guard.score(trace())

    assert (records[0].drift, records[-1].drift, records[-1].p_correct) == (False, True, None)


def test_the_watch_for_drift_is_told_the_drafts_length_and_not_what_is_left_of_it(monkeypatch):
    seen, said = [], "Paris is in France. Rome was founded by Zork."
    monkeypatch.setattr("sar_guard.telemetry.drift.DriftWatch.see", lambda self, *call: seen.append(call[1:]))
    curve, spread = {"confidence": [0.0], "probability": [1.0]}, {"cuts": [0.5], "counts": [250, 250]}
    profile = Profile(threshold=0.6, estimator="sar_auto", conditions={}, p_correct=curve, spread=spread)
    llm = sure(said, samples=["Paris is in France."], logprob=lambda token: -6.0 if "Zork" in token else -0.01)

    served = make_guard(profile=profile, on_uncertain=Trim()).wrap(llm).invoke("What do you know of Paris and Rome?")

    assert (served.text, seen) == ("Paris is in France.", [("prose", len(said))])


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['prometheus_client'] = None; from sar_guard import *; PrometheusSink()"
    assert "sar-guard[telemetry]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


@pytest.mark.parametrize("sink", [{}, {"texts": True, "redact": lambda text: text.replace("Ada", "NAME")}])
def test_an_error_that_repeats_the_prompt_does_not_bring_it_into_a_record(sink):
    fake = FakeOpenAI(sample_fault=lambda body: (400, "bad input: Ada is ill"))
    [refused] = records_of(fake.model(), "Ada is ill", sink)
    [raised] = records_of(sure(), "Ada is ill", sink, question=lambda messages: {}[messages[0].text])

    assert "HTTP 400" in refused.reason
    assert "KeyError" in raised.reason
    assert "Ada" not in refused.line() + raised.line()
