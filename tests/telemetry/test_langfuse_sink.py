import asyncio
import contextvars
import multiprocessing
import re
import runpy

import pytest
from langchain.agents import create_agent
from langchain_core.output_parsers import StrOutputParser
from langfuse import observe
from langfuse.langchain import CallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from openai import OpenAI

from sar_guard import Abstain, LangfuseSink, Reroute, Review, Verdict, get_verdict
from sar_guard.telemetry.origin import Origin
from tests.support.apps import (
    DRAFT,
    PROMPT,
    SAMPLES,
    collect,
    every_way,
    guessing,
    leaks,
    make_guard,
    sure,
    sync_and_async,
)
from tests.support.service import until
from tests.support.wire import FakeOpenAI

BLOCKING = {"threshold": 0.6, "on_uncertain": Abstain()}
MODES = {"blocking": BLOCKING, "flagging": {"threshold": 0.6}, "shadow": BLOCKING | {"shadow": 1.0}}
TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
GUESS = [{"role": "user", "content": "Can you guess the capital?"}]
VERDICT = Verdict(status="scored", action="pass", estimator="sar", confidence=0.5)


def apart(function, *arguments):
    """Langfuse's handler can leave an ended span current, which the next call would be traced under."""
    return contextvars.copy_context().run(function, *arguments)


def scores_on(collector, span):
    there = (
        each for each in collector.scores if (each["traceId"], each["observationId"]) == (span["traceId"], span["id"])
    )
    return {score["name"]: score["value"] for score in there}


@every_way
def test_the_scores_are_on_the_generation_that_the_callback_made(call, collector, langfuse):
    for mode, settings in MODES.items():
        verdicts = []
        with make_guard(sinks=[LangfuseSink(), verdicts.append], explain=True, **settings) as guard:
            llm = guard.wrap(guessing()).model_copy(update={"name": mode})
            apart(call, llm, "Capital?", {"callbacks": [CallbackHandler()]})

        expected = {"sar_confidence": verdicts[0].confidence, "sar_status": "uncertain"}
        assert scores_on(collector, collector.span(mode)) == expected
        assert collector.scores[-1]["metadata"]["verdict_id"] == verdicts[0].id
        assert not leaks(collector.bodies if mode == "blocking" else collector.scores)
    assert [(each["dataType"], each["comment"]) for each in collector.scores[::2]] == [
        ("NUMERIC", "uncertain: abstain"),
        ("NUMERIC", "uncertain: flag"),
        ("NUMERIC", "uncertain: would abstain (shadow mode)"),
    ]


@every_way
def test_a_chains_are_on_its_guard(call, collector, langfuse):
    with make_guard(sinks=[LangfuseSink(langfuse)], threshold=0.6) as guard:
        chain = guard.wrap(PROMPT | sure() | StrOutputParser())
        apart(call, chain, {"question": "Capital?"}, {"callbacks": [CallbackHandler()]})

    assert scores_on(collector, collector.span("SARGuard"))["sar_status"] == "confident"


@sync_and_async
def test_a_callbacks_are_on_the_chain_around_the_model(call, collector, langfuse):
    llm = sure()
    with make_guard(sinks=[LangfuseSink()], threshold=0.6) as guard:
        apart(call, PROMPT | llm, {"question": "Capital?"}, {"callbacks": [guard.callback(llm), CallbackHandler()]})

    assert scores_on(collector, collector.span("RunnableSequence"))["sar_status"] == "confident"


async def test_calls_that_share_a_handler_keep_their_own_scores(collector, langfuse):
    config = {"callbacks": [CallbackHandler()]}
    with make_guard(sinks=[LangfuseSink()], **BLOCKING) as guard:
        models = {f"call {index}": guard.wrap(sure(logprob=-index / 4)) for index in range(6)}
        replies = await asyncio.gather(
            *(llm.ainvoke("Capital?", config | {"run_name": name}) for name, llm in models.items())
        )

    found = [scores_on(collector, collector.span(name))["sar_confidence"] for name in models]
    assert found == [get_verdict(reply).confidence for reply in replies]
    assert len(set(found)) == 6


@sync_and_async
def test_inside_observe_they_are_on_its_span_also_from_shadow_mode(call, collector, langfuse):
    for mode, settings in MODES.items():
        with make_guard(sinks=[LangfuseSink()], **settings) as guard:
            observe(name=mode)(lambda: call(guard.wrap(guessing()), "Capital?").text)()

        assert scores_on(collector, collector.span(mode))["sar_status"] == "uncertain"


@every_way
def test_guards_inside_a_guard_score_the_same_generation(call, collector, langfuse):
    def guard(prefix, **settings):
        return make_guard(sinks=[LangfuseSink(prefix=prefix)], threshold=0.6, **settings)

    large, inner = guard("large"), guard("inner")
    with large, inner, guard("outer", on_uncertain=Reroute(large.wrap(sure()))) as outer:
        apart(call, outer.wrap(inner.wrap(guessing())), "Capital?", {"callbacks": [CallbackHandler()]})
    scores = scores_on(collector, collector.span("GuardedChatModel"))

    assert [scores[f"{name}_status"] for name in ("inner", "outer", "large")] == ["uncertain", "uncertain", "confident"]
    assert not leaks(collector.bodies)


@sync_and_async
def test_a_reviewers_decision_joins_the_scores_of_the_call(call, collector, langfuse):
    with make_guard(sinks=[LangfuseSink()], threshold=0.6, on_uncertain=Review()) as guard:
        agent = create_agent(guessing(), middleware=[guard.middleware()], checkpointer=InMemorySaver())
        thread = {"configurable": {"thread_id": "1"}}
        apart(call, agent, {"messages": "Capital?"}, thread | {"callbacks": [CallbackHandler()]})
        call(agent, Command(resume={"decision": "reject"}), thread)
    scores = scores_on(collector, collector.span("GuardedChatModel"))

    assert (scores["sar_status"], scores["sar_review"], len(collector.scores)) == ("uncertain", "reject", 3)
    assert len({score["metadata"]["verdict_id"] for score in collector.scores}) == 1
    assert not leaks(collector.scores)


def test_a_traceparent_names_the_trace_and_a_call_without_a_kept_trace_has_no_score(collector, langfuse, caplog):
    on_span, on_trace = LangfuseSink(), LangfuseSink(on_trace=True)
    for sink in (on_span, on_trace):
        for header in (f"00-{TRACE}-{SPAN}-01", f"00-{TRACE}-{SPAN}-00", None, None):
            sink(Origin(traceparent=header).record(VERDICT))
        sink.flush()

    assert [(each["traceId"], each.get("observationId")) for each in collector.scores] == [
        *[(TRACE, SPAN)] * 2,
        *[(TRACE, None)] * 2,
    ]
    assert caplog.text.count("has no trace") == 2


def test_a_call_that_was_not_scored_has_a_status_and_its_reason_without_the_prompt(collector, langfuse, tracers):
    guard = make_guard(sinks=[LangfuseSink()], question=lambda messages: {}[messages[0].text])
    with guard, tracers.get_tracer("app").start_as_current_span("request") as span:
        guard.wrap(sure()).invoke("Ada is ill")
    [score] = collector.scores

    assert (score["value"], int(score["traceId"], 16)) == ("failed", span.get_span_context().trace_id)
    assert "KeyError" in score["comment"]
    assert "Ada" not in repr(score)


def test_no_call_waits_for_langfuse_and_close_does(collector, langfuse):
    collector.is_open.clear()
    with make_guard(sinks=[LangfuseSink()]) as guard:
        for _ in range(20):
            assert observe(lambda: guard.wrap(sure()).invoke("Capital?").text)() == "It is Paris"
        assert collector.scores == []
        collector.is_open.set()

    assert len(collector.scores) == 40


@pytest.mark.parametrize(("settings", "error"), [({"client": "pk-key"}, TypeError), ({"prefix": " "}, ValueError)])
def test_a_wrong_setting_is_refused(settings, error):
    with pytest.raises(error, match=next(iter(settings))):
        LangfuseSink(**settings)


def call_with_openai_patched(url):
    import langfuse.openai  # noqa: F401

    with make_guard(sinks=[LangfuseSink()], **BLOCKING) as guard:
        llm = guard.wrap(FakeOpenAI(DRAFT, SAMPLES, -3.0).model())

        @observe
        def answer():
            FakeOpenAI("PLAINWORD").model().invoke("Capital?")
            return llm.invoke("Capital?").text, asyncio.run(collect(llm.astream("Capital?")))[0].text

        answer()
        client = guard.wrap(OpenAI(base_url=url, api_key="none"))
        observe(name="client")(lambda: client.chat.completions.create(model="small", messages=GUESS))()


def test_langfuses_patch_of_openai_exports_no_draft_and_no_sample(collector, upstream):
    """In a process of its own, since the patch cannot be undone."""
    (app := multiprocessing.get_context("fork").Process(target=call_with_openai_patched, args=(upstream.url,))).start()
    app.join()

    assert b"PLAINWORD" in b"".join(collector.bodies)
    assert not leaks(collector.bodies)
    assert not re.search(b"Draft|Other", b"".join(collector.bodies))
    for name in ("answer", "client"):
        assert scores_on(collector, collector.span(name))["sar_status"] == "uncertain"
    assert len(collector.scores) == 6


def test_the_proxy_scores_the_span_that_a_request_names(collector, langfuse, service):
    client = OpenAI(base_url=service(langfuse=True) + "/v1", api_key="none")
    with langfuse.start_as_current_observation(name="request") as span:
        header = {"traceparent": f"00-{span.trace_id}-{span.id}-01"}
        client.chat.completions.create(model="small", messages=GUESS, extra_headers=header)
    until(lambda: langfuse.flush() or len(collector.scores) == 2)

    assert scores_on(collector, collector.span("request"))["sar_status"] == "uncertain"


def test_the_example(collector, langfuse, upstream, monkeypatch, request, capsys):
    monkeypatch.setenv("BASE_URL", upstream.url)
    monkeypatch.setattr("sar_guard.SARGuard", make_guard)
    apart(runpy.run_path, str(request.config.rootpath / "examples/langfuse_scores.py"))
    generations = [span for span in collector.spans if span["name"] == "GuardedChatModel"]

    assert [scores_on(collector, span)["sar_status"] for span in generations] == ["confident", "uncertain"]
    assert re.search(r"(?s)A: .*France.*A: I don't know", capsys.readouterr().out)
