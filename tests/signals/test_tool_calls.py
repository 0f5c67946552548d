import json

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from sar_guard import (
    Abstain,
    Mark,
    Reroute,
    Review,
    SARGuard,
    Trim,
    UncertainAnswerError,
    calibrate,
    get_verdict,
    route_by_verdict,
)
from sar_guard.testing import ScriptedChatModel
from tests.support.apps import ABSTENTION, every_way, leaks, make_guard, sample_calls, sync_and_async
from tests.support.traces import written
from tests.support.wire import FakeOpenAI

THREAD = {"configurable": {"thread_id": "1"}}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    @tool
    def pay(to: str, amount: int) -> str:
        """Pay someone."""
        ran.append((to, amount))
        return "paid"

    @tool
    def search(query: str) -> str:
        """Look something up."""
        ran.append(query)
        return "found"

    return [pay, search]


def calling(*calls):
    return AIMessage(
        "", tool_calls=[{"name": name, "args": args, "id": f"id{n}"} for n, (name, args) in enumerate(calls)]
    )


def pay(amount, to="DRAFTWORD"):
    return "pay", {"to": to, "amount": amount}


def model(draft, *samples):
    def done(messages):
        return messages[-1].type == "tool"

    return ScriptedChatModel(
        answer=lambda messages: "Done" if done(messages) else draft,
        samples=lambda messages: ["Done"] if done(messages) else samples or [draft],
        logprob=-0.01,
    )


def unsure():
    return model(calling(pay(10)), calling(pay(20)), calling(pay(30)))


def holding(action=None, tool_calls=None, **settings):
    return make_guard(on_uncertain=action or Abstain(), tool_calls=tool_calls or {"pay": 0.6}, **settings)


@every_way
def test_a_sure_call_keeps_its_id_and_arguments(call, tools):
    server = FakeOpenAI({"name": "pay", "arguments": {"to": "Ada", "amount": 5}}, logprob=-0.01)

    message = call(holding().wrap(server.model()).bind_tools(tools), "Pay")

    assert message.tool_calls == [
        {"name": "pay", "args": {"to": "Ada", "amount": 5}, "id": "call_1", "type": "tool_call"}
    ]
    verdict = get_verdict(message)
    assert (verdict.status, verdict.estimator, verdict.threshold) == ("confident", "sar_auto", 0.6)
    assert (verdict.kind, list(verdict.fields)) == ("tool_call", ["pay", "pay.amount", "pay.to"])
    assert route_by_verdict([message]) == "tools"
    assert server.sample_requests[0]["tools"] == server.drafts[0]["tools"]


@every_way
def test_of_an_unsure_call_nothing_executable_is_left(call, tools):
    replies = [{"name": "pay", "arguments": {"to": "DRAFTWORD", "amount": n}} for n in (1, 2, 3)]

    message = call(holding().wrap(FakeOpenAI(replies[0], replies[1:]).model()).bind_tools(tools), "Pay")

    assert (message.text, message.tool_calls, message.invalid_tool_calls) == (ABSTENTION, [], [])
    assert (get_verdict(message).weak_fields, route_by_verdict([message])) == (["pay.amount"], "uncertain")
    assert not leaks(message)


@sync_and_async
def test_an_agent_runs_a_sure_call_and_not_an_unsure_one(call, tools, ran):
    for llm in (unsure(), model(calling(pay(5, "Ada")))):
        call(create_agent(llm, tools, middleware=[holding().middleware()]), {"messages": "Pay"})
    assert ran == [("Ada", 5)]


def judged(llm, tools, guard=None):
    return get_verdict((guard or holding()).wrap(llm).bind_tools(tools).invoke("Pay"))


@pytest.mark.parametrize("sample", [calling(("search", {"query": "x"})), AIMessage("Whom shall I pay?")])
def test_samples_that_do_something_else_weaken_the_choice_of_the_tool(sample, tools):
    assert judged(model(calling(pay(1)), sample), tools).fields["pay"] < 0.25


def test_an_argument_agrees_only_if_it_is_spelled_alike(tools):
    assert judged(model(calling(pay(1, "/tmp/a")), calling(pay(1, "tmp/a"))), tools).weak_fields == ["pay.to"]


@pytest.mark.parametrize(
    ("thresholds", "status"),
    [
        ({"pay": 1e-7}, "confident"),
        ({"*": 0.7}, "uncertain"),
        ({"*": 0.7, "pay": 1e-7}, "confident"),
        ({"search": 0.7}, "skipped"),
        ({"*": 0.7, "pay": None}, "skipped"),
        (True, "uncertain"),
    ],
)
def test_each_tool_has_its_own_threshold(thresholds, status, tools):
    llm = unsure()
    verdict = judged(llm, tools, holding(tool_calls=thresholds, threshold=0.5))

    assert verdict.status == status
    assert (status == "skipped") == ("not scored" in (verdict.reason or "")) == (not sample_calls(llm))


def test_calls_made_together_have_no_order_and_one_unsure_call_holds_them_all(tools):
    def together(query):
        return [pay(1), pay(2), ("search", {"query": query})]

    llm = model(calling(*together("a")), calling(*reversed(together("b"))))

    assert list(judged(llm, tools).fields) == ["pay", "pay.amount", "pay.to", "pay[1]", "pay[1].amount", "pay[1].to"]
    assert judged(llm, tools).status == "confident"
    verdict = judged(llm, tools, holding(tool_calls={"pay": 0.6, "search": 0.3}))
    assert (verdict.action, verdict.threshold, verdict.weak_fields) == ("abstain", 0.3, ["search.query"])


def test_a_call_that_cannot_be_parsed_is_withheld(tools):
    broken = AIMessage("", invalid_tool_calls=[{"name": "pay", "args": '{"to": "DRAFTWORD', "id": "1", "error": None}])
    message = holding().wrap(model(broken, calling(pay(1)))).bind_tools(tools).invoke("Pay")
    assert (get_verdict(message).status, leaks(message)) == ("failed", False)


def test_a_rerouted_call_is_the_other_models(tools):
    large = model(calling(pay(7, "Ada")))
    message = holding(Reroute(large)).wrap(unsure()).bind_tools(tools).invoke("Pay")
    assert (message.tool_calls[0]["args"]["amount"], len(large.calls[0]["tools"])) == (7, 2)


def test_an_action_for_prose_withholds_a_call(tools):
    guard = holding(Mark())
    assert guard.wrap(unsure()).bind_tools(tools).invoke("Pay").text == ABSTENTION


def test_a_profile_says_nothing_of_tool_calls(tools):
    rows = [{"confidence": n / 100, "estimator": "pe", "correct": n > 30} for n in range(100)]
    profile = calibrate(rows, coverage=0.5)

    verdict = judged(unsure(), tools, make_guard(profile=profile, tool_calls={"*": 0.9}))

    assert (verdict.threshold, verdict.p_correct) == (0.9, None)
    with pytest.raises(ValueError, match="no threshold for tool calls"):
        SARGuard(profile=profile, tool_calls=True)


@pytest.mark.parametrize(
    "markup",
    [
        '<think>pay 12?</think><tool_call>{"arguments": {"amount": 12, "to": "Ada"}, "name": "pay"}</tool_call>',
        "<function=pay><parameter=to>Ada</parameter><parameter=amount>12</parameter></function>",
        "[pay(to='Ada', amount=12)]",
    ],
)
def test_values_are_found_in_any_markup(markup):
    reply = written(markup, {"12": 1.0, "amount": 9, "<": 9}, tool_calls=[{"name": "pay", "args": pay(12, "Ada")[1]}])

    verdict = make_guard(samples=2).score({"question": "?", "answer": reply, "samples": [reply] * 2})

    assert verdict.fields["pay"] == verdict.fields["pay.to"] > verdict.fields["pay.amount"]


@pytest.mark.parametrize("thresholds", [{}, ["pay"], {"pay": 2}, {"pay": "high"}, 0.5])
def test_wrong_thresholds_are_refused(thresholds):
    with pytest.raises((TypeError, ValueError), match=r"tool_calls|threshold of pay"):
        SARGuard(tool_calls=thresholds)


@sync_and_async
@pytest.mark.parametrize(
    ("decision", "expected"),
    [
        ({"decision": "approve"}, [("DRAFTWORD", 10)]),
        ({"decision": "reject"}, []),
        ({"decision": "edit", "text": "Not today."}, []),
        ({"decision": "edit", "tool_calls": [{"name": "pay", "args": {"to": "Ada", "amount": 3}}]}, [("Ada", 3)]),
    ],
)
def test_a_reviewed_call_runs_as_the_person_decided(call, decision, expected, tools, ran):
    agent = create_agent(unsure(), tools, middleware=[holding(Review()).middleware()], checkpointer=InMemorySaver())

    paused = call(agent, {"messages": "Pay"}, THREAD)
    assert (ran, leaks(paused["messages"])) == ([], False)
    assert json.dumps(paused["__interrupt__"][0].value["tool_calls"][0]["args"]) == json.dumps(pay(10)[1])
    for unclear in ({"decision": "edit", "tool_calls": [{"name": "pay"}]}, {"decision": "approve", "tool_calls": []}):
        assert "tool_calls" in call(agent, Command(resume=unclear), THREAD)["__interrupt__"][0].value["problem"]

    messages = call(agent, Command(resume=decision), THREAD)["messages"]
    assert ran == expected
    assert [message.tool_call_id for message in messages if message.type == "tool"] == ["id0"] * len(expected)


@pytest.mark.parametrize(
    ("estimator", "draft", "sample"),
    [
        ("sar", calling(("search", {"query": "/data"})), calling(("search", {"query": "/data/tmp"}))),
        ("answer_nll", calling(("search", {})), "No need."),
    ],
)
def test_a_call_that_no_sample_makes_is_unsure(tools, estimator, draft, sample):
    guarded = make_guard(estimator=estimator, tool_calls={"*": 0.5}).wrap(model(draft, sample)).bind_tools(tools)
    assert get_verdict(guarded.invoke("Go")).confidence < 0.25


def test_a_structure_is_judged_and_not_the_tool_that_is_called_beside_it(tools):
    class Place(BaseModel):
        city: str

    turns = [calling(("search", {"query": "a"}), ("Place", {"city": city})) for city in ("Lyon", "Nice")]
    middleware = make_guard(threshold=0.5, on_uncertain=Abstain()).middleware()
    agent = create_agent(model(*turns), tools, response_format=ToolStrategy(Place), middleware=[middleware])
    with pytest.raises(UncertainAnswerError, match=r"weak fields: Place\.city"):
        agent.invoke({"messages": "Where?"})


def test_a_tool_keeps_its_threshold_beside_a_response_format(tools):
    class Place(BaseModel):
        city: str

    fake = FakeOpenAI(
        *[{"name": "search", "arguments": {"query": "a"}}], [{"name": "search", "arguments": {"query": "b"}}]
    )
    guarded = make_guard(tool_calls={"search": 0.9}, on_uncertain=Abstain()).wrap(fake.model())
    with pytest.raises(UncertainAnswerError, match=r"search\.query"):
        guarded.with_structured_output(Place, tools=tools, strict=True, include_raw=True).invoke("Where?")


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({}, "uncertain"),
        ({"tool_calls": False}, "skipped"),
        ({"estimator": "pe"}, "skipped"),
        ({"estimator": "pe", "tool_calls": True}, "uncertain"),
        ({"estimator": "pe", "when": lambda trace: True}, "uncertain"),
    ],
)
def test_calls_are_judged_by_default_and_under_a_named_estimator_on_request(settings, status, tools):
    verdict = judged(unsure(), tools, make_guard(threshold=0.5, **settings))

    assert (verdict.kind, verdict.status) == ("tool_call", status)
    assert status == "skipped" or verdict.estimator == "sar_auto"


def test_a_whole_call_is_less_sure_than_each_of_its_unsure_values(tools):
    verdict = judged(ScriptedChatModel(answer=calling(pay(1)), logprob=-0.5), tools)
    assert verdict.confidence < min(verdict.fields.values())


@every_way
@pytest.mark.parametrize("action", [Abstain(), Trim(), Mark()])
def test_a_guess_beside_a_sure_call_holds_it(call, action, tools):
    def beside(text):
        return calling(pay(1, "Ada")).model_copy(update={"content": text})

    guard, draft = make_guard(threshold=0.5, on_uncertain=action), beside("DRAFTWORD owes 40 euros.")

    held = call(guard.wrap(model(draft, beside("It costs 9 dollars."))).bind_tools(tools), "Pay")
    passed = call(guard.wrap(model(draft)).bind_tools(tools), "Pay")

    assert (held.text, held.tool_calls, leaks(held), get_verdict(held).weak_fields) == (ABSTENTION, [], False, [])
    assert passed.tool_calls == draft.tool_calls
