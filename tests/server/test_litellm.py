"""A real LiteLLM gateway in front of the proxy, and behind it."""

import json

import httpx
import openai
import pytest
from starlette.responses import JSONResponse

from tests.adapters.proxy.test_proxy import TOOLS, post, request
from tests.server.test_actions import said
from tests.server.test_records import SPAN_ID, TRACE_ID, TRACED
from tests.support import litellm
from tests.support.service import records_in

pytestmark = litellm.ON_LITELLM

AUTHORISED = {"authorization": f"Bearer {litellm.KEY}"}
FORMS = [{}, {"stream": True}, {"tools": TOOLS}, {"tools": TOOLS, "stream": True}]


def verdict_in(reply):
    """All of it that is the same on every call."""
    is_a_stream = "event-stream" in reply.headers["content-type"]
    parts = (
        [line[6:] for line in reply.text.splitlines() if line.startswith("data: {")] if is_a_stream else [reply.text]
    )
    verdict = [part["sar"] for part in map(json.loads, parts) if "sar" in part][-1]
    return {name: verdict[name] for name in ("status", "action", "kind", "confidence", "evidence", "samples")}


def through(gateway, route="chat/completions", **body):
    return httpx.post(f"{gateway}/{route}", json=body | {"model": "guarded"}, headers=AUTHORISED | TRACED, timeout=120)


@pytest.mark.parametrize("action", ["flag", "abstain"])
def test_in_front_the_verdict_is_that_of_the_proxy_alone(service, action):
    url = service(on_uncertain=action)
    with litellm.in_front_of(url) as gateway:
        for form in FORMS:
            for question in ("in Paris", "a guess"):
                reply = through(gateway, **request(question, **form))

                assert verdict_in(reply) == verdict_in(post(url, question, **form))
                assert verdict_in(reply)["status"] == ("uncertain" if "guess" in question else "confident")
                assert ("Draft" in reply.text) == (action == "flag" or "guess" not in question)


def test_in_front_logprobs_and_the_sar_field_pass_and_n_is_refused(service):
    with litellm.in_front_of(service(on_uncertain="abstain")) as gateway:
        with_logprobs = through(gateway, **request("Paris", logprobs=True)).json()["choices"][0]["logprobs"]
        stricter = through(gateway, **request("Paris", sar={"threshold": 0.99}))
        counted = through(gateway, **request("a guess", stream=True, stream_options={"include_usage": True}))
        several = through(gateway, **request("Paris", n=2))

    assert [each["token"] for each in with_logprobs["content"]] == ["Draft", " Paris"]
    assert (said(stricter), several.status_code) == ("I don't know.", 422)
    assert (counted.headers["llm_provider-x-sar-action"], "Draft" in counted.text) == ("abstain", False)
    assert '"status":"uncertain"' in counted.text


@pytest.mark.parametrize("stream", [False, True])
def test_in_front_no_other_route_lets_a_guess_through(service, stream):
    with litellm.in_front_of(service(on_uncertain="abstain")) as gateway:
        responses = through(gateway, "responses", input="a guess", stream=stream)
        messages = through(gateway, "messages", **request("a guess"), max_tokens=50, stream=stream)
        completions = through(gateway, "completions", prompt="a guess", stream=stream)

    assert ["I don't know." in reply.text for reply in (responses, messages)] == [True, True]
    assert '"action":"abstain"' in responses.text.replace(" ", "")
    assert (completions.status_code, "Draft" in responses.text + messages.text) == (400, False)


def test_in_front_a_record_names_the_gateways_call(service, tmp_path):
    with litellm.in_front_of(service(log=(log := tmp_path / "log.jsonl"), api_key=litellm.GUARDS_KEY)) as gateway:
        reply = through(gateway, **request("Paris", user="ada", metadata={"team": "search"}))

    [record] = records_in(log, 1)
    assert (record["run_id"], record["user"]) == (reply.headers["x-litellm-call-id"], "ada")
    assert (record["metadata"], record["trace_id"], record["span_id"]) == ({"team": "search"}, TRACE_ID, SPAN_ID)


@pytest.mark.parametrize("stream", [False, True])
def test_in_front_no_error_is_retried_or_falls_back_into_an_unjudged_answer(service, upstream, large, stream):
    asked = request("a guess", stream=stream, fallbacks=["small"])
    with litellm.behind(large.url):  # The same gateway has the unguarded model `small`.
        with litellm.in_front_of(service(on_uncertain="raise")) as gateway:
            raised = through(gateway, **asked)
            assert len([body for body in upstream.bodies if "n" not in body and "max_tokens" not in body]) == 1
            upstream.fault = lambda body: JSONResponse({"error": {"message": "Draft a guess"}}, 500)
            failed = through(gateway, **asked)
        unreachable = through(gateway, **asked)

    assert [reply.status_code for reply in (raised, failed, unreachable)] == [422, 500, 500]
    assert (large.bodies, "Draft" in raised.text + failed.text) == ([], False)


def test_behind_the_verdict_is_that_without_the_gateway(service, upstream, monkeypatch):
    upstream.fingerprint, direct = "vllm", service(on_uncertain="abstain")
    monkeypatch.setenv("OPENAI_API_KEY", litellm.KEY)
    with litellm.behind(upstream.url) as gateway:
        url = service(base_url=gateway, on_uncertain="abstain")
        for form in FORMS:
            for question in ("in Paris", "a guess"):
                expected = verdict_in(post(direct, question, **form))
                upstream.bodies.clear()
                reply = post(url, question, **form)

                assert (verdict_in(reply), "Draft" in reply.text) == (expected, "guess" not in question)
        assert [body["n"] for body in upstream.bodies if "n" in body] == [5]


def test_behind_one_gateway_serves_both_models_of_a_cascade(service, upstream, large):
    with litellm.behind(upstream.url, large.url) as gateway:
        cascade = {"reroute_url": gateway, "reroute_model": "large", "reroute_key": litellm.KEY}
        client = openai.OpenAI(
            base_url=service(base_url=gateway, on_uncertain="reroute", **cascade) + "/v1", api_key=litellm.KEY
        )

        streamed = client.chat.completions.create(**request("a guess"), stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in streamed) == "Large a guess"
        assert client.responses.create(model="small", input="in Paris").output_text == "Draft in Paris"


def test_behind_a_real_servers_logprobs_and_samples_come_through(service, llama_cpp, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", litellm.KEY)
    with litellm.behind(llama_cpp) as gateway:
        urls = [service(base_url=url, estimator=["answer_nll", "sar_plus"], samples=2) for url in (llama_cpp, gateway)]
        asked = {"question": "What is the capital of France?", "temperature": 0, "max_tokens": 4}
        direct = verdict_in(post(urls[0], **asked))
        behind = [verdict_in(post(urls[1], **asked, stream=stream)) for stream in (False, True)]

    for verdict in behind:
        assert (verdict["samples"], verdict["confidence"]) == (2, pytest.approx(direct["confidence"], abs=0.01))
