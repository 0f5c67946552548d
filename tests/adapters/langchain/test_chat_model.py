"""The chat-model wrapper."""

import asyncio
import json
import pickle

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import ConfigurableField
from langchain_tests.unit_tests import ChatModelUnitTests
from langgraph.checkpoint.sqlite import SqliteSaver

from sar_guard import Abstain, LocalChatModel, Raise, UncertainAnswerError, get_verdict
from sar_guard.adapters.langchain.guarded_model import GuardedChatModel
from sar_guard.testing import ScriptedChatModel
from tests.support.apps import (
    ABSTENTION,
    DRAFT,
    PROMPT,
    SAMPLES,
    Recorder,
    collect,
    every_way,
    guessing,
    leaks,
    make_guard,
    sample_calls,
    sure,
    total,
)
from tests.support.ways_in import City, weather
from tests.support.wire import API_KEY, FakeOpenAI, without_logprobs

TOOL_CALL = {"name": "weather", "arguments": {"city": "Paris"}}


def blocking(llm, **settings):
    return make_guard(threshold=0.6, on_uncertain=Abstain(), **settings).wrap(llm)


def flagging(llm, **settings):
    return make_guard(threshold=0.6, **settings).wrap(llm)


both_kinds = pytest.mark.parametrize("guarded", [blocking, flagging])


def lasting(verdict):
    return verdict.model_dump(exclude={"id", "timings"})


class TestStandardGuarded(ChatModelUnitTests):
    @property
    def chat_model_class(self):
        class Wrapped(GuardedChatModel):
            """The suite builds a model from keywords, which for a wrapper are those of the model inside."""

            def __init__(self, **settings):
                guarded = blocking(FakeOpenAI().model(**settings))
                super().__init__(**{name: getattr(guarded, name) for name in guarded.model_fields_set})

        return Wrapped


class TestStandardLocal(ChatModelUnitTests):
    @property
    def chat_model_class(self):
        return LocalChatModel

    @property
    def chat_model_params(self):
        return {"model": "HuggingFaceTB/SmolLM2-135M-Instruct"}

    @property
    def standard_chat_model_params(self):
        return {"temperature": 0, "max_tokens": 100, "stop": []}


@both_kinds
@every_way
def test_a_sure_answer_passes_with_its_verdict(guarded, call):
    model = guarded(sure())
    message = call(model, "Capital?")
    verdict = get_verdict(message)

    assert isinstance(model, BaseChatModel)
    assert (message.text, verdict.status, verdict.action) == ("It is Paris", "confident", "pass")
    assert json.loads(json.dumps(message.response_metadata["sar"], allow_nan=False)) == message.response_metadata["sar"]


@every_way
def test_an_abstention_keeps_only_the_drafts_cost(call):
    server = FakeOpenAI(DRAFT, SAMPLES, logprob=-3)

    with get_usage_metadata_callback() as usage:
        message = call(blocking(server.model(logprobs=True), explain=True), "Capital?")

    assert message.text == ABSTENTION
    assert set(message.response_metadata) == {"model_name", "sar"}
    assert not leaks(message)
    assert usage.usage_metadata["small"]["output_tokens"] == 7


@both_kinds
@pytest.mark.parametrize("llm", [sure, guessing, lambda: flagging(guessing(), estimator="pe")])
def test_the_summed_chunks_verdict_equals_invokes(guarded, llm):
    model = guarded(llm())

    for chunks in (list(model.stream("Capital?")), asyncio.run(collect(model.astream("Capital?")))):
        assert [bool(get_verdict(chunk)) for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
        assert [chunk.chunk_position for chunk in chunks] == [None] * (len(chunks) - 1) + ["last"]
        assert lasting(get_verdict(total(chunks))) == lasting(get_verdict(model.invoke("Capital?")))
        assert get_verdict(total(chunks)).estimator == "sar_auto"


def test_a_guard_that_only_flags_streams_before_it_samples():
    llm = guessing()
    stream = flagging(llm).stream("Capital?")

    assert (next(stream).text, sample_calls(llm)) == ("DRAFTWORD", [])
    assert get_verdict(list(stream)[-1]).action == "flag"


async def test_a_guard_that_only_flags_streams_before_it_samples_async():
    llm = guessing()
    stream = flagging(llm).astream("Capital?")

    assert ((await anext(stream)).text, sample_calls(llm)) == ("DRAFTWORD", [])
    assert get_verdict((await collect(stream))[-1]).action == "flag"


def test_a_guard_that_blocks_only_on_errors_buffers_too():
    assert [chunk.text for chunk in make_guard(on_error=Raise()).wrap(sure()).stream("Capital?")] == ["It is Paris"]


def test_logprobs_that_only_the_guard_wanted_are_not_served():
    server = FakeOpenAI()

    assert "logprobs" not in flagging(server.model(), explain=True).invoke("Capital?").response_metadata
    assert "logprobs" not in total(flagging(server.model(), explain=True).stream("Capital?")).response_metadata
    assert flagging(server.model(logprobs=True), explain=True).invoke("Capital?").response_metadata["logprobs"]


def test_two_guards_never_share_a_cache_entry(llm_cache):
    llm = guessing()
    lenient, strict = flagging(llm), blocking(llm)
    assert lenient.cache is False
    lenient.cache = strict.cache = True

    answers = [model.invoke("Capital?").text for model in (lenient, strict, lenient, strict)]
    relaxed = strict.invoke("Capital?", {"configurable": {"sar_threshold": 0.0}})

    assert answers == [DRAFT, ABSTENTION] * 2
    assert relaxed.text == DRAFT
    assert len(sample_calls(llm)) == 3


def test_a_withheld_draft_is_not_cached(llm_cache):
    assert blocking(guessing()).invoke("Capital?").text == ABSTENTION
    assert not llm_cache._cache


def test_handlers_see_no_key():
    recorder = Recorder()
    blocking(FakeOpenAI().model()).invoke("Capital?", {"callbacks": [recorder]})

    assert recorder.starts[0][2]["metadata"]["ls_model_name"] == "small"
    assert API_KEY not in repr(recorder.starts)


@both_kinds
@every_way
def test_tool_calls_survive_and_are_judged(guarded, call):
    server = FakeOpenAI(TOOL_CALL)

    message = call(guarded(server.model()).bind_tools([weather], tool_choice="any"), "Weather?")

    assert message.tool_calls == [{"name": "weather", "args": {"city": "Paris"}, "id": "call_1", "type": "tool_call"}]
    assert (get_verdict(message).status, get_verdict(message).kind) == ("confident", "tool_call")
    assert [body["tool_choice"] for body in server.requests] == ["required"] * 2


@pytest.mark.parametrize("include_raw", [False, True])
@pytest.mark.parametrize("method", ["json_schema", "json_mode", "function_calling"])
class TestStructuredOutput:
    def server(self, method, logprob):
        by_tool = {"name": "City", "arguments": {"name": "DRAFTWORD"}}
        return FakeOpenAI(by_tool if method == "function_calling" else '{"name": "DRAFTWORD"}', logprob=logprob)

    def test_the_request_is_that_of_the_unguarded_model(self, method, include_raw):
        server = self.server(method, logprob=-0.01)

        for llm in (server.model(), blocking(server.model())):
            result = llm.with_structured_output(City, method=method, include_raw=include_raw).invoke("Capital?")
            assert (result["parsed"] if include_raw else result) == City(name="DRAFTWORD")

        assert server.drafts[0] == without_logprobs(server.drafts[1])
        assert len(server.sample_requests) == 1

    @every_way
    def test_low_confidence_raises(self, method, include_raw, call):
        guarded = blocking(self.server(method, logprob=-3).model())

        with pytest.raises(UncertainAnswerError) as raised:
            call(guarded.with_structured_output(City, method=method, include_raw=include_raw), "Capital?")

        assert (raised.value.verdict.status, raised.value.verdict.action) == ("uncertain", "raise")
        assert not leaks([raised.value, str(raised.value)])


def test_the_error_is_not_retried_by_middleware_and_works_with_fallbacks():
    llm = guessing()
    guarded = make_guard(threshold=0.6, on_uncertain=Raise()).wrap(llm)

    with pytest.raises(UncertainAnswerError, match=r"below the threshold 0\.6") as raised:
        create_agent(guarded, middleware=[ModelRetryMiddleware(initial_delay=0)]).invoke({"messages": "Capital?"})

    assert len(llm.calls) == 2
    assert pickle.loads(pickle.dumps(raised.value)).verdict == raised.value.verdict
    assert guarded.with_fallbacks([sure()]).invoke("Capital?").text == "It is Paris"


def test_the_verdict_survives_a_checkpoint_and_is_not_sent_back():
    server, thread = FakeOpenAI(), {"configurable": {"thread_id": "1"}}
    with SqliteSaver.from_conn_string(":memory:") as saver:
        agent = create_agent(blocking(server.model()), checkpointer=saver)
        agent.invoke({"messages": "Capital?"}, thread)
        agent.invoke({"messages": "Again?"}, thread)
        saved = agent.get_state(thread).values["messages"][1]

    assert get_verdict(saved).status == "confident"
    assert server.drafts[1]["messages"][1] == {"role": "assistant", "content": "Paris"}


def test_bindings_and_profile_are_kept():
    llm, recorder = sure(profile={"tool_calling": True}), Recorder()

    flagging(llm.bind(user="u").with_config(tags=["mine"])).invoke("Capital?", {"callbacks": [recorder]})

    assert [call["user"] for call in llm.calls] == ["u", "u"]
    assert recorder.starts[0][2]["tags"] == ["mine"]
    assert flagging(llm).profile == {"tool_calling": True}


def test_a_configurable_model_is_refused():
    llm = FakeOpenAI().model().configurable_fields(temperature=ConfigurableField(id="temperature"))
    for runnable in (llm, PROMPT | llm):
        with pytest.raises(ValueError, match="configurable_fields"):
            make_guard().wrap(runnable)


@every_way
def test_include_verdict_on_a_chat_model(call):
    result = call(make_guard(threshold=0.6).wrap(guessing(), include_verdict=True), "Capital?")
    assert (result["output"].text, result["verdict"].action) == (DRAFT, "flag")


def test_an_answer_that_an_inner_guard_replaced_is_not_called_confident():
    verdict = get_verdict(make_guard(threshold=0.0).wrap(blocking(guessing())).invoke("Capital?"))
    assert (verdict.status, verdict.previous.action) == ("failed", "abstain")


def test_list_form_content_is_scored():
    message = AIMessage([{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Paris"}])
    assert get_verdict(blocking(sure(message), estimator="cocoa").invoke("Capital?")).status == "confident"


def test_concurrent_calls_keep_their_own_verdicts():
    llm = ScriptedChatModel(answer=lambda messages: messages[-1].text, logprob=lambda token: -int(token) / 100)
    app = make_guard(estimator="pe").wrap(llm)
    questions = [str(number) for number in range(1, 41)]

    for messages in (app.batch(questions), asyncio.run(app.abatch(questions))):
        assert [get_verdict(message).score for message in messages] == pytest.approx([int(q) / 100 for q in questions])
    assert (app | StrOutputParser()).batch(questions) == questions


def test_tokens_are_counted_by_the_model_inside():
    guarded = flagging(sure(custom_get_token_ids=lambda text: [0] * len(text)))
    assert (guarded.get_num_tokens("abc"), guarded.get_num_tokens_from_messages([AIMessage("abc")])) == (3, 7)
