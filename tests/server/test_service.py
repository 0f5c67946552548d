"""The service around the proxy: scoring, keys, limits, load, hang-ups, settings and shutdown."""

import asyncio
import inspect
import json
import re
import signal
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import aiohttp
import httpx
import pytest
from starlette.responses import JSONResponse
from typer.testing import CliRunner

from sar_guard import SARGuard
from sar_guard.cli import app
from sar_guard.cli.serve import serve
from sar_guard.server import create_app
from sar_guard.server.options import Options, checked_options
from sar_guard.testing import ScriptedSimilarity
from tests.adapters.proxy.test_proxy import post, request
from tests.support.servers import free_port
from tests.support.service import FakeUpstream, listens, serving, until

PARIS = {"text": "In Paris", "tokens": ["In", " Paris"], "logprobs": [-0.2, -0.1]}
NOWHERE = "http://127.0.0.1:1/v1"
TRACE = {"id": "q1", "question": "Where?", "answer": PARIS, "samples": [PARIS] * 5}


def metric(url, name):
    with urlopen(f"{url}/metrics") as page:  # httpx would load its certificates each time.
        return sum(float(line.split()[-1]) for line in page.read().decode().splitlines() if line.startswith(name))


def test_a_trace_gets_the_verdict_of_the_library_and_is_counted(service):
    url = service(base_url=None)
    expected = SARGuard(threshold=0.5, similarity=ScriptedSimilarity()).score(TRACE).model_dump(mode="json")

    verdict = httpx.post(f"{url}/v1/score", json=TRACE).json()

    assert verdict | {"timings": {}} == expected | {"timings": {}}
    assert metric(url, "sar_guard_verdicts_total") == 1
    assert metric(url, 'sar_guard_http_requests_total{route="/v1/score",status="200"}') == 1
    assert (post(url).status_code, httpx.get(f"{url}/ready").status_code) == (404, 200)


def test_bad_requests_get_an_error_that_names_the_cause(service):
    url = service(max_body=5000, max_samples=6)
    cases = [
        ("/v1/score", b"{", 400, "not JSON"),
        ("/v1/score", b"[" * 4000, 400, "nested"),
        ("/v1/score", b"[]", 422, "object"),
        ("/v1/score", json.dumps(TRACE | {"answer": 1}), 422, "answer"),
        ("/v1/score", json.dumps(TRACE | {"samples": [PARIS] * 7}), 422, "limit of 6"),
        ("/v1/score", b" " * 5001, 413, "5,000 bytes"),
        ("/v1/chat/completions", iter([b" " * 3000] * 2), 413, "5,000 bytes"),
        ("/predict", json.dumps({"inputs": "text"}), 422, "pairs"),
        ("/predict", json.dumps({"inputs": [["a", "\ud800"]]}), 422, "surrogate"),
        ("/predict", json.dumps({"inputs": [["a " * 500, "b"]]}), 413, "truncate"),
        ("/v1/embeddings", b" " * 5001, 413, "5,000 bytes"),
        ("/v1/embeddings", b"{", 400, "not JSON"),
        ("/v1/else", b"{}", 404, "Not Found"),
    ]
    for path, content, status, cause in cases:
        reply = httpx.post(url + path, content=content)
        assert (reply.status_code, cause in reply.json()["error"]["message"]) == (status, True), cause


def test_names_that_the_upstream_refuses_leave_the_labels_to_real_models(service, upstream):
    url = service(estimator="answer_nll")
    upstream.fault = lambda body: body.get("model", "small") != "small" and JSONResponse({}, 404)
    with httpx.Client(base_url=url) as client:
        for index in range(101):
            assert client.post("/v1/chat/completions", json=request("Paris", model=f"typo{index}")).status_code == 404
    post(url)
    upstream.fault = lambda body: JSONResponse({}, 400)
    post(url)

    counts = re.findall(r'verdicts_total.*model="(\w+)".*status="(\w+)"} (\d+)', httpx.get(f"{url}/metrics").text)
    assert sorted(counts) == [("other", "failed", "101"), ("small", "confident", "1"), ("small", "failed", "1")]


def test_pairs_are_scored_in_the_protocol_of_tei(service):
    def predict(**body):
        return httpx.post(f"{url}/predict", json=body).json()

    url, pairs = service(), [["red fox", "red fox"], ["big red fox", "red fox"]]
    same, alike = ScriptedSimilarity()(list(map(tuple, pairs)))

    assert predict(inputs=pairs) == [[{"label": "LABEL_0", "score": same}], [{"label": "LABEL_0", "score": alike}]]
    [flat] = predict(inputs=pairs[1], raw_scores=True)
    assert 1 / (1 + 2.718281828 ** -flat["score"]) == pytest.approx(alike)
    assert "4096" in predict(inputs=pairs * 2049)["error"]["message"]


def test_the_key_guards_all_but_the_probes(service, upstream):
    url = service(api_key="sesame")
    for key in ("", "Bearer wrong", "sesame", "Bearer s\u00e9same"):
        headers = {"authorization": key.encode()}
        for path in ("/v1/chat/completions", "/v1/score", "/predict", "/v1/models", "/metrics", "/info", "/else"):
            assert httpx.post(url + path, json=request("Paris"), headers=headers).status_code == 401
    assert not upstream.bodies
    assert [httpx.get(url + path).status_code for path in ("/health", "/ready")] == [200, 200]
    assert httpx.get(f"{url}/metrics", headers={"authorization": "Bearer sesame"}).status_code == 200


async def test_without_a_key_no_host_lets_a_stranger_in(upstream):
    transport = httpx.ASGITransport(create_app({"base_url": upstream.url, "estimator": "pe"}), client=("192.0.2.1", 1))
    async with httpx.AsyncClient(transport=transport, base_url="http://service") as client:
        assert (await client.post("/v1/score", json=TRACE)).status_code == 403


async def ask_all(url, questions):
    async def ask(index, question):
        async with session.post(f"{url}/v1/chat/completions", json=request(question, stream=index % 2 == 1)) as reply:
            return reply.status, await reply.text()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        return await asyncio.gather(*(ask(index, question) for index, question in enumerate(questions)))


async def test_200_clients_at_once_each_get_their_own_answer(service, hosted):
    upstream = FakeUpstream("vllm")
    url = service(base_url=hosted(upstream.app) + "/v1", on_uncertain="abstain")
    questions = [f"{'guess' if index % 3 == 0 else 'know'} <{index}>" for index in range(200)]
    upstream.holds = lambda body: True

    asking = asyncio.create_task(ask_all(url, questions))
    await asyncio.to_thread(until, lambda: metric(url, "sar_guard_http_in_flight") == 200)
    upstream.holds = lambda body: False

    for question, (status, text) in zip(questions, await asking, strict=True):
        expected = (0, True) if "guess" in question else (1, False)
        assert (status, min(text.count(f"Draft {question}"), 1), "I don't know." in text) == (200, *expected)
        assert text.count("Draft know") == text.count(f"Draft {question}")


async def test_overload_is_shed_while_the_queue_is_still_stuck(service, upstream):
    url = service(max_concurrent=2, max_queue=3)
    upstream.holds = lambda body: True

    asking = asyncio.create_task(ask_all(url, ["Paris"] * 20))
    shed = 'sar_guard_http_requests_total{route="/v1/chat/completions",status="429"}'
    await asyncio.to_thread(until, lambda: metric(url, shed) == 15 and upstream.held == 2)
    assert (post(url).headers["retry-after"], httpx.get(f"{url}/health").status_code) == ("1", 200)
    upstream.holds = lambda body: False

    assert Counter(status for status, _ in await asking) == {200: 5, 429: 15}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("action", ["flag", "abstain"])
@pytest.mark.parametrize("of_samples", [False, True])
def test_a_client_that_hangs_up_cancels_its_upstream_work(service, upstream, stream, action, of_samples):
    url, body = service(on_uncertain=action), json.dumps(request("Paris", stream=stream))
    upstream.holds = lambda body: ("n" in body) == of_samples

    with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as client:
        client.sendall(f"POST /v1/chat/completions HTTP/1.1\r\nhost: a\r\ncontent-length: {len(body)}\r\n\r\n".encode())
        client.sendall(body.encode())
        until(lambda: upstream.held)

    until(lambda: upstream.hung_up and not metric(url, "sar_guard_http_in_flight"), seconds=30)
    assert (upstream.hung_up, len(upstream.bodies)) == (1, 1 + of_samples)


def test_flags_win_over_variables_and_those_over_the_file(tmp_path, monkeypatch):
    file = tmp_path / "guard.toml"
    lines = ["threshold = 0.1", "samples = 3", 'on-uncertain = "abstain"', 'log = "v.jsonl"', "[tool_calls]", "pay = 1"]
    file.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    for name, value in {"THRESHOLD": "0.2", "SAMPLES": "4", "ESTIMATOR": "pe,sar", "REFUSALS": "true"}.items():
        monkeypatch.setenv(f"SAR_GUARD_{name}", value)

    options = checked_options({"threshold": 0.3, "samples": None}, file)

    assert (options.threshold, options.samples, options.on_uncertain) == (0.3, 4, "abstain")
    assert (options.estimator, options.refusals, options.tool_calls) == (["pe", "sar"], True, {"pay": 1})
    assert options.log == tmp_path / "v.jsonl"


@pytest.mark.parametrize(
    ("flags", "toml", "cause"),
    [
        (["--host", "0.0.0.0"], "", "API key"),
        (["--base-url", "localhost:8000"], "", "http or https"),
        (["--on-uncertain", "abstain"], "", "needs a threshold"),
        (["--on-uncertain", "shout"], "", "on_uncertain"),
        (["--profile", "none.json"], "", "none.json"),
        (["--tool-calls", "pay"], "", "NAME=THRESHOLD"),
        (["--on-uncertain", "reroute", "--threshold", "0.5"], "", "needs reroute_url"),
        (["--reroute-url", NOWHERE], "", "nothing reroutes"),
        (["--reroute-model", "large"], "", "reroute_model needs reroute_url"),
        (["--reroute-url", "http://me:pw@127.0.0.1/v1"], "", "SAR_GUARD_REROUTE_KEY"),
        (["--base-url", NOWHERE, "--reroute-url", NOWHERE + "/", "--bands", "0.5=reroute"], "", "the same model"),
        (["--base-url", NOWHERE, "--second-opinion-url", NOWHERE], "", "needs second_opinion_model"),
        (["--shadow", "0.5"], "", "shadow needs base_url"),
        (["--shadow", "50"], "", "shadow: Input should be less than or equal to 1"),
        (["--bands", "abstain"], "", "THRESHOLD=ACTION"),
        (["--bands", "0.3=abstain,0.30=flag"], "", "twice"),
        (["--bands", "3=abstain"], "", "from 0 to 1"),
        (["--bands", "0.3=abstain", "--threshold", "0.5"], "", "one or the other"),
        (["--otherwise", "flag"], "", "none of them is set"),
        (["--log-texts"], "", "log_texts needs log"),
        (["--langfuse"], "", "LANGFUSE_PUBLIC_KEY"),
        (["--workers", "0"], "", "workers"),
        ([], "bands = {0.3 = 'abstain'}", "needs quotes"),
        ([], "treshold = 0.5", "no setting 'treshold'"),
        ([], "threshold = true", "must be a number"),
        ([], "threshold: 0.5", "not TOML"),
    ],
)
def test_a_wrong_setting_exits_2(flags, toml, cause, tmp_path):
    (file := tmp_path / "guard.toml").write_text(toml)
    result = CliRunner().invoke(app, ["serve", "--config", str(file), "--port", str(free_port()), *flags])
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_every_setting_has_a_flag():
    assert set(inspect.signature(serve).parameters) == {*Options.model_fields, "config"}


def test_a_port_in_use_exits_2(upstream):
    result = CliRunner().invoke(app, ["serve", "--port", str(httpx.URL(upstream.url).port)])
    assert (result.exit_code, "cannot listen" in result.stderr) == (2, True)


def test_a_shutdown_finishes_the_calls_in_flight_and_their_log(upstream, tmp_path):
    log, upstream.holds = tmp_path / "log.jsonl", lambda body: True
    flags = ["--base-url", upstream.url, "--estimator", "sar_plus", "--log", log]

    with ThreadPoolExecutor() as pool, serving(*flags) as (process, url):
        call = pool.submit(post, url)
        until(lambda: upstream.held)
        process.send_signal(signal.SIGTERM)
        until(lambda: not listens(url))
        upstream.holds = lambda body: False

        assert (call.result().json()["sar"]["status"], process.wait(60)) == ("scored", 0)
    assert json.loads(log.read_text())["status"] == "scored"
