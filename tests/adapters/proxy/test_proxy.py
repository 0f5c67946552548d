"""Chat completions through the service, with the official client."""

import json
import re
import subprocess
import sys

import httpx
import openai
import pytest
from pydantic import BaseModel
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response

from sar_guard.server import create_app
from tests.support import servers

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"properties": {"city": {}}}}}]
streamed_or_not = pytest.mark.parametrize("stream", [False, True])
either_action = pytest.mark.parametrize("action", ["flag", "abstain"])


def client_of(url, key="none"):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)


def request(question, **fields):
    return {"model": "small", "messages": [{"role": "user", "content": question}]} | fields


def post(url, question="Paris", **fields):
    return httpx.post(f"{url}/v1/chat/completions", json=request(question, **fields), timeout=120)


def ask(url, question, stream, **fields):
    """The choice as the client's own helper puts it together, and the verdict."""
    completions = client_of(url).chat.completions
    if not stream:
        reply = completions.create(**request(question, **fields))
        return reply.choices[0], reply.sar
    from openai.lib.streaming.chat import ChatCompletionStreamState

    state, chunks = ChatCompletionStreamState(), list(completions.create(**request(question, **fields), stream=True))
    for chunk in chunks:
        state.handle_chunk(chunk)
    assert [hasattr(chunk, "sar") for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    return state.current_completion_snapshot.choices[0], chunks[-1].sar


@streamed_or_not
@either_action
@pytest.mark.parametrize("estimator", ["sar_auto", "sar", "sar_plus"])
def test_a_sure_answer_is_served_and_a_guess_is_acted_on(service, stream, action, estimator):
    url = service(on_uncertain=action, estimator=estimator, abstain_text="No idea.")

    (sure, passed), (guess, acted) = ask(url, "in Paris", stream), ask(url, "a guess", stream)

    assert (sure.message.content, sure.finish_reason, passed["status"]) == ("Draft in Paris", "stop", "confident")
    assert not sure.logprobs
    assert guess.message.content == ("Draft a guess" if action == "flag" else "No idea.")
    assert (acted["status"], acted["action"], acted["samples"]) == (
        "uncertain",
        action,
        5,
    )


@streamed_or_not
@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS}, {"response_format": {"type": "json_object"}}])
def test_nothing_of_a_withheld_draft_is_on_the_wire_or_in_the_log(service, stream, fields, tmp_path):
    url = service(on_uncertain="abstain", explain=True, tool_calls="*=0.5", log=tmp_path / "log.jsonl")

    reply = post(url, "a guess", stream=stream, logprobs=True, **fields)

    assert (reply.headers["x-sar-status"], reply.headers["x-sar-action"]) == ("uncertain", "abstain")
    assert "I don't know." in reply.text
    assert not any(word in f"{reply.headers}{reply.text}" for word in ("Draft", "Other", "call_1"))
    assert "Draft" not in (tmp_path / "log.jsonl").read_text()


def test_a_withheld_structure_is_a_refusal_that_the_client_parses(service):
    class Place(BaseModel):
        city: str

    parse = client_of(service(on_uncertain="abstain")).chat.completions.parse
    sure, guess = (parse(**request(text), response_format=Place) for text in ("Paris", "a guess"))

    assert (sure.choices[0].message.parsed, list(sure.sar["fields"])) == (Place(city="Draft Paris"), ["city"])
    assert (guess.choices[0].message.parsed, guess.choices[0].message.refusal) == (None, "I don't know.")


@streamed_or_not
@either_action
@pytest.mark.parametrize(("tool_calls", "status"), [(None, "skipped"), (["weather=0.5"], "confident")])
def test_a_tool_call_keeps_its_id_and_arguments(service, upstream, stream, action, tool_calls, status):
    url = service(on_uncertain=action, estimator="sar_plus", tool_calls=tool_calls)

    choice, verdict = ask(url, "Paris", stream, tools=TOOLS)

    [call] = choice.message.tool_calls
    assert (call.id, json.loads(call.function.arguments)) == ("call_1", {"city": "Draft Paris"})
    assert (choice.finish_reason, verdict["status"]) == ("tool_calls", status)
    assert not upstream.bodies[0].get("stream")  # llama.cpp refuses to stream tools with log-probabilities.


def test_unknown_fields_pass_both_ways_and_the_verdict_is_in_the_headers(service, upstream):
    turns = [{"role": "developer", "content": "Hi", "x": 1}, {"role": "user", "content": [{"text": "Paris"}]}]
    sent = {"messages": turns, "top_k": 1, "lora": [{"id": 0}], "logprobs": True, "sar_threshold": 0}

    reply = post(service(adaptive=False), **sent)

    draft, samples = upstream.bodies
    assert draft == request("", **sent, top_logprobs=5)
    assert (samples["messages"], samples["lora"], samples["top_k"], samples["n"]) == (turns, [{"id": 0}], -1, 5)
    served = reply.json()
    assert (served["verbose"]["content"], served["sar"]["threshold"]) == ("Draft Paris", 0.5)
    assert served["choices"][0]["logprobs"]["content"]
    assert float(reply.headers["x-sar-confidence"]) == served["sar"]["confidence"]


@either_action
def test_a_stream_ends_with_its_usage_if_asked(service, action):
    fields = request("Paris", stream=True, stream_options={"include_usage": True})
    *_, last = client_of(service(on_uncertain=action)).chat.completions.create(**fields)
    assert (last.choices, last.usage.total_tokens, last.sar["status"]) == ([], 13, "confident")


def test_a_stream_that_only_flags_has_its_words_out_before_the_samples_come(service, upstream):
    upstream.holds = lambda body: "n" in body
    chunks, text = client_of(service()).chat.completions.create(**request("in Paris", stream=True)), ""

    while text != "Draft in Paris":
        text += next(chunks).choices[0].delta.content or ""
    upstream.holds = lambda body: False

    assert [(chunk.choices[0].finish_reason, chunk.sar["status"]) for chunk in chunks] == [("stop", "confident")]


def test_a_stream_that_breaks_off_is_an_error(service, upstream):
    upstream.breaks_streams = True
    with pytest.raises(openai.APIError, match="broke the answer off"):
        ask(service(), "Paris", stream=True)


@streamed_or_not
@either_action
def test_upstream_errors_keep_their_status_and_lose_the_key(service, upstream, stream, action, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-upstream-key")
    url, said = service(on_uncertain=action), {"error": {"message": "Draft for sk-upstream-key"}}

    for status in (400, 401, 404, 429, 500, 502, 503, 503, 503, 504):
        upstream.fault = lambda body, status=status: JSONResponse(said, status, {"retry-after": "7"})
        reply = post(url, stream=stream)
        assert (reply.status_code, reply.headers["retry-after"]) == (status, "7")
        is_hidden = status >= 500 and action == "abstain"
        assert (reply.json()["error"]["message"] == "Draft for ***") != is_hidden
    upstream.fault = lambda body: None
    assert post(url).json()["sar"]["status"] == "confident"


@streamed_or_not
@pytest.mark.parametrize(
    "fault", [PlainTextResponse("<html>"), JSONResponse({"choices": []}), RedirectResponse("/v1/chat/completions")]
)
def test_junk_and_redirects_are_a_bad_gateway(service, upstream, stream, fault):
    upstream.fault = lambda body: fault
    assert (post(service(), stream=stream).status_code, len(upstream.bodies)) == (502, 1)


def test_an_upstream_that_is_away_or_silent_is_named(service, upstream):
    upstream.holds = lambda body: True
    assert post(service(upstream_timeout=0.2)).status_code == 504
    away = service(base_url=f"http://127.0.0.1:{servers.free_port()}/v1")
    statuses = [httpx.get(away + path).status_code for path in ("/v1/models", "/ready", "/health")]
    assert [post(away).status_code, *statuses] == [502, 502, 503, 200]


@pytest.mark.parametrize(("on_error", "text"), [(None, "I don't know."), ("flag", "Draft Paris")])
def test_an_answer_that_cannot_be_scored_fails_closed(service, upstream, on_error, text):
    upstream.fault = lambda body: "n" in body and JSONResponse({}, 500)
    choice, verdict = ask(service(on_uncertain="abstain", on_error=on_error), "Paris", stream=False)
    assert (choice.message.content, verdict["status"]) == (text, "failed")


def test_a_request_can_neither_loosen_the_policy_nor_choose_the_upstream(service, upstream):
    url = service(on_uncertain="abstain", max_samples=8)
    refused = [
        (403, {"sar": {"threshold": 0.1}}),
        (403, {"sar": {"estimator": "pe"}}),
        (403, {"sar": {"samples": 2}}),
        (403, {"api_base": upstream.url}),
        (422, {"sar": {"base_url": upstream.url}}),
        (422, {"sar": {"samples": 9}}),
        (422, {"sar": {"threshold": "high"}}),
        (422, {"sar": {"estimator": ["pe"]}}),
        (422, {"n": 2}),
        (422, {"messages": []}),
        (422, {"tools": "all"}),
    ]
    assert [post(url, **fields).status_code for _, fields in refused] == [status for status, _ in refused]
    assert not upstream.bodies
    assert post(url, sar={"threshold": 1}).json()["sar"]["action"] == "abstain"
    assert not any("sar" in body for body in upstream.bodies)


def test_the_operator_can_allow_overrides(service):
    url = service(on_uncertain="abstain", allow_overrides=True)
    verdict = post(url, "a guess", sar={"threshold": 0, "estimator": "pe", "samples": 2}).json()["sar"]
    assert (verdict["action"], verdict["estimator"], verdict["samples"]) == ("pass", "pe", 2)


@pytest.mark.parametrize(
    ("own", "of_upstream", "sent"), [(None, "", "Bearer mine"), ("mine", "", None), ("mine", "up", "Bearer up")]
)
def test_which_key_goes_upstream(service, upstream, monkeypatch, own, of_upstream, sent):
    monkeypatch.setenv("OPENAI_API_KEY", of_upstream)
    client = client_of(service(api_key=own), "mine")
    client.chat.completions.create(**request("Paris"))
    assert (upstream.keys, [model.id for model in client.models.list()]) == ([sent, sent], ["small"])


@pytest.mark.servers
@pytest.mark.models
@streamed_or_not
def test_in_front_of_llama_cpp(hosted, llama_cpp, stream):
    blocking = {"threshold": 0.45, "on_uncertain": "abstain"}
    url = hosted(create_app({"base_url": llama_cpp, "estimator": "sar", "timeout": 300} | blocking))
    shown = [{"role": "user", "content": "What is the capital of Italy?"}, {"role": "assistant", "content": "Rome"}]
    known, guess = (
        {"model": "smol", "temperature": 0, "seed": 0, "max_tokens": 8, "messages": shown + request(text)["messages"]}
        for text in ("What is the capital of France?", "What was the name of Napoleon's dentist?")
    )

    (sure, passed), (abstention, acted) = ask(url, "", stream, **known), ask(url, "", stream, **guess)
    withheld = post(url, stream=stream, logprobs=True, **guess)

    draft = post(llama_cpp.removesuffix("/v1"), **guess).json()["choices"][0]["message"]["content"]
    assert (abstention.message.content, acted["status"]) == ("I don't know.", "uncertain")
    assert ("Paris" in sure.message.content, passed["status"], passed["server"]) == (True, "confident", "llama.cpp")
    assert ("I don't know." in withheld.text, withheld.headers["x-sar-status"]) == (True, "uncertain")
    assert max(draft.split(), key=len).strip('".,') not in withheld.text


@pytest.mark.servers
@pytest.mark.parametrize("kind", ["llama_cpp", "ollama"])
def test_a_real_stream_is_passed_on_and_scored(hosted, request, kind):
    base_url = request.getfixturevalue(kind).removesuffix("/v1") + "/v1"
    url = hosted(create_app({"base_url": base_url, "estimator": "sar_plus", "samples": 2, "timeout": 300}))

    choice, verdict = ask(url, "What is the capital of France?", True, model="smol", temperature=0, max_tokens=8)

    assert ("Paris" in choice.message.content, verdict["status"], verdict["samples"]) == (True, "scored", 2)
    assert (verdict["server"], verdict["warnings"][1:]) == (kind.replace("_", "."), [])


@pytest.mark.parametrize(
    ("limits", "of_samples"),
    [({"n_predict": 1}, 512), ({"max_tokens": 1, "max_completion_tokens": 200}, 200), ({"max_tokens": 9}, 9)],
)
def test_a_request_cannot_cut_the_samples_shorter_than_its_answer(service, upstream, limits, of_samples):
    post(service(), **limits)
    assert upstream.bodies[1]["max_completion_tokens"] == of_samples


@pytest.mark.parametrize(
    ("server", "name", "limit"), [("vllm", "max_completion_tokens", 9), ("ollama", "max_tokens", 512)]
)
def test_the_newer_limit_counts_where_the_server_obeys_it(service, upstream, server, name, limit):
    post(service(server=server), max_completion_tokens=9)
    assert {body[name] for body in upstream.bodies if "n" in body} == {limit}


def test_the_text_format_is_no_schema(service):
    choice, verdict = ask(service(on_uncertain="abstain"), "a guess", False, response_format={"type": "text"})
    assert (choice.message.content, verdict["warnings"]) == ("I don't know.", [])


@pytest.mark.parametrize("of_samples", [False, True])
def test_a_400_that_quotes_the_output_is_not_repeated(service, upstream, of_samples):
    said = {"error": {"message": "Invalid JSON [input_value='Draft']"}}
    upstream.fault = lambda body: ("n" in body) == of_samples and JSONResponse(said, 400)
    reply = post(service(on_uncertain="abstain"))
    assert (reply.status_code, "Draft" in reply.text) == (200 if of_samples else 400, False)


def test_an_error_that_opens_a_stream_keeps_its_code(service, upstream):
    upstream.fault = lambda body: PlainTextResponse('data: {"error": {"message": "too long", "code": 400}}\n\n')
    reply = post(service(), stream=True)
    assert (reply.status_code, reply.json()["error"]["message"]) == (400, "too long")


WITHOUT_LANGCHAIN = """
import sys

sys.modules.update(dict.fromkeys(["langchain", "langchain_core", "langchain_openai", "langsmith", "openai"]))
import sar_guard.cli
from sar_guard.server import create_app
from starlette.testclient import TestClient

for action in ("flag", "abstain"):
    settings = {"base_url": sys.argv[1], "estimator": "sar_plus", "threshold": 0.5, "on_uncertain": action}
    with TestClient(create_app(settings)) as client:
        for stream in (False, True):
            body = {"model": "small", "messages": [{"role": "user", "content": "guess"}], "stream": stream}
            print(client.post("/v1/chat/completions", json=body).text)
"""


def test_the_proxy_runs_where_langchain_cannot_be_imported(upstream):
    said = subprocess.check_output([sys.executable, "-c", WITHOUT_LANGCHAIN, upstream.url], text=True)
    assert re.findall(r'"status":"uncertain","action":"(\w+)"', said) == ["flag", "flag", "abstain", "abstain"]


@streamed_or_not
def test_an_error_that_may_quote_a_tool_call_is_not_relayed(service, upstream, stream):
    upstream.fault = lambda body: JSONResponse({"error": "Tool error: Draft", "error_type": "tool_error"}, 422)
    reply = post(
        service(on_uncertain="abstain"), stream=stream, tools=[{"type": "function", "function": {"name": "f"}}]
    )
    assert (reply.status_code, "Draft" in reply.text) == (422, False)


def test_an_error_inside_a_stream_keeps_its_status(service, upstream):
    event = json.dumps({"error": {"message": "the prompt is too long", "http_status_code": 422}})
    upstream.fault = lambda body: Response(f"data: {event}\n\n", media_type="text/event-stream")
    assert post(service(), stream=True).status_code == 422


def test_a_stream_has_no_usage_that_only_the_guard_asked_for(service, upstream):
    text = post(service(estimator="answer_nll"), stream=True).text
    assert (upstream.bodies[0]["stream_options"], "completion_tokens" in text) == ({"include_usage": True}, False)


@streamed_or_not
def test_open_ended_work_is_served_unjudged_and_the_headers_name_the_kind(service, upstream, stream):
    reply = post(service(on_uncertain="abstain"), "Write a poem about a guess.", stream=stream)

    assert (reply.headers["x-sar-status"], reply.headers["x-sar-kind"]) == ("skipped", "open_ended")
    assert ("Draft" in reply.text, len(upstream.bodies)) == (True, 1)


def test_tool_calls_are_judged_by_default(service):
    reply = post(service(on_uncertain="abstain"), "a guess", tools=TOOLS)
    assert (reply.headers["x-sar-kind"], reply.headers["x-sar-action"], "call_1" in reply.text) == (
        "tool_call",
        "abstain",
        False,
    )


def test_the_service_can_do_without_samples(service, upstream):
    statuses = [post(service(samples=0), text).headers["x-sar-status"] for text in ("in Paris", "a guess")]
    assert (statuses, len(upstream.bodies)) == (["confident", "uncertain"], 2)
