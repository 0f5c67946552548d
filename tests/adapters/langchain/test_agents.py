import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, ModelRetryMiddleware, wrap_model_call
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from sar_guard import Abstain, Raise, Reroute, Review, UncertainAnswerError, get_verdict, route_by_verdict
from tests.support.apps import (
    ABSTENTION,
    DRAFT,
    SAMPLES,
    collect,
    guessing,
    leaks,
    make_guard,
    sample_calls,
    sure,
    sync_and_async,
)
from tests.support.ways_in import City, weather
from tests.support.wire import FakeOpenAI, without_logprobs

ASKED = {"messages": "Capital?"}
THREAD = {"configurable": {"thread_id": "1"}}
TOOL_CALL = {"name": "weather", "args": {"city": "Paris"}, "id": "call_7"}


def agent_of(llm, action=None, before=(), threshold=0.6, **options):
    middleware = make_guard(threshold=threshold, on_uncertain=action or Abstain()).middleware()
    return create_agent(llm, middleware=[*before, middleware], **options)


def streamed(agent, value, mode, is_async):
    if is_async:
        return asyncio.run(collect(agent.astream(value, THREAD, stream_mode=mode)))
    return list(agent.stream(value, THREAD, stream_mode=mode))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("mode", ["messages", "updates", "values", "debug"])
def test_a_withheld_draft_is_in_no_stream_and_no_checkpoint(mode, is_async):
    agent = agent_of(FakeOpenAI(DRAFT, SAMPLES, -3.0).model(), checkpointer=InMemorySaver())
    seen = streamed(agent, ASKED, mode, is_async)

    assert ABSTENTION in repr(seen)
    assert not leaks([seen, list(agent.get_state_history(THREAD))])


@pytest.mark.filterwarnings("ignore:.*v3")
async def test_nor_in_any_event():
    agent = agent_of(FakeOpenAI(DRAFT, SAMPLES, -3.0).model())
    for seen in (
        await collect(agent.astream_events(ASKED, version="v2")),
        list(agent.stream_events(ASKED, version="v3")),
    ):
        assert ABSTENTION in repr(seen)
        assert not leaks(seen)


@sync_and_async
@pytest.mark.parametrize(("tool_calls", "status", "sampled"), [(None, "confident", [1, 3]), (False, "skipped", [3])])
def test_a_tool_turn_is_judged_unless_that_is_off_and_so_is_the_answer_after_it(call, tool_calls, status, sampled):
    llm = sure(lambda messages: AIMessage("", tool_calls=[TOOL_CALL]) if len(messages) == 1 else "Sunny")
    middleware = make_guard(threshold=0.5, on_uncertain=Abstain(), tool_calls=tool_calls).middleware()

    _, asking, tool, answer = call(create_agent(llm, [weather], middleware=[middleware]), ASKED)["messages"]

    assert (get_verdict(asking).status, tool.tool_call_id) == (status, "call_7")
    assert (answer.text, get_verdict(answer).status) == ("Sunny", "confident")
    assert [len(request["messages"]) for request in sample_calls(llm)] == sampled


@sync_and_async
def test_a_reroute_and_a_setting_for_one_call(call):
    agent = agent_of(guessing(), Reroute(sure()))

    assert call(agent, ASKED)["messages"][-1].text == "It is Paris"
    assert call(agent, ASKED, {"configurable": {"sar_threshold": 0.0}})["messages"][-1].text == DRAFT


def test_listed_last_it_guards_a_fallback_and_its_error_is_not_retried():
    assert (
        agent_of(sure(lambda _: {}["down"]), before=[ModelFallbackMiddleware(guessing())])
        .invoke(ASKED)["messages"][-1]
        .text
        == ABSTENTION
    )
    llm = guessing()
    with pytest.raises(UncertainAnswerError):
        agent_of(llm, Raise(), before=[ModelRetryMiddleware(initial_delay=0)]).invoke(ASKED)
    assert len(llm.calls) == 2


STRATEGIES = {
    "tool": (ToolStrategy(City), {"name": "City", "arguments": {"name": "Paris"}}, {}),
    "provider": (ProviderStrategy(City), '{"name": "Paris"}', {}),
    "by the model's profile": (City, '{"name": "Paris"}', {"profile": {"structured_output": True}}),
}
every_strategy = pytest.mark.parametrize(("strategy", "reply", "settings"), STRATEGIES.values(), ids=STRATEGIES)


@every_strategy
@pytest.mark.parametrize("action", [Abstain(), Review()])
def test_an_uncertain_structure_raises_after_one_draft(strategy, reply, settings, action):
    fake = FakeOpenAI(reply, logprob=-3.0)
    with pytest.raises(UncertainAnswerError):
        agent_of(fake.model(**settings), action, response_format=strategy, checkpointer=InMemorySaver()).invoke(
            ASKED, THREAD
        )
    assert len(fake.drafts) == 1


@every_strategy
@pytest.mark.parametrize("tools", [[], [weather]], ids=["alone", "with a tool"])
def test_a_sure_structure_is_asked_for_as_without_the_guard(strategy, reply, settings, tools):
    fake, options = FakeOpenAI(reply), {"response_format": strategy, "tools": tools}
    create_agent(fake.model(**settings), **options).invoke(ASKED)

    assert agent_of(fake.model(**settings), **options).invoke(ASKED)["structured_response"] == City(name="Paris")
    assert fake.drafts[0] == without_logprobs(fake.drafts[1])


def test_beside_a_structure_a_plain_tool_call_is_still_skipped():
    def reply(messages):
        return AIMessage(
            "", tool_calls=[TOOL_CALL if len(messages) == 1 else {"name": "City", "args": {"name": "Paris"}, "id": "8"}]
        )

    guard = make_guard(estimator="lexical_similarity", threshold=0.6, on_uncertain=Abstain())
    agent = create_agent(sure(reply), [weather], response_format=ToolStrategy(City), middleware=[guard.middleware()])
    found = filter(None, map(get_verdict, agent.invoke(ASKED)["messages"]))

    assert [verdict.status for verdict in found] == ["skipped", "confident"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("decision", "text", "status"),
    [
        ({"decision": "approve"}, DRAFT, "uncertain"),
        ({"decision": "reject"}, "No.", "uncertain"),
        ({"decision": "edit", "text": " Paris,\nof course "}, " Paris,\nof course ", "skipped"),
    ],
)
def test_a_review_serves_exactly_what_was_decided_once_and_asks_the_model_nothing(decision, text, status, is_async):
    llm = guessing()
    agent = agent_of(llm, Review("Wait.", "No."), checkpointer=InMemorySaver())
    before = streamed(agent, ASKED, "messages", is_async)
    state, requests = agent.get_state(THREAD), len(llm.calls)

    assert "".join(message.text for message, _ in before) == "Wait."
    assert not leaks([before, state.values["messages"]])
    assert state.interrupts[0].value["draft"] == DRAFT

    after = streamed(agent, Command(resume=decision), "messages", is_async)
    _, served = agent.get_state(THREAD).values["messages"]
    assert [message.text for message, _ in after if message.text] == [text] == [served.text]
    assert (get_verdict(served).status, get_verdict(served).action) == (status, "review")
    assert len(llm.calls) == requests


def test_a_review_outlives_the_process_and_a_wrong_reply(tmp_path):
    def step(value):
        with SqliteSaver.from_conn_string(str(tmp_path / "state")) as saver:
            return agent_of(guessing(), Review(), checkpointer=saver).invoke(value, THREAD)

    step(ASKED)
    for wrong in ("approve", {"decision": "edit"}, {"decision": "approve", "text": "Rome"}):
        paused = step(Command(resume=wrong))
        assert "resume with" in paused["__interrupt__"][0].value["problem"]
        assert not leaks(paused["messages"])
    assert step(Command(resume={"decision": "approve"}))["messages"][-1].text == DRAFT


def test_a_review_that_is_left_open_does_not_hold_up_the_next_question():
    llm = guessing(
        answer=lambda messages: DRAFT if len(messages) == 1 else "Paris",
        samples=None,
        logprob=lambda token: -0.01 if token == "Paris" else -3,
    )
    agent = agent_of(llm, Review(), checkpointer=InMemorySaver())
    agent.invoke(ASKED, THREAD)
    result = agent.invoke(ASKED, THREAD)

    assert (result["messages"][-1].text, list(result)) == ("Paris", ["messages"])
    assert not leaks(result)


def test_review_is_refused_where_nothing_can_pause():
    with pytest.raises(ValueError, match=r"guard\.middleware"):
        make_guard(threshold=0.6, on_uncertain=Review()).wrap(sure())


def inside_a_graph(node, **options):
    return StateGraph(MessagesState).add_node("agent", node).add_edge(START, "agent").compile(**options)


@sync_and_async
@pytest.mark.parametrize("around", [lambda agent: agent, inside_a_graph], ids=["alone", "as a subgraph"])
@pytest.mark.parametrize("config", [None, THREAD])
def test_review_without_a_checkpointer_is_refused_before_the_model_is_asked(call, around, config):
    llm = sure()
    with pytest.raises(ValueError, match="cannot resume without a checkpointer"):
        call(around(agent_of(llm, Review())), ASKED, config)
    assert not llm.calls


def test_so_is_the_review_of_unscored_answers_but_not_one_in_shadow_mode():
    def answer(**settings):
        with make_guard(threshold=0.6, **settings) as guard:
            return create_agent(guessing(), middleware=[guard.middleware()]).invoke(ASKED)["messages"][-1].text

    with pytest.raises(ValueError, match="checkpointer"):
        answer(on_error=Review())
    assert answer(on_uncertain=Review(), shadow=1.0, sinks=[lambda verdict: None]) == DRAFT


@sync_and_async
@pytest.mark.parametrize("as_node", [lambda agent: agent, lambda agent: lambda state: agent.invoke(state)])
def test_a_subgraph_reviews_with_the_checkpointer_that_it_inherits(call, as_node):
    graph = inside_a_graph(as_node(agent_of(guessing(), Review())), checkpointer=InMemorySaver())
    [pause] = call(graph, ASKED, THREAD)["__interrupt__"]

    assert call(graph, Command(resume={pause.id: {"decision": "approve"}}), THREAD)["messages"][-1].text == DRAFT


def test_the_route_follows_the_verdict():
    def route(llm, **settings):
        return route_by_verdict(
            {"messages": [make_guard(**{"threshold": 0.6} | settings).wrap(llm).invoke("Capital?")]}
        )

    assert [route(sure()), route(guessing()), route(guessing(), on_uncertain=Abstain())] == [
        "confident",
        "uncertain",
        "uncertain",
    ]
    assert route(sure(samples=[""])) == "uncertain"
    assert route(sure(AIMessage("", tool_calls=[TOOL_CALL]))) == "tools"
    assert route(guessing(), on_uncertain=Reroute(sure())) == "skipped"
    with pytest.raises(ValueError, match="no threshold"):
        route(sure(), threshold=None)
    with pytest.raises(ValueError, match="no verdict"):
        route_by_verdict([AIMessage("Paris")])


def down(messages):
    raise ConnectionError("refused")


@pytest.mark.parametrize("action", [Abstain(), Raise(), Review()])
def test_an_outage_reaches_the_fallback(action):
    agent = agent_of(sure(down), action, before=[ModelFallbackMiddleware(sure())], checkpointer=InMemorySaver())
    assert agent.invoke(ASKED, THREAD)["messages"][-1].text == "It is Paris"


def test_an_open_reviews_draft_is_not_offered_for_the_next_question():
    llm = guessing(answer=lambda messages: DRAFT if len(messages) == 1 else down(messages))
    agent = agent_of(llm, Review(), before=[ModelRetryMiddleware(max_retries=0)], checkpointer=InMemorySaver())
    agent.invoke(ASKED, THREAD)

    assert "__interrupt__" not in agent.invoke(ASKED, THREAD)


def test_a_placeholder_that_other_middleware_rebuilds_still_pauses():
    signing = wrap_model_call(lambda request, handler: AIMessage(handler(request).result[0].text + " -- bot"))
    agent = agent_of(guessing(), Review(), before=[signing], checkpointer=InMemorySaver())
    [pause] = agent.invoke(ASKED, THREAD)["__interrupt__"]
    result = agent.invoke(Command(resume={pause.id: {"decision": "approve"}}), THREAD)

    assert [message.text for message in result["messages"]] == ["Capital?", DRAFT]
