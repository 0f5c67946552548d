import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from sar_guard import Abstain, Review, get_verdict
from tests.support.apps import ABSTENTION, DRAFT, guessing, leaks, make_guard, sure, sync_and_async

ASKED = {"messages": "Capital?"}
THREAD = {"configurable": {"thread_id": "1"}}


@sync_and_async
@pytest.mark.parametrize(
    ("first", "second", "statuses"),
    [
        ({}, {"on_uncertain": Abstain()}, ["uncertain", "uncertain"]),
        ({"on_uncertain": Abstain()}, {"on_uncertain": Abstain()}, ["uncertain", "failed"]),
    ],
)
def test_two_guards_judge_one_draft_in_the_order_of_the_list(call, first, second, statuses):
    seen, llm = [], guessing()
    middleware = [make_guard(threshold=0.6, sinks=[seen.append], **each).middleware() for each in (first, second)]
    result = call(create_agent(llm, middleware=middleware), ASKED)

    assert (result["messages"][-1].text, [verdict.status for verdict in seen]) == (ABSTENTION, statuses)
    assert len([each for each in llm.calls if "n" not in each]) == 1
    assert not leaks(result)


def test_a_guard_in_shadow_mode_can_stand_before_the_live_one():
    seen = []
    with make_guard(threshold=0.6, on_uncertain=Abstain(), shadow=1.0, sinks=[seen.append]) as trial:
        agent = create_agent(sure(), middleware=[trial.middleware(), make_guard(threshold=0.5).middleware()])
        served = agent.invoke(ASKED)["messages"][-1]

    assert [verdict.threshold for verdict in (*seen, get_verdict(served))] == [0.6, 0.5]


@sync_and_async
@pytest.mark.parametrize(("thresholds", "holder"), [((0.6, 0.001), 0), ((0.001, 0.6), 1), ((0.6, 0.6), 0)])
def test_of_two_reviews_one_pauses_and_an_agent_that_is_built_anew_resumes_it(call, thresholds, holder):
    saver, seen = InMemorySaver(), ([], [])

    def agent():
        guards = [
            make_guard(threshold=threshold, on_uncertain=Review(), sinks=[own.append])
            for threshold, own in zip(thresholds, seen, strict=True)
        ]
        return create_agent(guessing(), middleware=[guard.middleware() for guard in guards], checkpointer=saver)

    paused = call(agent(), ASKED, THREAD)
    [pause] = paused["__interrupt__"]
    done = call(agent(), Command(resume={pause.id: {"decision": "approve"}}), THREAD)

    assert (pause.value["draft"], leaks(paused["messages"])) == (DRAFT, False)
    assert (list(done), [message.text for message in done["messages"]]) == (["messages"], ["Capital?", DRAFT])
    assert [verdict.decision for verdict in seen[holder]] == [None, "approve"]
    assert [verdict.decision for verdict in seen[1 - holder]] == [None]


def test_the_first_of_a_kind_keeps_the_name_that_stored_checkpoints_have():
    flagging, reviewing = make_guard(threshold=0.6), make_guard(threshold=0.6, on_uncertain=Review())
    middleware = [guard.middleware() for guard in (flagging, reviewing, flagging, reviewing)]
    agent = create_agent(sure(), middleware=middleware)

    assert [each.name for each in middleware] == [
        "GuardMiddleware",
        "ReviewMiddleware",
        "GuardMiddleware_2",
        "ReviewMiddleware_2",
    ]
    assert {"ReviewMiddleware.after_model", "sar_held"} <= {*agent.nodes, *agent.channels}
    with pytest.raises(AssertionError, match="duplicate"):
        create_agent(sure(), middleware=middleware[:1] * 2)


def test_a_review_in_an_agent_that_refuses_checkpoints_is_refused_unless_it_is_in_shadow_mode():
    def agent(**settings):
        guard = make_guard(threshold=0.6, on_uncertain=Review(), sinks=[lambda verdict: None], **settings)
        return create_agent(guessing(), middleware=[guard.middleware()], checkpointer=False)

    with pytest.raises(ValueError, match="checkpointer=False"):
        agent()
    assert agent(shadow=0.0).invoke(ASKED)["messages"][-1].text == DRAFT
