"""A wrapped chain or agent runs a tool only once its call has passed."""

from copy import deepcopy

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool

from sar_guard import Abstain, UncertainAnswerError
from tests.support.apps import make_guard, sample_calls, sure, sync_and_async

paid = []


@tool
def pay(amount: int) -> str:
    """Pay an amount."""
    paid.append(amount)
    return "paid"


def paying(*amounts):
    calls = [AIMessage("", tool_calls=[{"name": "pay", "args": {"amount": each}, "id": "1"}]) for each in amounts]
    paid.clear()
    return sure(
        lambda messages: "Done." if messages[-1].type == "tool" else calls[0],
        samples=lambda messages: ["Done."] if messages[-1].type == "tool" else calls[1:],
    )


def as_chain(llm):
    return llm.bind_tools([pay]) | (lambda message: paid.append(message.tool_calls[0]["args"]["amount"])), "Pay."


def as_stubborn_chain(llm):
    chain, value = as_chain(llm)
    return chain.with_fallbacks([RunnableLambda(lambda _: {"amount": 1}) | pay]), value


def as_agent(llm):
    return create_agent(llm, [pay]), {"messages": [("user", "Pay.")]}


def guarded(app, llm, verdicts):
    guard = make_guard(threshold=0.5, on_uncertain=Abstain(), tool_calls=True, sinks=[verdicts.append])
    return guard.wrap(app, model=llm)


@sync_and_async
@pytest.mark.parametrize("build", [as_chain, as_stubborn_chain, as_agent])
def test_a_guessed_call_never_runs(call, build):
    verdicts = []
    app, value = build(llm := paying(470, 12, 90, 3))

    with pytest.raises(UncertainAnswerError, match=r"pay\.amount"):
        call(guarded(app, llm, verdicts), value)

    assert (paid, [verdict.status for verdict in verdicts]) == ([], ["uncertain"])


@sync_and_async
@pytest.mark.parametrize(("build", "turns"), [(as_chain, 1), (as_agent, 2)])
def test_a_sure_call_runs_and_each_turn_is_judged_once(call, build, turns):
    verdicts = []
    app, value = build(llm := paying(470, 470))

    call(guarded(app, llm, verdicts), value)

    assert (paid, len(sample_calls(llm))) == ([470], turns)
    assert [verdict.status for verdict in verdicts] == ["confident"] * turns


@pytest.mark.parametrize("build", [lambda llm: llm, lambda llm: llm | (lambda message: message)])
def test_a_deep_copy_is_guarded_by_the_same_guard(build):
    verdicts = []
    deepcopy(make_guard(threshold=0.5, sinks=[verdicts.append]).wrap(build(sure()))).invoke("Where?")
    assert [verdict.status for verdict in verdicts] == ["confident"]
