"""A server refuses what the guard adds, in words that the guard does not know."""

import httpx
import httpx2
import openai
import pytest
from starlette.responses import JSONResponse

from sar_guard import get_verdict
from tests.support import simulated
from tests.support.apps import every_way, sync_and_async
from tests.support.ways_in import through_chain, through_model
from tests.support.wire import FakeOpenAI


class Refusing(FakeOpenAI):
    def __init__(self, refuses, status=400):
        super().__init__()
        self.refuses, self.status, self.refused = refuses, status, 0

    def handle(self, request):
        if request.content and self.refuses(httpx.Response(200, content=request.content).json()):
            self.refused += 1
            return httpx2.Response(self.status, json={"error": {"message": "nein"}})
        return super().handle(request)


def any_of(*names):
    return lambda body: any(body.get(name, 1) != 1 if name == "n" else name in body for name in names)


@sync_and_async
@pytest.mark.parametrize("status", [400, 422])
@pytest.mark.parametrize(
    "names",
    [
        ["n"],
        ["max_completion_tokens"],
        ["seed"],
        ["top_logprobs"],
        ["top_k"],
        ["n", "max_completion_tokens", "top_k", "min_p"],
    ],
    ids=str,
)
def test_only_what_is_refused_is_given_up(call, names, status):
    server = Refusing(any_of(*names), status)

    verdict = get_verdict(call(through_model(server.model(), estimator="sar_plus", max_sample_tokens=9), "Capital?"))

    last = server.sample_requests[-1]
    assert (verdict.status, verdict.samples) == ("scored", 5)
    assert (last.get("max_completion_tokens") or last["max_tokens"], last["top_p"]) == (9, 1)
    assert (last["n"] > 1, bool(verdict.warnings)) == ("n" not in names, "top_k" in names)


@pytest.mark.parametrize("limit", [None, 16])
def test_samples_fit_wherever_the_answer_does_and_the_next_call_has_its_limit_again(limit):
    server = simulated.VLLM()
    app = through_model(server.model(max_tokens=limit), max_sample_tokens=512)

    verdicts = [get_verdict(app.invoke(text)) for text in ["Where? " * 430] * 3 + ["Where?"]]

    assert [verdict.samples for verdict in verdicts] == [5] * 4
    assert server.sample_requests[-1]["max_completion_tokens"] == 512


def test_one_odd_call_slows_no_other():
    server = Refusing(lambda body: body.get("n", 1) > 1 and body["messages"][0]["content"] == "odd")
    app = through_model(server.model())
    assert [get_verdict(app.invoke(text)).usage.requests for text in ("plain", "odd", "plain")] == [1, 6, 1]


def test_a_lasting_refusal_is_seldom_met_again_and_its_end_is_noticed():
    server = Refusing(any_of("n"))
    app = through_model(server.model(), estimator="pe")
    app.batch(["Capital?"] * 20, {"max_concurrency": 1})
    server.refuses = any_of()

    assert server.refused == 3
    assert [get_verdict(app.invoke("Capital?")).usage.requests for _ in range(6)][-2:] == [1, 1]


@every_way
@pytest.mark.parametrize("guarded", [through_model, through_chain])
@pytest.mark.parametrize(
    ("name", "code", "status"),
    [*(("logprobs", code, "failed") for code in (400, 403, 500)), ("top_logprobs", 400, "confident")],
)
def test_a_guard_that_only_flags_never_costs_the_app_its_answer(call, guarded, name, code, status):
    message = call(guarded(Refusing(any_of(name), code).model(), estimator="sar_plus", threshold=0.5), "Capital?")
    assert (message.text, get_verdict(message).status) == ("Paris", status)


@every_way
def test_a_request_that_is_wrong_in_itself_raises_the_servers_error(call):
    with pytest.raises(openai.BadRequestError, match="nein"):
        call(through_model(Refusing(bool).model(), estimator="sar_plus"), "Capital?")


@pytest.mark.parametrize("stream", [False, True])
def test_a_proxy_that_only_flags_never_costs_the_client_its_answer(service, upstream, stream):
    upstream.fault = lambda body: body.get("logprobs") and JSONResponse({"error": {"message": "nein"}}, 400)
    body = {"model": "small", "messages": [{"role": "user", "content": "Paris"}], "stream": stream}

    reply = httpx.post(service(estimator="sar_plus") + "/v1/chat/completions", json=body)

    assert (reply.status_code, "Paris" in reply.text, '"status":"failed"' in reply.text) == (200, True, True)
