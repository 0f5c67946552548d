import gc
import threading

import pytest
from langchain.agents import create_agent
from langchain_core.output_parsers import StrOutputParser
from langchain_core.tracers import LangChainTracer
from langchain_core.tracers.context import tracing_v2_enabled
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from langsmith import traceable, tracing_context
from langsmith.wrappers import wrap_openai
from openai import OpenAI

from sar_guard import Abstain, LangSmithSink, Review, Verdict
from sar_guard.telemetry.origin import Origin
from tests.support.apps import PROMPT, every_way, guessing, leaks, make_guard, sure, sync_and_async
from tests.support.traces import trace
from tests.telemetry.collector import project_id

pytestmark = pytest.mark.filterwarnings("error::langsmith.utils.LangSmithWarning")

BLOCKING = {"threshold": 0.6, "on_uncertain": Abstain()}
MODES = {"blocking": BLOCKING, "flagging": {"threshold": 0.6}, "shadow": BLOCKING | {"shadow": 1.0}}


def feedback_on(collector, name):
    run = collector.run(name)
    there = [each for each in collector.feedback if each["run_id"] == run["id"]]
    where = {(each.get("trace_id", run["trace_id"]), each["session_id"]) for each in there}
    assert where == {(run["trace_id"], project_id(run["session_name"]))}
    return {each["key"]: each.get("value") or each["score"] for each in there}


@every_way
def test_the_feedback_is_on_the_run_that_the_tracer_made(call, collector, langsmith):
    tracer = LangChainTracer(client=langsmith, project_name="support")
    for mode, settings in MODES.items():
        verdicts = []
        with make_guard(sinks=[LangSmithSink(), verdicts.append], explain=True, **settings) as guard:
            llm = guard.wrap(guessing()).model_copy(update={"name": mode})
            call(PROMPT | llm, {"question": "Capital?"}, {"callbacks": [tracer]})

        expected = {"sar_confidence": round(verdicts[0].confidence, 4), "sar_status": "uncertain"}
        assert feedback_on(collector, mode) == expected
        assert collector.feedback[-1]["feedback_source"]["metadata"]["verdict_id"] == verdicts[0].id
        assert not leaks(collector.bodies if mode == "blocking" else collector.feedback)
    assert not any(each["extend_trace_retention"] for each in collector.feedback)


@every_way
def test_with_tracing_turned_on_each_way_in_scores_its_own_run(call, collector, langsmith):
    llm, asked = sure(name="watched"), {"question": "Capital?"}
    with make_guard(sinks=[LangSmithSink()], threshold=0.6) as guard:
        with tracing_context(enabled=True, client=langsmith, project_name="support", metadata={"release": 7}):
            call(guard.wrap(sure()), "Capital?")
            call(guard.wrap(PROMPT | sure() | StrOutputParser()), asked)
            call(PROMPT | llm, asked, {"callbacks": [guard.callback(llm)]})
            call(llm, "Capital?", {"callbacks": [guard.callback(llm)], "run_name": "alone"})
        with tracing_v2_enabled("other", client=langsmith):
            call(llm, "Capital?", {"callbacks": [guard.callback(llm)], "run_name": "in another project"})

    for name in ("GuardedChatModel", "SARGuard", "watched", "alone", "in another project"):
        assert feedback_on(collector, name)["sar_status"] == "confident"


def test_inside_traceable_it_is_on_the_models_run_or_else_on_that_function(collector, langsmith):
    guard = make_guard(sinks=[LangSmithSink(extend_retention=True)], threshold=0.6)
    with guard, tracing_context(enabled=True, client=langsmith):
        traceable(name="asks")(lambda: guard.wrap(sure()).invoke("Capital?"))()
        traceable(name="scores")(lambda: guard.score(trace()))()

    assert collector.run("GuardedChatModel")["trace_id"] == collector.run("asks")["id"]
    assert [len(feedback_on(collector, name)) for name in ("GuardedChatModel", "scores")] == [2, 2]


@pytest.mark.parametrize("stream", [False, True])
def test_a_guarded_openai_client_scores_the_run_of_langsmiths_wrapper(stream, collector, langsmith, upstream):
    asked = {"model": "small", "messages": [{"role": "user", "content": "Can you guess the capital?"}]}
    for mode, settings in MODES.items():
        with make_guard(sinks=[LangSmithSink()], **settings) as guard, tracing_context(enabled=True, client=langsmith):
            client = wrap_openai(guard.wrap(OpenAI(base_url=upstream.url, api_key="none")), chat_name=mode)
            list(client.chat.completions.create(**asked, stream=stream))

        assert feedback_on(collector, mode)["sar_status"] == "uncertain"
        assert (b"Draft" in b"".join(collector.bodies)) == (mode != "blocking")


def test_a_record_that_comes_after_its_run_has_ended_still_finds_it(collector, langsmith):
    sink, origins = LangSmithSink(), []
    with tracing_context(enabled=True, client=langsmith):
        traceable(name="ended")(lambda: origins.append(Origin()))()
    langsmith.flush()
    gc.collect(1)
    record = origins[0].record(Verdict(status="scored", action="pass", estimator="sar", confidence=0.5))
    (later := threading.Thread(target=origins[0].context().run, args=(sink, record))).start()
    later.join()
    sink.flush()

    assert feedback_on(collector, "ended") == {"sar_confidence": 0.5, "sar_status": "scored"}


@sync_and_async
def test_two_guards_and_a_reviewer_score_one_run(call, collector, langsmith):
    first = make_guard(sinks=[LangSmithSink(prefix="first")], threshold=0.001)
    second = make_guard(sinks=[LangSmithSink()], threshold=0.6, on_uncertain=Review())
    agent = create_agent(guessing(), middleware=[first.middleware(), second.middleware()], checkpointer=InMemorySaver())
    with first, second, tracing_context(enabled=True, client=langsmith):
        for value in ({"messages": "Capital?"}, Command(resume={"decision": "edit", "text": "Paris"})):
            call(agent, value, {"configurable": {"thread_id": "1"}})
    found = feedback_on(collector, "GuardedChatModel")

    assert [found[key] for key in ("first_status", "sar_status", "sar_review")] == ["confident", "uncertain", "edit"]
    assert not leaks(collector.feedback)


def test_a_call_that_is_not_traced_sends_nothing(collector, langsmith, caplog):
    with make_guard(sinks=[LangSmithSink(langsmith)]) as guard:
        guard.wrap(sure()).invoke("Capital?")
        with tracing_context(enabled=False):
            guard.wrap(sure()).invoke("Capital?", {"callbacks": [LangChainTracer(client=langsmith)]})
        with tracing_context(enabled="local", client=langsmith):
            traceable(lambda: guard.score(trace()))()

    assert (collector.feedback, caplog.text.count("has no trace")) == ([], 1)


def test_no_call_waits_for_langsmith_and_what_it_refuses_is_counted(collector, langsmith):
    collector.is_open.clear()
    collector.refusal = 403
    with make_guard(sinks=[sink := LangSmithSink()]) as guard, tracing_context(enabled=True, client=langsmith):
        assert [guard.wrap(sure()).invoke("Capital?").text for _ in range(3)] == ["It is Paris"] * 3
        assert sink.dropped == 0
        collector.is_open.set()

    assert sink.dropped == 3


def test_a_key_in_place_of_a_client_is_refused():
    with pytest.raises(TypeError, match=r"langsmith\.Client"):
        LangSmithSink("ls-key")
