"""What the log says of a reroute, live and in shadow mode, and of the documents and tool calls."""

import asyncio
import json
import random
import threading

import httpx2
import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda

from sar_guard import Abstain, BackgroundSink, Raise, Record, Reroute, UncertainAnswerError, get_verdict
from sar_guard.guard import engine_of
from tests.support.apps import (
    ABSTENTION,
    DRAFT,
    PROMPT,
    Recorder,
    every_way,
    guessing,
    leaks,
    make_guard,
    sure,
    sync_and_async,
)
from tests.support.ways_in import through_callback, through_chain, through_model, weather
from tests.support.wire import chat_openai

QUESTION = "Where was Ada born?"
CALL = AIMessage("", tool_calls=[{"name": "weather", "args": {"city": "Zürich"}, "id": "1"}])

both_wrappers = pytest.mark.parametrize("guarded", [through_model, through_chain])


class Log(BackgroundSink):
    def __init__(self, **settings):
        self._records = []
        super().__init__(self._records.append, **{"texts": True} | settings)

    @property
    def records(self):
        self.flush()
        return self._records

    @property
    def only(self):
        [record] = self.records
        return record


def small(**settings):
    return guessing(model_name="small", **settings)


def large(answer="Ada was born in London", **settings):
    return sure(answer, **{"model_name": "large"} | settings)


def rerouting(target, *sinks):
    return {"threshold": 0.6, "on_uncertain": Reroute(target), "sinks": sinks}


def tokens(usage):
    return usage.input_tokens, usage.output_tokens


def failing(messages):
    raise type("Overloaded", (Exception,), {})(f"no time for {messages[-1].text}")


@both_wrappers
@every_way
def test_a_record_names_the_target_and_counts_both_models_tokens(guarded, call):
    log, plain = Log(), Log(texts=False)

    message = call(guarded(small(), **rerouting(large(), log, plain)), QUESTION)

    record = log.only
    assert (record.model, tokens(record.answer_usage), record.action) == ("small", (4, 3), "reroute")
    assert (record.reroute.model, tokens(record.reroute.usage)) == ("large", (4, 5))
    assert (record.reroute.answer, record.reroute.error) == (message.text, None)
    assert plain.only.reroute == record.reroute.model_copy(update={"answer": None})
    assert get_verdict(message).target_model == "large"
    assert not leaks(record)


def test_an_agents_reroute_is_recorded_with_the_targets_tool_call():
    log, target = Log(), large(lambda messages: CALL if len(messages) == 1 else "Sunny")
    guard = make_guard(**rerouting(target, log))

    create_agent(small(), [weather], middleware=[guard.middleware()]).invoke({"messages": [("user", QUESTION)]})

    first, second = log.records
    assert json.loads(first.reroute.answer) == [{"name": "weather", "args": {"city": "Zürich"}}]
    assert (second.reroute.answer, second.documents) == ("Sunny", ["sunny"])


@pytest.mark.parametrize("guarded", [through_model, through_chain, through_callback])
def test_an_answer_that_passes_has_its_tokens_and_no_reroute(guarded):
    log = Log(texts=False)
    list(guarded(sure(), **rerouting(large(), log)).stream(QUESTION))
    assert (tokens(log.only.answer_usage), log.only.reroute) == ((4, 3), None)


def test_tokens_that_the_server_does_not_tell_are_not_taken_for_none():
    choice = {"index": 0, "message": {"role": "assistant", "content": "Lyon"}, "finish_reason": "stop"}
    silent, log = chat_openai(lambda request: httpx2.Response(200, json={"choices": [choice]})), Log()

    through_model(silent, samples=0, on_error=Reroute(silent), sinks=[log]).invoke(QUESTION)

    assert (log.only.answer_usage, log.only.reroute.usage, log.only.reroute.answer) == (None, None, "Lyon")


@both_wrappers
@sync_and_async
def test_a_target_that_raises_leaves_one_record_and_no_prompt_without_texts(guarded, call):
    log, plain, verdicts = Log(), Log(texts=False), []

    with pytest.raises(Exception, match="no time"):
        call(guarded(small(), **rerouting(large(failing), log, plain, verdicts.append)), QUESTION)

    assert log.only.reroute.error == f"it raised Overloaded: no time for {QUESTION}"
    assert (plain.only.reroute.model, plain.only.reroute.error, len(verdicts)) == ("large", "it raised Overloaded", 1)


def test_a_targets_key_is_in_no_record():
    said = {"error": {"message": "wrong key sk-very-secret"}}
    log, target = Log(), chat_openai(lambda request: httpx2.Response(401, json=said))
    target = target.model_copy(update={"default_headers": {"x-api-key": "sk-very-secret"}})

    with pytest.raises(Exception, match="401"):
        through_model(small(), **rerouting(target, log)).invoke(QUESTION)

    assert log.only.reroute.error == "HTTP 401: wrong key ***"


@both_wrappers
def test_a_call_that_is_cancelled_at_the_target_leaves_one_record(guarded):
    log = Log()

    async def cancel():
        reached = asyncio.Event()

        async def hang(_):
            reached.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(guarded(small(), **rerouting(RunnableLambda(hang), log)).ainvoke(QUESTION))
        await reached.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())
    assert "cancelled" in log.only.reroute.error
    assert tokens(log.only.answer_usage) == (4, 3)


def test_a_function_is_given_the_verdict_before_the_target_is_asked():
    verdicts = []
    target = large(lambda _: f"{len(verdicts)} for {verdicts[0].target_model}")
    assert through_model(small(), **rerouting(target, verdicts.append)).invoke(QUESTION).text == "1 for large"


@both_wrappers
@pytest.mark.parametrize(
    "target",
    [
        large(failing, model_name="down").with_fallbacks([large()]),
        RunnableLambda(lambda value: value) | large() | StrOutputParser(),
        through_model(guessing(model_name="medium"), **rerouting(large())),
    ],
    ids=["fallback", "chain", "cascade"],
)
def test_the_model_that_wrote_the_answer_is_the_one_named(guarded, target):
    log = Log()
    message = guarded(small(), **rerouting(target, log)).invoke(QUESTION)

    reroute = log.only.reroute
    assert (reroute.model, tokens(reroute.usage), reroute.answer) == ("large", (4, 5), message.text)
    assert get_verdict(message).target_model == "large"


@pytest.mark.parametrize("inner", [through_model, through_chain])
def test_a_draft_that_the_target_withholds_is_in_no_record(inner):
    abstained, raised = Log(), Log()

    def app(action, log):
        target = inner(guessing(model_name="large"), threshold=0.6, on_uncertain=action)
        return through_model(small(), **rerouting(target, log))

    app(Abstain(), abstained).invoke(QUESTION)
    with pytest.raises(UncertainAnswerError):
        app(Raise(), raised).invoke(QUESTION)

    assert (abstained.only.reroute.answer, raised.only.reroute.answer) == (ABSTENTION, None)
    assert [tokens(log.only.reroute.usage) for log in (abstained, raised)] == [(4, 3)] * 2
    assert not leaks([abstained.only, raised.only])


def in_shadow(target, log, share=1.0, **settings):
    return make_guard(shadow=1.0, on_uncertain=Reroute(target, in_shadow=share), sinks=[log], **settings)


@every_way
@pytest.mark.parametrize("in_a_chain", [False, True])
def test_shadow_mode_asks_the_target_unseen_after_the_answer(call, in_a_chain):
    log, free, steps, own, of_call = Log(), threading.Event(), [], Recorder(), Recorder()
    model = large(lambda _: "In London" if free.wait(60) else "", callbacks=[own])
    after = RunnableLambda(lambda message: steps.append(message) or message)

    with (
        get_usage_metadata_callback() as usage,
        in_shadow(model.with_config(callbacks=[own]).with_retry(), log) as guard,
    ):
        app = guard.wrap(small() | after if in_a_chain else small())
        assert call(app, QUESTION, {"callbacks": [of_call]}).text == DRAFT
        free.set()

    record = log.only
    assert (record.status, record.answer, tokens(record.answer_usage)) == ("scored", DRAFT, (4, 3))
    assert (record.reroute.model, record.reroute.answer, tokens(record.reroute.usage)) == ("large", "In London", (4, 2))
    assert (own.starts, len(of_call.starts), list(usage.usage_metadata), len(steps)) == ([], 1, ["small"], in_a_chain)


def test_the_share_that_is_asked_does_not_depend_on_the_verdict():
    def asked(llm):
        log, target = Log(), large()
        with in_shadow(target, log, 0.5, threshold=0.6, samples=0) as guard:
            engine_of(guard).shadow._chance = random.Random(1)
            for index in range(30):
                guard.wrap(llm).invoke(QUESTION, {"tags": [str(index)]})
        assert len(target.calls) == sum(record.reroute is not None for record in log.records)
        return {record.status for record in log.records}, {each.tags[0] for each in log.records if each.reroute}

    statuses, chosen = zip(*map(asked, [sure(), guessing(), sure("")]), strict=True)

    assert statuses == ({"confident"}, {"uncertain"}, {"failed"})
    assert chosen[0] == chosen[1] == chosen[2]
    assert 8 <= len(chosen[0]) <= 22


def test_no_target_is_asked_unless_shadow_mode_is_told_to():
    target = large()
    with make_guard(shadow=1.0, **rerouting(target, Log())) as guard:
        guard.wrap(small()).invoke(QUESTION)
    through_model(sure(), threshold=0.1, on_uncertain=Reroute(target, in_shadow=1)).invoke(QUESTION)
    assert target.calls == []


def test_in_shadow_the_target_gets_the_tools_and_none_runs():
    log, target = Log(), large(CALL)
    with in_shadow(target, log) as guard:
        agent = create_agent(sure(), [weather], middleware=[guard.middleware()])
        state = agent.invoke({"messages": [("user", QUESTION)]})

    assert [message.type for message in state["messages"]] == ["human", "ai"]
    assert [tool["function"]["name"] for tool in target.calls[0]["tools"]] == ["weather"]
    assert "Zürich" in log.only.reroute.answer


def test_in_shadow_a_call_with_a_tool_that_the_server_runs_is_not_sent():
    log, target = Log(), large()
    with in_shadow(target, log) as guard:
        guard.wrap(sure()).invoke(QUESTION, tools=[{"type": "mcp"}])
    assert (target.calls, "mcp" in log.only.reroute.error) == ([], True)


def test_in_shadow_a_guarded_target_withholds_but_neither_reports_nor_acts():
    log, seen = Log(), []
    target = through_model(guessing(model_name="large"), threshold=0.6, on_uncertain=seen.append, sinks=[seen.append])

    with in_shadow(target, log) as guard:
        guard.wrap(sure()).invoke(QUESTION)

    assert (seen, log.only.reroute.error) == ([], "a guard withheld the target's answer")
    assert not leaks(log.only)


def test_in_shadow_a_target_that_hangs_costs_only_its_answer():
    log, free = Log(), threading.Event()
    with in_shadow(large(lambda _: str(free.wait(60))), log, timeout=0.2, samples=0) as guard:
        guard.wrap(sure()).invoke(QUESTION)
    free.set()
    assert (log.only.answer, "the reroute target took over" in log.only.reroute.error) == ("It is Paris", True)


@pytest.mark.parametrize(
    ("build", "said"),
    [
        (lambda: Reroute(large(), in_shadow=2), "from 0 to 1"),
        (lambda: Reroute(large(), in_shadow=True), "share of judged calls"),
        (lambda: in_shadow(PROMPT | large(), Log()), "needs a chat model"),
        (lambda: in_shadow(large().bind(tools=[{"type": "web_search"}]), Log()), "web_search"),
        (lambda: in_shadow(large(), Log(), on_error=Reroute(large(), in_shadow=1)), "only one Reroute"),
        (lambda: make_guard(on_uncertain=Reroute(large(), in_shadow=1)), "needs a threshold"),
    ],
)
def test_what_cannot_be_tried_in_shadow_is_refused(build, said):
    with pytest.raises((TypeError, ValueError), match=said):
        build()


@pytest.mark.parametrize("estimator", ["sar_auto", "pe"])
def test_documents_and_the_targets_answer_are_texts_and_are_redacted(estimator):
    log, plain = Log(redact=lambda text: text.replace("Ada", "NAME")), Log(texts=False)
    guard = make_guard(estimator=estimator, **rerouting(large(), log, plain))

    guard.wrap(PROMPT | small()).invoke({"question": QUESTION, "documents": ["Ada is from London."]})

    assert (log.only.documents, log.only.reroute.answer) == (["NAME is from London."], "NAME was born in London")
    assert "London" not in plain.only.line()


def test_a_line_has_its_documents_once_and_a_record_that_is_read_has_them_at_hand():
    log = Log()
    with make_guard(shadow=1.0, sinks=[log]) as guard:
        guard.wrap(PROMPT | sure()).invoke({"question": QUESTION, "documents": ["From London."]})

    assert log.only.line().count("From London.") == 1
    assert Record.model_validate_json(log.only.line()).documents == log.only.documents == ["From London."]


def test_a_tool_call_is_logged_unless_it_is_withheld():
    log, plain, withheld = Log(redact=lambda text: text.replace("Zürich", "CITY")), Log(texts=False), Log()

    through_model(sure(CALL), sinks=[log, plain]).invoke(QUESTION)
    through_model(guessing(answer=CALL), threshold=0.9, on_uncertain=Abstain(), sinks=[withheld]).invoke(QUESTION)

    assert json.loads(log.only.tool_calls) == [{"name": "weather", "args": {"city": "CITY"}}]
    assert (plain.only.tool_calls, withheld.only.tool_calls, withheld.only.action) == (None, None, "abstain")


def test_each_call_of_a_chain_has_a_record_of_its_own_texts():
    log = Log()
    chain = sure(CALL) | RunnableLambda(lambda _: QUESTION) | small()

    make_guard(threshold=0.6, on_uncertain=Abstain(), sinks=[log]).wrap(chain).invoke("Weather?")

    passed, withheld = log.records
    assert (passed.model, "weather" in passed.tool_calls, withheld.model) == ("scripted", True, "small")
    assert not leaks(log.records)
