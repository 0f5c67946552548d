"""A reviewer's decision reaches the sinks, and is no second call."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry

from sar_guard import BackgroundSink, JsonLinesSink, OpenTelemetrySink, Profile, PrometheusSink, Record, Review
from sar_guard.offline.calibration.labelled_rows import read_answers
from sar_guard.offline.labelling.rows import rows_to_label
from sar_guard.offline.reports.labelled_log import LabelledLog
from tests.support.apps import DRAFT, guessing, leaks, make_guard, sync_and_async
from tests.support.ways_in import weather

ASKED = {"messages": "Capital?"}
THREAD = {"configurable": {"thread_id": "1"}}
APPROVE = {"decision": "approve"}


def reviewed(sinks, *replies, llm=None, call=lambda agent, *given: agent.invoke(*given), **settings):
    with make_guard(on_uncertain=Review(), sinks=sinks, **settings or {"threshold": 0.6}) as guard:
        agent = create_agent(
            llm or guessing(), [weather], middleware=[guard.middleware()], checkpointer=InMemorySaver()
        )
        call(agent, ASKED, THREAD | {"tags": ["beta"], "metadata": {"user": 7}})
        for reply in replies:
            call(agent, Command(resume=reply), THREAD)


@sync_and_async
@pytest.mark.parametrize(
    ("reply", "text"),
    [(APPROVE, DRAFT), ({"decision": "reject"}, None), ({"decision": "edit", "text": "Paris"}, "Paris")],
)
def test_every_sink_gets_it_once_with_its_calls_ids_and_only_the_text_that_was_let_through(call, reply, text):
    verdicts, plain, with_texts = [], [], []
    sinks = [verdicts.append, BackgroundSink(plain.append), BackgroundSink(with_texts.append, texts=True)]
    reviewed(sinks, "no decision", reply, call=call, threshold=0.6, explain=True)

    for held, decided in (verdicts, plain, with_texts):
        assert (held.status, held.decision) == ("uncertain", None)
        assert (decided.status, decided.decision, decided.reviewed_id) == ("skipped", reply["decision"], held.id)
        assert (decided.confidence, decided.id == held.id) == (None, False)
    held, decided = (each.model_dump(include={"run_id", "model", "tags", "metadata"}) for each in plain)
    assert (held, decided["tags"], decided["metadata"]["user"]) == (decided, ["beta"], 7)
    assert [record.answer for record in with_texts] == [None, text]
    assert not leaks([verdicts, plain])
    assert leaks(with_texts) == (reply == APPROVE)


def test_edited_tool_calls_are_logged_and_the_drafts_are_not():
    def answer(messages):
        asking = AIMessage("", tool_calls=[{"name": "weather", "args": {"city": "DRAFTWORD"}, "id": "7"}])
        return asking if len(messages) == 1 else "Sunny"

    records, calls = [], [{"name": "weather", "args": {"city": "Paris"}}]
    reviewed(
        [BackgroundSink(records.append, texts=True)],
        {"decision": "edit", "tool_calls": calls},
        llm=guessing(answer=answer),
    )

    assert (records[1].decision, json.loads(records[1].tool_calls)) == ("edit", calls)
    assert not leaks(records)


def test_a_decision_in_another_process_is_a_span_in_the_calls_trace(tmp_path):
    tracers, spans = TracerProvider(), InMemorySpanExporter()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    for name, value in {"asks": ASKED, "decides": Command(resume=APPROVE)}.items():
        with (
            SqliteSaver.from_conn_string(str(tmp_path / "state")) as saver,
            make_guard(threshold=0.6, on_uncertain=Review(), sinks=[OpenTelemetrySink(tracers)]) as guard,
            tracers.get_tracer("app").start_as_current_span(name),
        ):
            create_agent(guessing(), middleware=[guard.middleware()], checkpointer=saver).invoke(value, THREAD)
    found = {span.name: span for span in spans.get_finished_spans()}
    judge, review = found["sar_guard.judge"], found["sar_guard.review"]

    assert review.parent.span_id == judge.parent.span_id == found["asks"].context.span_id
    assert review.attributes["sar_guard.reviewed_id"] == judge.attributes["sar_guard.id"]
    assert (review.attributes["sar_guard.decision"], review.events) == ("approve", ())


def test_a_pause_that_a_guard_without_its_calls_ids_stored_is_still_reported():
    records = []
    with make_guard(threshold=0.6, on_uncertain=Review(), sinks=[BackgroundSink(records.append)]) as guard:
        agent = create_agent(guessing(), middleware=[guard.middleware()], checkpointer=InMemorySaver())
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("sar_guard.adapters.langchain.held_call.stored", lambda origin: None)
            agent.invoke(ASKED, THREAD)
        agent.invoke(Command(resume=APPROVE), THREAD)

    assert records[1].reviewed_id == records[0].id


def test_metrics_drift_and_the_readers_of_a_log_count_one_call(tmp_path, monkeypatch):
    watched, registry, path = [], CollectorRegistry(), tmp_path / "verdicts.jsonl"
    monkeypatch.setattr("sar_guard.telemetry.drift.DriftWatch.see", lambda self, *call: watched.append(call))
    curve, spread = {"confidence": [0.0], "probability": [1.0]}, {"cuts": [0.5], "counts": [250, 250]}
    profile = Profile(threshold=0.6, estimator="pe", conditions={}, p_correct=curve, spread=spread)
    reviewed([PrometheusSink(registry), JsonLinesSink(path, texts=True)], APPROVE, profile=profile)
    lines, report = [json.loads(line) for line in path.read_text().splitlines()], LabelledLog({})
    for line in lines:
        report.add(line)
    with path.open("rb") as file:
        to_label = list(rows_to_label(path, file, None, pytest.fail))
    samples = [sample for metric in registry.collect() for sample in metric.samples]

    assert [Record(**line).decision for line in lines] == [None, "approve"]
    assert sum(sample.value for sample in samples if sample.name == "sar_guard_verdicts_total") == 1
    labels = {"guard": "default", "model": "scripted", "decision": "approve"}
    assert registry.get_sample_value("sar_guard_reviews_total", labels) == 1
    assert [len(each) for each in (watched, report.log, read_answers([path]), to_label)] == [1, 1, 1, 1]
