"""The wrapper for any Runnable."""

import contextvars
import threading

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda, RunnableParallel, RunnablePassthrough
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

from sar_guard import Abstain, Reroute, UncertainAnswerError, get_verdict
from sar_guard.testing import ScriptedChatModel, ScriptedSimilarity
from tests.support.apps import (
    ABSTENTION,
    DRAFT,
    PROMPT,
    Recorder,
    collect,
    every_way,
    guessing,
    leaks,
    make_guard,
    sample_calls,
    sure,
    sync_and_async,
)
from tests.support.wire import FakeOpenAI

ASK = {"question": "Capital?"}
TEXT = StrOutputParser()


class CountingRetriever(BaseRetriever):
    queries: list = []

    def _get_relevant_documents(self, query, *, run_manager):
        self.queries.append(query)
        return [Document("It is Paris.")]


def blocking(**settings):
    return make_guard(**{"threshold": 0.6, "on_uncertain": Abstain()} | settings)


def verdict_of(chain, value=ASK, **options):
    return make_guard(threshold=0.6).wrap(chain, include_verdict=True, **options).invoke(value)["verdict"]


@every_way
@pytest.mark.parametrize(
    ("action", "llm", "served"),
    [
        (Abstain(), sure, "It is Paris"),
        (Abstain(), guessing, ABSTENTION),
        (None, guessing, DRAFT),
        (Reroute(sure("Rome")), guessing, "Rome"),
    ],
)
def test_the_retriever_runs_once(call, action, llm, served):
    retriever = CountingRetriever()
    chain = {"question": RunnablePassthrough(), "context": retriever} | PROMPT | llm() | TEXT

    result = call(blocking(on_uncertain=action).wrap(chain, include_verdict=True), "Capital?")

    assert set(result) == {"output", "verdict"}
    assert result["output"] == served
    assert get_verdict(result) is result["verdict"]
    assert retriever.queries == ["Capital?"]


def test_an_agents_tool_runs_once_and_its_last_turn_is_judged():
    lookups = []

    @tool
    def look_up(city: str) -> str:
        """Look a city up."""
        lookups.append(city)
        return "sunny"

    asks = AIMessage("", tool_calls=[{"name": "look_up", "args": {"city": "Paris"}, "id": "1"}])
    llm = ScriptedChatModel(answer=lambda messages: asks if len(messages) == 1 else "It is sunny")

    verdict = verdict_of(create_agent(llm, [look_up]), {"messages": "Weather?"}, model=llm)

    [sampled] = sample_calls(llm)
    assert (verdict.status, lookups) == ("confident", ["Paris"])
    assert (sampled["messages"][-1].text, len(sampled["tools"])) == ("sunny", 1)


def in_a_graph(llm):
    def node(state):
        return {"messages": [llm.invoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()
    return RunnableLambda(lambda value: {"messages": [value["question"]]}) | graph


def in_a_function(llm):
    def answer(value):
        return llm.invoke(value["question"])

    return RunnableLambda(answer)


@pytest.mark.parametrize(
    "build",
    [
        lambda llm: PROMPT | llm.with_retry() | TEXT,
        lambda llm: RunnablePassthrough.assign(answer=PROMPT | llm.bind(stop=["x"])),
        lambda llm: PROMPT | sure(lambda messages: 1 / 0).with_fallbacks([llm]),
        in_a_function,
        in_a_graph,
    ],
)
def test_the_model_is_found(build):
    llm = guessing()
    assert (verdict_of(build(llm)).status, len(sample_calls(llm))) == ("uncertain", 1)


def test_a_hidden_model_must_be_named():
    models = {"main": sure()}
    chain = RunnableLambda(lambda value: models["main"].invoke(value["question"]))

    with pytest.raises(ValueError, match="model=llm"):
        make_guard().wrap(chain)
    assert verdict_of(chain, model=models["main"]).status == "confident"


def test_the_last_call_is_judged_unless_one_is_marked():
    first, last = guessing(), sure()
    assert verdict_of(PROMPT | first | TEXT | last).status == "confident"
    assert sample_calls(first) == []
    assert verdict_of(PROMPT | make_guard().target(first) | TEXT | last).status == "uncertain"
    assert verdict_of(PROMPT | first.with_config(metadata={"sar_target": True}) | TEXT | last).status == "uncertain"
    assert verdict_of(PROMPT | first | TEXT | last, model=first).status == "uncertain"


def test_of_two_models_with_equal_settings_the_right_one_is_sampled():
    first, last = FakeOpenAI("Rewritten"), FakeOpenAI()
    verdict_of(PROMPT | first.model() | TEXT | last.model())

    assert first.sample_requests == []
    assert last.sample_requests[0]["messages"] == [{"role": "user", "content": "Rewritten"}]


def side_by_side(llm):
    together = threading.Barrier(2)

    def answer(messages):
        together.wait(30)
        return "Paris"

    slow = sure(answer)
    return PROMPT | RunnableParallel(a=slow, b=slow) | (lambda both: both["a"]), slow


def down(messages):
    raise ConnectionError


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda llm: (RunnableLambda(lambda value: "canned"), llm), "made no call"),
        (lambda llm: (PROMPT | make_guard().target(llm) | TEXT | make_guard().target(llm), None), "exactly one"),
        (side_by_side, "exactly one"),
        (
            lambda llm: (PROMPT | llm | TEXT | (lambda text: sure(model_name="other").invoke(text)), None),
            "does not know",
        ),
        (lambda llm: (PROMPT | llm | TEXT | sure(down).with_fallbacks([RunnableLambda(str)]), None), "raised"),
    ],
)
def test_with_no_one_call_to_judge_nothing_passes(build, reason):
    chain, model = build(sure())

    result = blocking().wrap(chain | TEXT, model=model, include_verdict=True).invoke(ASK)

    assert (result["output"], result["verdict"].status) == (ABSTENTION, "failed")
    assert reason in result["verdict"].reason


@every_way
def test_an_output_that_text_cannot_replace_raises(call):
    verdicts = []
    chain = PROMPT | guessing(answer='{"city": "DRAFTWORD"}') | JsonOutputParser()

    with pytest.raises(UncertainAnswerError) as raised:
        call(blocking(sinks=[verdicts.append]).wrap(chain), ASK)

    assert [verdict.action for verdict in verdicts] == ["raise"]
    assert not leaks([raised.value, str(raised.value)])


def test_a_function_gets_the_chains_input_and_output_and_may_serve_any_value():
    chain = PROMPT | guessing(answer='{"city": "Lyon"}') | JsonOutputParser()
    guard = blocking(on_uncertain=lambda answer: answer.input | answer.draft | {"sure": False})

    assert guard.wrap(chain).invoke(ASK) == {"question": "Capital?", "city": "Lyon", "sure": False}


@sync_and_async
def test_a_chat_model_as_target_takes_the_models_place(call):
    big = sure('{"city": "Paris"}')
    chain = PROMPT | guessing(answer='{"city": "Lyon"}') | JsonOutputParser()

    assert call(blocking(on_uncertain=Reroute(big)).wrap(chain), ASK) == {"city": "Paris"}
    assert [message.text for message in big.calls[0]["messages"]] == ["Be brief.", "Please answer: Capital?"]


def test_a_chat_model_as_target_is_refused_where_its_reply_cannot_be_reshaped():
    guard = blocking(on_uncertain=Reroute(sure("Rome")))

    assert guard.wrap(in_a_function(guessing())).invoke(ASK).text == "Rome"
    with pytest.raises(TypeError, match="reroute to a whole chain"):
        guard.wrap(RunnablePassthrough.assign(answer=PROMPT | guessing())).invoke(ASK)


@sync_and_async
def test_a_chain_as_target_gets_the_original_input(call):
    target = RunnableLambda(lambda value: f"Ask a person: {value['question']}")
    assert (
        call(blocking(on_uncertain=Reroute(target)).wrap(PROMPT | guessing() | TEXT), ASK) == "Ask a person: Capital?"
    )


def test_a_chain_that_only_flags_streams_before_it_samples():
    llm, verdicts = guessing(), []
    stream = make_guard(threshold=0.6, sinks=[verdicts.append]).wrap(PROMPT | llm | TEXT).stream(ASK)

    assert (next(stream), sample_calls(llm)) == ("DRAFTWORD", [])
    assert "".join(stream) == " founded Rome"
    assert [verdict.action for verdict in verdicts] == ["flag"]


async def test_under_include_verdict_the_verdict_ends_the_stream():
    llm = guessing()
    stream = make_guard(threshold=0.6).wrap(PROMPT | llm | TEXT, include_verdict=True).astream(ASK)

    assert (await anext(stream), sample_calls(llm)) == ({"output": "DRAFTWORD"}, [])
    *_, last = await collect(stream)
    assert (list(last), last["verdict"].action) == (["verdict"], "flag")


@sync_and_async
def test_the_chain_keeps_the_callers_handlers_and_context(call):
    tenant, recorder = contextvars.ContextVar("tenant"), Recorder()
    tenant.set("acme")
    chain = PROMPT | sure() | TEXT | (lambda text: f"{text} for {tenant.get()}")

    assert call(blocking().wrap(chain), ASK, {"callbacks": [recorder]}) == "It is Paris for acme"
    assert len(recorder.starts) == 1


@pytest.mark.parametrize(
    ("value", "question", "x"),
    [
        ("plain", None, "plain"),
        ({"question": "a", "query": "b"}, None, "a"),
        ({"query": "b"}, None, "b"),
        ({"question": ["a"], "input": "c"}, None, "c"),
        ({"topic": "d"}, None, "last turn"),
        ({"topic": "d"}, lambda messages, value: f"{messages[0].text} {value['topic']}", "first turn d"),
        ({"topic": "d"}, lambda messages: messages[0].text, "first turn"),
    ],
)
def test_the_question(value, question, x):
    similarity, turns = ScriptedSimilarity(), [("user", "first turn"), ("user", "last turn"), ("ai", "So:")]

    make_guard(similarity=similarity, question=question).wrap(
        (lambda _: turns) | sure("Paris", samples=["Lyon"])
    ).invoke(value)

    assert similarity.pairs == [(f"{x} Lyon", f"{x} Paris")]


@pytest.mark.parametrize(
    ("question", "reason"), [(lambda messages: None, "returned a NoneType"), (lambda m, i: i["q"], "KeyError('q')")]
)
def test_a_faulty_question_function_fails_the_verdict(question, reason):
    assert reason in get_verdict(make_guard(question=question).wrap(PROMPT | sure()).invoke(ASK)).reason


def test_the_wrapper_has_the_chains_input_schema():
    assert make_guard().wrap(PROMPT | sure()).get_input_jsonschema()["required"] == ["question"]


def test_a_copy_of_a_used_model_is_not_taken_for_its_original():
    original = sure()
    original.invoke("Warm up")
    copy = original.model_copy(update={"answer": DRAFT, "samples": ["a", "b"], "logprob": -3.0})

    assert verdict_of(PROMPT | original | TEXT | copy).status == "uncertain"


def test_every_argument_of_the_call_is_replayed():
    llm, server = sure(), FakeOpenAI()
    verdict_of(PROMPT | llm.bind(adapter="x"))
    verdict_of(PROMPT | server.model(extra_body={"a": 1}).bind(model="big", extra_body={"b": 2}).with_retry())

    [request] = server.sample_requests
    assert sample_calls(llm)[0]["adapter"] == "x"
    assert (request["model"], request["b"], "a" in request) == ("big", 2, False)


@pytest.mark.parametrize(
    ("chain", "value", "status"),
    [
        (RunnableParallel(a=PROMPT | guessing(), b=PROMPT | sure()), ASK, "failed"),
        (PROMPT | RunnableParallel(a=guessing(), b=sure()), ASK, "failed"),
        ((PROMPT | sure()).map(), [ASK, ASK], "failed"),
        (
            RunnableParallel(a=PROMPT | guessing(), question=PROMPT | guessing() | TEXT) | PROMPT | sure(),
            ASK,
            "confident",
        ),
    ],
)
def test_branches_are_side_by_side_even_when_they_run_in_turn(chain, value, status):
    guarded = make_guard(threshold=0.6).wrap(chain, include_verdict=True)
    assert guarded.invoke(value, {"max_concurrency": 1})["verdict"].status == status


def test_a_stream_of_messages_keeps_one_id():
    assert len({chunk.id for chunk in make_guard().wrap(PROMPT | sure()).stream(ASK)}) == 1
