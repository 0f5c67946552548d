"""A withheld draft shows in no stream, history or handler. Each channel is first shown to carry a draft that passes."""

import asyncio
import traceback

import httpx2
import openai
import pytest
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, Field

from sar_guard import Abstain, Raise, Reroute, UncertainAnswerError
from tests.support.apps import DRAFT, SAMPLES, Recorder, collect, every_way, guessing, leaks, make_guard, sure
from tests.support.ways_in import through_chain, through_model
from tests.support.wire import FakeOpenAI, Spelling, chat_openai

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning", "ignore:.*v3.*deprecated")

THREAD = {"configurable": {"thread_id": "1"}}
QUESTION = {"messages": [("user", "Capital?")]}
MODES = ["messages", "updates", "values", "debug"]
SERVED = "Ask elsewhere"


def model(guard, **settings):
    return guard.wrap(FakeOpenAI(DRAFT, SAMPLES, logprob=-3).model(**settings))


def chain(guard):
    llm = FakeOpenAI(DRAFT, SAMPLES, logprob=-3).model()
    return guard.wrap((RunnableLambda(lambda value: value) | llm.with_config(tags=["a"])).with_config(tags=["b"]))


def graph(app):
    def node(state):
        return {"messages": [app.invoke(state["messages"])]}

    async def anode(state):
        return {"messages": [await app.ainvoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_node("answer", RunnableLambda(node, anode)).add_edge(START, "answer")
    return builder.compile(checkpointer=InMemorySaver())


def history(app):
    compiled = graph(app)
    compiled.invoke(QUESTION, THREAD)
    return list(compiled.get_state_history(THREAD))


async def async_v3(app, *arguments):
    return await collect(await app.astream_events(*arguments, version="v3"))


CHANNELS = {
    "stream": lambda app: list(app.stream("Capital?")),
    "astream": lambda app: asyncio.run(collect(app.astream("Capital?"))),
    "events v2": lambda app: asyncio.run(collect(app.astream_events("Capital?", version="v2"))),
    "parent's events v2": lambda app: asyncio.run(collect((app | StrOutputParser()).astream_events("Capital?"))),
    "graph": lambda app: list(graph(app).stream(QUESTION, THREAD, stream_mode=MODES)),
    "graph messages": lambda app: list(graph(app).stream(QUESTION, THREAD, stream_mode="messages")),
    "async graph": lambda app: asyncio.run(collect(graph(app).astream(QUESTION, THREAD, stream_mode=MODES))),
    "graph events v2": lambda app: asyncio.run(collect(graph(app).astream_events(QUESTION, THREAD))),
    "graph events v3": lambda app: list(graph(app).stream_events(QUESTION, THREAD, version="v3")),
    "async graph events v3": lambda app: asyncio.run(async_v3(graph(app), QUESTION, THREAD)),
    "history": history,
}
MODEL_CHANNELS = {
    "events v3": lambda app: list(app.stream_events("Capital?", version="v3")),
    "async events v3": lambda app: asyncio.run(async_v3(app, "Capital?")),
}
CASES = [(wrapper, name) for wrapper in (model, chain) for name in CHANNELS] + [
    (model, name) for name in MODEL_CHANNELS
]


@pytest.mark.parametrize(("wrapper", "name"), CASES)
@pytest.mark.parametrize("action", [Abstain(SERVED), Reroute(sure(SERVED))], ids=["abstain", "reroute"])
def test_only_what_is_served_appears(wrapper, name, action):
    watch = (CHANNELS | MODEL_CHANNELS)[name]

    passed = watch(wrapper(make_guard(threshold=0.0, on_uncertain=action)))
    withheld = watch(wrapper(make_guard(threshold=0.6, on_uncertain=action, explain=True)))

    assert "DRAFTWORD" in repr(passed)
    assert "elsewhere" in repr(withheld)
    assert not leaks(withheld)


@pytest.mark.parametrize(("wrapper", "name"), CASES)
def test_a_flagged_answer_appears_without_its_samples(wrapper, name):
    seen = repr((CHANNELS | MODEL_CHANNELS)[name](wrapper(make_guard(threshold=0.6))))

    assert "DRAFTWORD" in seen
    assert "SAMPLEWORD" not in seen


@pytest.mark.parametrize("wrapper", [model, chain])
@pytest.mark.parametrize("action", [Abstain(SERVED), Reroute(sure(SERVED))], ids=["abstain", "reroute"])
def test_what_is_served_streams_once_in_a_graph(wrapper, action):
    chunks = CHANNELS["graph messages"](wrapper(make_guard(threshold=0.6, on_uncertain=action)))
    assert "".join(message.text for message, _ in chunks) == SERVED


@every_way
@pytest.mark.parametrize("action", [Abstain(), Raise()])
def test_handlers_sinks_and_logs_see_no_draft(call, action, caplog):
    caplog.set_level("INFO")
    in_constructor, of_call, verdicts = Recorder(), Recorder(), []
    guard = make_guard(threshold=0.6, on_uncertain=action, explain=True, sinks=[verdicts.append])

    try:
        outcome = call(model(guard, callbacks=[in_constructor], streaming=True), "Capital?", {"callbacks": [of_call]})
    except UncertainAnswerError as error:
        outcome = (error, str(error), error.__context__)

    assert all([in_constructor.seen, of_call.seen, verdicts])
    assert not leaks([outcome, in_constructor.seen, of_call.seen, verdicts, caplog.text])


def test_a_chain_leaks_nothing_without_langchains_private_classes(monkeypatch):
    monkeypatch.setattr("sar_guard.adapters.langchain._private.STREAMING_HANDLERS", (object,))
    events = CHANNELS["events v2"](chain(make_guard(threshold=0.6, on_uncertain=Abstain(SERVED))))

    assert SERVED in repr(events)
    assert not leaks(events)


@pytest.mark.parametrize("wrapper", [model, chain])
def test_a_v3_stream_does_not_cost_the_draft_its_logprobs(wrapper):
    verdicts = []
    CHANNELS["graph events v3"](wrapper(make_guard(estimator="answer_nll", sinks=[verdicts.append])))

    assert [verdict.score for verdict in verdicts] == [9]


class Short(BaseModel):
    name: str = Field(max_length=3)


def refusing(status, said):
    return chat_openai(lambda request: httpx2.Response(status, json={"error": {"message": said, "detail": said}}))


def all_of(error):
    response = getattr(error, "response", None)
    return [traceback.format_exception(error, limit=0), vars(error), response and response.text, error.__context__]


@every_way
@pytest.mark.parametrize("around_the_chain", [False, True])
@pytest.mark.parametrize(
    ("llm", "raised"),
    [
        (Spelling('{"name": "DRAFTWORD"}', []).model(), UncertainAnswerError),
        (Spelling('{"name": "DRAFTWORD', [], finish="length").model(), UncertainAnswerError),
        (refusing(400, "could not handle DRAFTWORD"), openai.BadRequestError),
        (refusing(422, "Tool error: DRAFTWORD, the prompt is too long"), openai.UnprocessableEntityError),
    ],
)
def test_no_error_of_a_parser_or_a_server_holds_the_draft(call, around_the_chain, llm, raised):
    verdicts, recorder = [], Recorder()
    guard = make_guard(threshold=0.5, on_uncertain=Abstain(), sinks=[verdicts.append])
    app = (
        guard.wrap(llm.with_structured_output(Short))
        if around_the_chain
        else guard.wrap(llm).with_structured_output(Short)
    )

    with pytest.raises(raised) as caught:
        call(app, "Who?", {"callbacks": [] if around_the_chain else [recorder]})

    assert [verdict.status for verdict in verdicts] == ["failed"]
    assert not leaks([all_of(caught.value), verdicts, recorder.seen])


def test_an_error_about_the_request_keeps_its_words():
    llm = refusing(400, "This model's maximum context length is 1024 tokens.")
    with pytest.raises(openai.BadRequestError, match="maximum context length is 1024"):
        make_guard(threshold=0.5, on_uncertain=Abstain()).wrap(llm).with_structured_output(Short).invoke("Who?")


@pytest.mark.parametrize("step", [JsonOutputParser(), lambda message: {}[message.text.swapcase()]])
def test_a_later_step_that_fails_on_a_draft_shows_it_only_if_it_passes(step):
    guard = make_guard(threshold=0.5, on_uncertain=Abstain())
    with pytest.raises(UncertainAnswerError) as withheld:
        guard.wrap(guessing() | step).invoke("Where?")
    with pytest.raises((KeyError, ValueError), match=r"(?i)Paris"):
        guard.wrap(sure() | step).invoke("Where?")

    assert not leaks(repr(all_of(withheld.value)).upper())


@every_way
@pytest.mark.parametrize("guarded", [through_model, through_chain])
def test_langchains_debug_output_has_no_draft(call, guarded, capsys, monkeypatch):
    monkeypatch.setattr("langchain_core.globals._debug", True)
    call(guarded(guessing(), threshold=0.5, on_uncertain=Abstain()), "Where?")

    printed = capsys.readouterr().out
    assert ("Where?" in printed, leaks(printed)) == (True, False)
