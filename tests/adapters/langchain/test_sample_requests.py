"""What is sent to a model for its samples, through the real clients."""

import asyncio
import contextvars
import json
import math
import threading

import httpx
import pydantic
import pytest
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_ollama import ChatOllama
from langsmith.utils import tracing_is_enabled

from sar_guard import Abstain, get_verdict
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
from tests.support.simulated import Ollama
from tests.support.ways_in import City, every_entry, through_callback, through_chain, through_model, weather
from tests.support.wire import API_KEY, FakeOllama, FakeOpenAI


@every_entry
@every_way
@pytest.mark.parametrize(("estimator", "of_samples"), [("sar", True), ("sar_auto", False)])
def test_samples_come_from_one_request_and_only_the_logprobs_that_count_are_asked_for(
    guarded, call, estimator, of_samples
):
    server, verdicts = FakeOpenAI(), []
    app = guarded(server.model(temperature=0), estimator=estimator, sinks=[verdicts.append])

    assert call(app, "Capital?").text == "Paris"

    [draft], [request], [verdict] = server.drafts, server.sample_requests, verdicts
    assert (draft["temperature"], "logprobs" in draft) == (0, not of_samples and guarded is not through_callback)
    assert (request["n"], request["temperature"], request["stream"]) == (5, 0.5, False)
    assert (request["messages"], bool(request.get("logprobs"))) == (draft["messages"], of_samples)
    assert verdict.confidence == pytest.approx(math.exp(-0.05)) if of_samples else verdict.confidence > 0.5
    assert verdict.usage.model_dump() == {"requests": 1, "input_tokens": 10, "output_tokens": 35}


@every_entry
def test_single_calls_are_never_served_from_a_cache(guarded, llm_cache):
    server = FakeOpenAI(most_choices=1)
    app = guarded(server.model(seed=7))

    app.invoke("Capital?")
    app.invoke("Capital?")

    assert [body["n"] for body in server.sample_requests] == [5, 4, 3, 2, 1] * 2
    assert [body["seed"] for body in server.sample_requests] == [8, 9, 10, 11, 12] * 2


@every_entry
@sync_and_async
def test_no_handler_sees_a_sample(guarded, call):
    server, in_constructor, of_parent = FakeOpenAI(samples=["SAMPLEWORD"]), Recorder(), Recorder()
    app = RunnableLambda(lambda text: text) | guarded(server.model(callbacks=[in_constructor]).bind(max_tokens=9))

    with get_usage_metadata_callback() as usage:
        call(app, "Capital?", {"callbacks": [of_parent]})

    assert len(server.sample_requests) == 1
    assert (len(in_constructor.starts), len(of_parent.starts)) == (1, 1)
    assert not leaks([in_constructor.seen, of_parent.seen])
    assert usage.usage_metadata["small"]["output_tokens"] == 7


@sync_and_async
def test_samples_run_outside_the_callers_context_and_tracing(call, monkeypatch):
    tenant, seen = contextvars.ContextVar("tenant", default=None), []
    monkeypatch.setattr("langsmith.utils.get_env_var", lambda name, default=None, **_: "true")

    def samples(messages):
        seen.append((tenant.get(), tracing_is_enabled()))
        return ["Paris"]

    monkeypatch.setattr("langchain_core.tracers.context._tracing_v2_is_enabled", lambda: False)
    tenant.set("acme")
    assert tracing_is_enabled()
    call(through_model(sure(samples=samples)), "Capital?")

    assert seen == [(None, False)]


@every_entry
@sync_and_async
def test_a_streaming_model_still_gives_k_samples(guarded, call):
    server, verdicts = FakeOpenAI(), []
    call(guarded(server.model(streaming=True), sinks=[verdicts.append]), "Capital?")

    assert (verdicts[0].samples, len(server.sample_requests)) == (5, 1)


@pydantic.dataclasses.dataclass
class Town:
    name: str


@every_entry
@pytest.mark.parametrize("response_format", [{"type": "json_object"}, City, Town])
def test_samples_carry_the_drafts_tools_stop_list_and_format(guarded, response_format):
    server = FakeOpenAI('{"name": "Paris"}')
    llm = server.model().bind_tools([weather], strict=True).bind(stop=["END"], response_format=response_format)

    guarded(llm).invoke("Capital?")

    [draft], [request] = server.drafts, server.sample_requests
    assert [request[key] for key in ("tools", "stop", "response_format")] == [
        draft["tools"],
        ["END"],
        draft["response_format"],
    ]


def test_one_cut_choice_under_a_schema_does_not_lose_the_others():
    server = FakeOpenAI('{"name": "Paris"}', edit=lambda choices: choices[0].update(finish_reason="length"))

    result = through_model(server.model()).with_structured_output(City, include_raw=True).invoke("Capital?")

    assert get_verdict(result["raw"]).samples == 5


@every_entry
def test_extra_body_is_merged_and_nothing_narrows_the_samples(guarded):
    server = FakeOpenAI()
    llm = server.model(top_p=0.3, extra_body={"top_k": 2, "temperature": 0, "cache_salt": "a"})

    guarded(llm).invoke("Capital?")

    request = server.sample_requests[0]
    assert [request[key] for key in ("cache_salt", "top_k", "top_p", "min_p", "temperature")] == ["a", -1, 1, 0, 0.5]


@every_entry
@pytest.mark.parametrize(
    ("of_model", "of_call", "of_guard", "sent"),
    [(None, None, None, 512), (40, None, None, 40), (40, 20, None, 20), (2000, None, None, 512), (40, None, 9, 9)],
)
def test_the_samples_token_limit(guarded, of_model, of_call, of_guard, sent):
    server = FakeOpenAI()
    llm = server.model(max_tokens=of_model)

    guarded(llm.bind(max_tokens=of_call) if of_call else llm, max_sample_tokens=of_guard).invoke("Capital?")

    assert server.sample_requests[0]["max_completion_tokens"] == sent


@every_entry
def test_the_users_model_is_never_changed(guarded):
    llm = FakeOpenAI().model(temperature=0, extra_body={"top_k": 2}, model_kwargs={"user": "u"}, callbacks=[Recorder()])
    before = repr(llm), set(llm.model_fields_set)

    guarded(llm, explain=True).invoke("Capital?")

    assert (repr(llm), llm.model_fields_set) == before


@every_entry
@pytest.mark.parametrize("options", [None, {"num_ctx": 9000, "seed": 7}])
def test_ollama_keeps_num_ctx_and_shares_no_seed(guarded, options):
    server, verdicts = FakeOllama(), []
    llm = server.model().bind(options=options) if options else server.model(num_ctx=9000, seed=7, temperature=0)

    guarded(llm, estimator="sar", sinks=[verdicts.append]).invoke("Capital?")

    sent = [body["options"] for body in server.requests[1:]]
    assert [(one["num_ctx"], one["temperature"], one["top_k"]) for one in sent] == [(9000, 0.5, -1)] * 5
    assert len({one["seed"] for one in sent}) == 5
    assert verdicts[0].confidence == pytest.approx(math.exp(-0.05))


@pytest.mark.parametrize("guarded", [through_model, through_chain])
@pytest.mark.parametrize("server", [FakeOpenAI, FakeOllama])
@every_way
def test_the_drafts_logprobs_are_asked_for_when_the_estimator_reads_them(guarded, server, call):
    fake = server("in Paris")

    message = call(guarded(fake.model(), estimator="answer_nll"), "Capital?")

    assert get_verdict(message).score == pytest.approx(0.1)
    assert len(fake.requests) == 1
    assert json.dumps(message.response_metadata["sar"], allow_nan=False)


@every_entry
def test_options_that_need_the_responses_api_are_refused(guarded):
    with pytest.raises(ValueError, match="reasoning= needs OpenAI's Responses API"):
        guarded(FakeOpenAI().model(reasoning={"effort": "low"}))


def test_a_model_set_to_the_responses_api_is_sampled_by_chat_completions():
    server = FakeOpenAI()
    message = through_model(server.model(use_responses_api=True), explain=True).invoke("Capital?")
    assert get_verdict(message).samples == 5


def test_a_local_hugging_face_pipeline_is_refused():
    class HuggingFacePipeline:
        pass

    class ChatHuggingFace(FakeListChatModel):
        llm: object

    with pytest.raises(ValueError, match="LocalChatModel"):
        make_guard().wrap(ChatHuggingFace(responses=["a"], llm=HuggingFacePipeline()))


def test_a_request_for_too_many_choices_is_split():
    server = FakeOpenAI(
        sample_fault=lambda body: body["n"] > 4 and (400, "n_cmpl cannot be greater than the number of slots")
    )

    assert get_verdict(through_model(server.model()).invoke("Capital?")).samples == 5
    assert [body["n"] for body in server.sample_requests] == [5, 1, 1, 1, 1, 1]


def set_logprob(value):
    return lambda choice: choice["logprobs"]["content"][0].update(logprob=value)


def spoiling(spoil, count):
    return lambda choices: [spoil(choice) for choice in choices[1 : 1 + count]]


BAD_SAMPLES = [
    (set_logprob(None), "samples[1].logprobs[0]: the log-probability is null"),
    (set_logprob(-9999.0), "-9999"),
    (set_logprob(math.nan), "NaN"),
    (lambda choice: choice.update(logprobs=None), "no log-probabilities"),
    (lambda choice: choice["logprobs"]["content"].pop(0), "do not spell"),
]


@pytest.mark.parametrize(
    ("spoil", "why"), [*BAD_SAMPLES, (lambda choice: choice["message"].update(content="\ud83d"), "no text")]
)
def test_one_bad_sample_is_left_out(spoil, why):
    verdict = get_verdict(
        through_model(FakeOpenAI("It is Paris", edit=spoiling(spoil, 1)).model(), estimator="sar").invoke("Capital?")
    )

    assert (verdict.status, verdict.samples) == ("scored", 4)
    assert why in verdict.warnings[0]


@sync_and_async
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        *(({"edit": spoiling(spoil, 3)}, why) for spoil, why in BAD_SAMPLES),
        ({"edit": spoiling(set_logprob(2.0), 1)}, "positive"),
        ({"edit": lambda choices: choices.clear()}, "no choices"),
        ({"samples": [""]}, "usable samples"),
        ({"sample_fault": lambda body: (500, "cannot parse SAMPLEWORD")}, "HTTP 500"),
        ({"sample_fault": lambda body: (401, f"the key {API_KEY} is wrong")}, "HTTP 401: the key *** is wrong"),
    ],
)
def test_a_bad_reply_fails_closed(call, fault, reason):
    estimator = "sar" if "edit" in fault else "sar_auto"  # The default's samples have no logprobs to spoil.
    server = FakeOpenAI(DRAFT, **fault)

    message = call(
        through_model(server.model(), estimator=estimator, threshold=0.0, on_uncertain=Abstain()), "Capital?"
    )

    assert (message.text, get_verdict(message).status) == (ABSTENTION, "failed")
    assert reason in get_verdict(message).reason
    assert not leaks(message)


def test_a_model_without_logprobs_works_with_an_estimator_that_needs_none():
    def verdict(estimator):
        return get_verdict(
            through_model(FakeListChatModel(responses=["Paris"]), estimator=estimator).invoke("Capital?")
        )

    assert "use the default estimator" in verdict("sar").reason
    assert (verdict("sar_auto").status, verdict("sar_auto").evidence) == ("scored", ["samples"])
    assert verdict("lexical_similarity").confidence == 1


def test_two_samples_are_enough_when_a_later_request_fails():
    server = FakeOpenAI(most_choices=2, sample_fault=lambda body: body["n"] < 5 and (500, "down"))

    verdict = get_verdict(through_model(server.model()).invoke("Capital?"))

    assert (verdict.status, verdict.samples) == ("scored", 2)
    assert verdict.warnings == ["sampling failed: HTTP 500", "only 2 of 5 samples are there"]


@sync_and_async
@pytest.mark.parametrize("stuck_in", ["sampling", "scoring"])
def test_the_timeout_ends_a_call_that_is_stuck(call, stuck_in):
    release = threading.Event()

    def stuck(_):
        release.wait()
        return []

    llm = guessing(samples=stuck) if stuck_in == "sampling" else guessing()
    settings = {"similarity": stuck} if stuck_in == "scoring" else {}
    guarded = through_model(llm, threshold=0.0, on_uncertain=Abstain(), timeout=0.2, **settings)

    async def and_release(text):  # asyncio.run waits for its threads.
        try:
            return await guarded.ainvoke(text)
        finally:
            release.set()

    message = call(RunnableLambda(guarded.invoke, and_release), "Capital?")
    release.set()

    assert message.text == ABSTENTION
    assert "timed out" in get_verdict(message).reason


async def test_scoring_leaves_the_event_loop_free():
    loop = asyncio.get_running_loop()

    def needs_the_loop(pairs):
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(30)
        return [1.0] * len(pairs)

    assert get_verdict(await through_model(sure(), similarity=needs_the_loop).ainvoke("Capital?")).status == "scored"


async def test_a_sync_call_works_inside_a_running_loop():
    assert get_verdict(make_guard().wrap(PROMPT | sure()).invoke({"question": "Capital?"})).status == "scored"


def test_ollamas_samples_keep_the_models_own_credentials():
    seen, server = [], FakeOllama()

    def handle(request):
        seen.append((request.headers["authorization"], request.headers["x-team"]))
        return server.handle(request)

    connection = {"transport": httpx.MockTransport(handle), "auth": ("ada", "secret"), "headers": {"x-team": "a"}}
    through_model(ChatOllama(model="smol", client_kwargs=connection)).invoke("Capital?")

    assert seen == [("Basic YWRhOnNlY3JldA==", "a")] * 6


def test_a_subclass_of_ollamas_model_with_its_own_constructor_is_sampled():
    class Small(ChatOllama):
        def __init__(self, server):
            super().__init__(model="smol", client_kwargs={"transport": httpx.MockTransport(server.handle)})

    assert get_verdict(through_model(Small(FakeOllama())).invoke("Capital?")).samples == 5


@sync_and_async
def test_on_ollamas_own_route_samples_get_the_turns_that_the_answer_did(call):
    called = {"type": "tool_call", "name": "weather", "args": {"city": "Oslo"}, "id": "1"}
    blocks = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "I will look."}, called]
    earlier = AIMessage(content_blocks=blocks, response_metadata={"output_version": "v1"})
    server = Ollama()

    call(through_model(server.model()), [("user", "Oslo?"), earlier, ToolMessage("sunny", tool_call_id="1")])

    asked = [server.requests[0], *server.sample_requests]
    answer, sample, *_ = ([turn["role"] for turn in body["messages"]] for body in asked)
    assert (sample, server.paths[1]) == (answer, "/api/chat")
