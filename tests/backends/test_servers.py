"""Each server's traps, on simulated servers. `test_live_server.py` meets the real ones."""

import json
import threading

import httpx2
import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from sar_guard import get_verdict
from sar_guard.testing import ScriptedChatModel
from tests.support import simulated
from tests.support.apps import every_way, make_guard, sure, sync_and_async, total
from tests.support.simulated import BY_NAME, RAW, entry
from tests.support.ways_in import City, every_entry, through_chain, through_model, weather
from tests.support.wire import FakeOllama, FakeOpenAI

every_server = pytest.mark.parametrize("name", BY_NAME)


def verdict_of(llm, **settings):
    """Most traps are in the samples' log-probabilities, which the default does not ask for."""
    return get_verdict(through_model(llm, **{"estimator": "sar"} | settings).invoke("Word?"))


@every_server
@every_entry
@sync_and_async
def test_a_guessing_model_looks_unsure_on_every_server_with_no_setting(name, guarded, call):
    server, verdicts = BY_NAME[name](), []
    llm = server.model(seed=1, presence_penalty=0, top_p=0.5)
    app = guarded(llm, samples=20, temperature=1, estimator="pe", explain=True, sinks=[verdicts.append])

    for _ in range(2):  # The second call knows the server.
        call(app, "Word?")

    for verdict in verdicts:
        counts = {sample.text: sample.count for sample in verdict.explanation.samples}
        assert (verdict.server, verdict.samples) == (name, 20)
        assert len(counts) > 10
        assert verdict.score == pytest.approx(-sum(RAW[word] * count for word, count in counts.items()) / 20)
    assert server.paths.count("/v1/models") == (0 if server.fingerprint else 1)


@every_server
def test_a_server_that_does_not_sign_its_replies_is_asked_once_even_by_many_calls(name):
    server = BY_NAME[name]()
    server.fingerprint = None

    messages = through_model(server.model()).batch(["Word?"] * 12)

    assert {get_verdict(message).server for message in messages} == {name}
    assert server.paths.count("/v1/models") == 1


def test_naming_the_server_overrides_detection():
    server = simulated.VLLM()

    assert verdict_of(server.model(), server="SGLang").server == "sglang"
    assert "/v1/models" not in server.paths
    with pytest.raises(ValueError, match="server must be one of vllm"):
        make_guard(server="triton")


def test_a_probe_that_met_an_outage_is_repeated_and_follows_no_redirect():
    class Flaky(simulated.SGLang):
        probes = iter([httpx2.Response(503), httpx2.Response(307, headers={"location": "/elsewhere"})])

        def handle(self, request):
            reply = super().handle(request)
            return next(self.probes) if request.url.path == "/v1/models" else reply

    server = Flaky()
    through_model(server.model()).batch(["Word?"] * 3, {"max_concurrency": 1})

    assert [path for path in server.paths if "chat" not in path] == ["/v1/models"] * 2


def test_llama_cpps_slot_count_is_learnt():
    server = simulated.LlamaCpp()
    app = through_model(server.model(seed=6, extra_body={"post_sampling_probs": True}))

    app.batch(["Word?"] * 3, {"max_concurrency": 1})

    finding_out = [(5, 7), (3, 7), (2, 10)]
    assert [(body["n"], body["seed"]) for body in server.sample_requests] == [*finding_out * 2, (3, 7), (2, 10)]
    assert not any("post_sampling_probs" in body for body in server.sample_requests)


def test_samples_that_overflow_a_shared_context_are_drawn_fewer_at_a_time():
    class Full(simulated.LlamaCpp):
        def refusal(self, body):
            return body.get("n", 1) > 2 and (500, {"error": {"message": "Context size has been exceeded."}})

    assert verdict_of(Full().model()).samples == 5


@pytest.mark.parametrize("said", ["Failed to parse input at pos 2: SAMPLEWORD", "some other words"])
def test_a_sample_that_llama_cpp_cannot_parse_is_drawn_again(said):
    class Choking(simulated.LlamaCpp):
        def refusal(self, body):
            return body["seed"] == 1 and (500, {"error": {"message": said}})

    assert verdict_of(Choking().model(seed=0)).samples == 5


def test_openai_itself_is_neither_probed_nor_sent_fields_that_it_refuses():
    server = simulated.Simulated()  # The mock transport takes the request; nothing leaves this process.
    verdict_of(server.model(base_url="https://api.openai.com/v1"))

    assert server.paths == ["/v1/chat/completions"] * 2
    assert "top_k" not in server.sample_requests[0]


@every_way
@pytest.mark.parametrize("kind", [simulated.VLLM, simulated.TGI])
def test_a_server_that_batches_gets_the_answer_and_the_samples_at_once(kind, call):
    # Each request waits for all the others, so requests in turn would break the barrier.
    together = threading.Barrier(2 if kind is simulated.VLLM else 6, timeout=30)

    class Meeting(kind):
        def route(self, path, body):
            if "seed" in body or body["temperature"] == 0:  # Not the probe of its log-probabilities.
                together.wait()
            return super().route(path, body)

    llm = Meeting().model(disable_streaming=True, in_threads=True)

    assert get_verdict(call(through_model(llm, estimator="sar", server=kind.__name__), "Word?")).samples == 5


@pytest.mark.parametrize(("name", "tools"), [("llama.cpp", []), ("ollama", []), ("vllm", [weather])])
def test_elsewhere_the_answer_comes_first(name, tools):
    server = BY_NAME[name]()
    verdict_of(server.model().bind_tools(tools) if tools else server.model(), server=name)

    assert "n" not in server.requests[0]
    assert "options" not in server.requests[0]


def test_ollama_is_sent_the_whole_call_on_its_own_route():
    server = simulated.Ollama()
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}
    asked = AIMessage("", tool_calls=[{"name": "weather", "args": {"city": "Rome"}, "id": "1"}])
    messages = [HumanMessage([{"type": "text", "text": "See"}, picture]), asked, ToolMessage("sunny", tool_call_id="1")]
    llm = server.model(max_tokens=9, reasoning_effort="none").bind_tools([weather], strict=True)

    through_model(llm.bind(stop=["END"], response_format={"type": "json_object"})).invoke(messages)

    body = server.sample_requests[0]
    assert server.paths[1:] == ["/api/chat"] * 5
    assert [body[key] for key in ("truncate", "format", "think", "stream")] == [False, "json", False, False]
    assert (body["options"]["num_predict"], body["options"]["stop"], body["tools"]) == (
        9,
        ["END"],
        server.requests[0]["tools"],
    )
    text, image, call, result = body["messages"]
    assert (text["content"], image["images"], result["tool_name"]) == ("See", ["QUJD"], "weather")
    assert call["tool_calls"][0]["function"] == {"name": "weather", "arguments": {"city": "Rome"}}


@pytest.mark.parametrize(
    ("effort", "think"), [("minimal", "low"), ("high", "high"), ("xhigh", "max"), ("ultra", "max")]
)
def test_ollamas_own_route_is_sent_an_effort_that_it_knows(effort, think):
    server = simulated.Ollama()
    verdict_of(server.model(reasoning_effort=effort))
    assert server.sample_requests[0]["think"] == think


def test_sglang_is_sent_a_seed_for_each_sample():
    server = simulated.SGLang()
    verdict_of(server.model(seed=0))
    assert len({body["seed"] for body in server.sample_requests}) == 5


def test_ollama_behind_a_proxy_with_only_v1_gets_a_warning():
    class OnlyV1(simulated.Ollama):
        route = simulated.Simulated.route

    server = OnlyV1()
    verdict = verdict_of(server.model(max_tokens=9))

    assert (verdict.samples, server.paths.count("/api/chat"), server.requests[-1]["max_tokens"]) == (5, 1, 9)
    assert "PARAMETER top_k 0" in verdict.warnings[0]


def test_chat_ollama_refuses_truncation_for_its_samples_alone():
    server = FakeOllama()
    llm = server.model()
    verdict_of(llm)
    llm.invoke("Word?")

    assert [body.get("truncate") for body in server.requests] == [None, *[False] * 5, None]


def replying(text, entries, **metadata):
    message = AIMessage(text, response_metadata={"logprobs": {"content": entries}, **metadata})
    return ScriptedChatModel(answer=message)


def test_invented_logprobs_fail_but_a_true_zero_does_not():
    invented = [entry("a", -0.4), entry(" b", 0.0, top_logprobs=[])]

    assert "--spec-type none" in verdict_of(replying("a b", invented)).reason
    assert "--spec-type none" in verdict_of(replying("a b", invented), estimator="answer_nll").reason
    assert verdict_of(replying("a b", [entry("a", -0.4), entry(" b", 0.0)])).status == "scored"


@pytest.mark.parametrize("text", ["Rome", "<think>Rome?</think>\nRome", "Rome?</think>\nRome"])
def test_only_the_answer_after_the_reasoning_is_scored(text):
    entries = [entry(token, -3.0) for token in ("<think>", "Rome", "?", "</think>", "\n")] + [entry("Rome", -0.25)]
    assert verdict_of(replying(text, entries), estimator=["answer_nll", "pe"]).scores == {
        "answer_nll": 0.25,
        "pe": 0.25,
    }


@pytest.mark.parametrize("text", ["It costs 97 and ends with </think> too.", "It costs 97:\n```\n</think>\n```\nSee?"])
def test_an_answer_that_mentions_the_tag_is_scored_whole(text):
    assert verdict_of(sure(text, logprob=lambda token: -9 * ("97" in token)), estimator="answer_nll").score == 9


def test_the_verdict_says_that_text_before_a_lone_tag_was_not_judged():
    assert "taken for reasoning" in verdict_of(sure("Rome?</think>\nRome")).warnings[0]


def test_a_limit_that_reasoning_used_up_is_named():
    assert "reasoning can use up" in verdict_of(replying("", [entry("Hm", -1.0)], finish_reason="length")).reason


def test_reasoning_that_never_ends_is_no_answer():
    assert "the answer is empty" in verdict_of(sure("<think>Rome, or")).reason


def test_a_choice_that_the_server_broke_off_is_drawn_again_with_a_new_seed():
    def abort_the_first(choices):
        if len(choices) > 1:
            choices[0]["finish_reason"] = "abort"

    server = FakeOpenAI(edit=abort_the_first)

    assert verdict_of(server.model(seed=0)).samples == 5
    assert [(body["n"], body["seed"]) for body in server.sample_requests] == [(5, 1), (1, 6)]


@pytest.mark.parametrize("forcing", [{"response_format": City}, {"extra_body": {"structured_outputs": {"choice": []}}}])
def test_a_schema_gets_a_warning(forcing):
    llm = FakeOpenAI(json.dumps({"name": "Rome"})).model().bind(**forcing)
    assert "schema" in verdict_of(llm).warnings[0]


def test_a_sample_cut_inside_its_first_character_counts_as_empty():
    def cut(choices):
        choices[0] |= {"message": {"role": "assistant", "content": "\ufffd"}, "logprobs": None}

    verdict = verdict_of(FakeOpenAI(edit=cut).model())
    assert (verdict.samples, verdict.empty_samples) == (4, 1)


def test_an_outage_of_the_listing_is_never_taken_for_an_answer(monkeypatch):
    monkeypatch.setattr("sar_guard.backends.server_detection.PROBE_PAUSE_SECONDS", 0)

    class Late(simulated.SGLang):
        def handle(self, request):
            reply = super().handle(request)
            return httpx2.Response(503) if request.method == "GET" and self.paths.count("/v1/models") < 5 else reply

    app = through_model(Late().model(), estimator="sar")
    assert [get_verdict(app.invoke("Word?")).server for _ in range(5)] == ["other"] * 4 + ["sglang"]


@pytest.mark.parametrize("guarded", [through_model, through_chain])
@pytest.mark.parametrize(("name", "streamed"), [("llama.cpp", False), (None, False), ("tgi", False), ("vllm", True)])
def test_tools_with_logprobs_are_streamed_only_where_the_server_allows_it(guarded, name, streamed):
    server = FakeOpenAI()
    app = guarded(server.model().bind_tools([weather]), estimator="answer_nll", server=name)

    assert get_verdict(total(app.stream("Word?"))).status == "scored"
    assert server.drafts[0]["stream"] is streamed


@pytest.mark.parametrize(
    ("name", "cure"), [("ollama", "0.12.11"), ("vllm", "--logprobs-mode"), ("other", "such as vLLM")]
)
def test_a_reply_without_logprobs_names_the_cure(name, cure):
    def without_logprobs(choices):
        for choice in choices:
            del choice["logprobs"]

    llm = FakeOpenAI(edit=without_logprobs).model()

    assert cure in verdict_of(llm, server=name).reason
    assert verdict_of(llm, server=name, estimator="lexical_similarity").status == "scored"


def test_a_class_known_to_give_no_logprobs_is_refused_unless_none_are_needed():
    class ChatAnthropic(FakeListChatModel):
        def _call(self, messages, stop=None, run_manager=None, **kwargs):
            return (lambda temperature=None, max_tokens=None, stream=None: "Rome")(**kwargs)  # It takes no `n`.

    llm = ChatAnthropic(responses=[])

    with pytest.raises(ValueError, match="ChatAnthropic returns no log-probabilities"):
        make_guard(estimator="sar").wrap(llm)
    assert verdict_of(llm, estimator="sar_auto").evidence == ["samples"]
    assert verdict_of(llm, estimator="lexical_similarity").samples == 5


@every_server
@every_entry
def test_on_every_server_the_default_draws_its_samples_after_the_answer_and_without_logprobs(name, guarded):
    server, verdicts = BY_NAME[name](), []

    guarded(server.model(logprobs=True, top_logprobs=5), server=name, sinks=[verdicts.append]).invoke("Word?")

    assert (verdicts[0].evidence, verdicts[0].samples) == (["logprobs", "samples", "alternatives"], 5)
    assert server.requests[0] not in server.sample_requests
    assert not any(body.get("logprobs") for body in server.sample_requests if body.get("temperature") != 0.01)
