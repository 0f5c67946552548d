"""The routes that are passed on, and those that are refused."""

import http.client
from types import SimpleNamespace

import httpx
import openai
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from sar_guard.server import routes
from tests.adapters.proxy.test_proxy import client_of
from tests.server.test_service import metric


@pytest.fixture
def upstream(hosted):
    """Answers on any path, and notes what it was asked."""
    fake = SimpleNamespace(asked=[], reply=None)

    async def answer(request):
        target = request.scope["raw_path"].decode() + request.scope["query_string"].decode()
        fake.asked.append((target, request.headers.get("authorization"), await request.body()))
        found = {"id": request.path_params["path"].removeprefix("v1/models/"), "data": [{"embedding": [0.5, 1.0]}]}
        return fake.reply or JSONResponse(found)

    fake.url = hosted(Starlette(routes=[Route("/{path:path}", answer, methods=["GET", "POST"])])) + "/v1"
    return fake


def status_of(url, path):
    """With a client that sends the path as it is written."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.parametrize("name", ["small", "Qwen/Qwen2.5-7B", "llama3.2:1b", "/models/my model.gguf", "a?b#c", "模型"])
def test_a_model_is_looked_up_by_its_id_as_one_segment(service, upstream, name):
    url = service()

    assert client_of(url).models.retrieve(name).id == name
    assert upstream.asked[0][0].count("/") == 3
    assert metric(url, 'sar_guard_http_requests_total{route="/v1/models/{id}",status="200"}') == 1


def test_no_id_leads_to_another_path(service, upstream):
    url = service()
    ids = ["", "/", ".", "..", "../../metrics", "a/../../x", "%2e%2e", "..%2Fx", "%252e%252e%252fx", "..%5Cx", "..;/x"]
    ids += ["..%3Fx", "a%0D%0Ab", "a%00", "a" * 513]

    assert {status_of(url, f"/v1/models/{each}") for each in ids} == {404}
    assert upstream.asked == []
    assert status_of(url, "/v1/models/org/load?x=1") == 200
    assert upstream.asked[0][0] == "/v1/models/org%2Fload"


def test_embeddings_pass_both_ways(service, upstream):
    reply = client_of(service()).embeddings.create(model="e5", input=["Paris"], encoding_format="float")
    [(path, _, body)] = upstream.asked

    assert (reply.data[0].embedding, path) == ([0.5, 1.0], "/v1/embeddings")
    assert httpx.Response(200, content=body).json() == {"model": "e5", "input": ["Paris"], "encoding_format": "float"}


@pytest.mark.parametrize("field", ["base_url", "api_base"])
def test_they_cannot_choose_the_upstream_server(service, upstream, field):
    reply = httpx.post(f"{service()}/v1/embeddings", json={"input": "a", field: upstream.url})
    assert (reply.status_code, upstream.asked) == (403, [])


@pytest.mark.parametrize(
    "ask", [lambda client: client.models.retrieve("a/b"), lambda client: client.embeddings.create(model="a", input="b")]
)
def test_keys_and_errors_are_as_for_chat(service, upstream, ask, monkeypatch):
    ask(client_of(service(), "the-clients"))
    ask(client_of(url := service(api_key="sesame"), "sesame"))
    with pytest.raises(openai.AuthenticationError):
        ask(client_of(url, "wrong"))
    monkeypatch.setenv("OPENAI_API_KEY", "the-operators")
    ask(client := client_of(service(), "the-clients"))
    assert [key for _, key, _ in upstream.asked] == ["Bearer the-clients", None, "Bearer the-operators"]

    upstream.reply = JSONResponse({"error": {"message": "no such model for the-operators"}}, 404)
    with pytest.raises(openai.NotFoundError, match=r"no such model for \*\*\*"):
        ask(client)
    upstream.reply = PlainTextResponse("<html>")
    with pytest.raises(openai.InternalServerError, match="not JSON"):
        ask(client)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_routes_whose_text_would_go_unjudged_say_what_to_use(service, upstream):
    client = client_of(url := service())
    for stream in (False, True):
        with pytest.raises(openai.BadRequestError, match="use chat completions"):
            client.completions.create(model="small", prompt="Capital?", stream=stream)

    assert "/v1/chat/completions" in httpx.post(f"{url}/v1/messages", json={}).json()["error"]["message"]
    assert upstream.asked == []


@pytest.mark.parametrize("prefix", ["", "/team"])
def test_each_route_without_text_reaches_its_own_path_with_its_own_bytes(service, upstream, prefix):
    url, body = service(base_url=upstream.url.replace("/v1", f"{prefix}/v1")), b'{"input":  "caf\xc3\xa9"}'
    paths = [*routes.PASSED_ON, "/tokenize"]

    assert {httpx.post(url + path, content=body).status_code for path in paths} == {200}
    assert [(path, sent) for path, _, sent in upstream.asked] == [(prefix + path, body) for path in paths]


def test_the_similarity_protocol_keeps_its_own_tokenize(service, upstream):
    assert httpx.post(f"{service()}/tokenize", json={"inputs": "a b"}).json() == [[{"start": 0}, {"start": 2}]]
    assert upstream.asked == []


def test_speech_comes_back_as_it_is_and_a_redirect_is_not_followed(service, upstream):
    client, upstream.reply = client_of(url := service()), Response(b"\xff\xfb", media_type="audio/mpeg")
    speech = client.audio.speech.create(model="tts", voice="alloy", input="Paris")
    assert (speech.content, speech.response.headers["content-type"]) == (b"\xff\xfb", "audio/mpeg")

    upstream.reply = RedirectResponse("/v1/completions")
    assert (httpx.post(f"{url}/v1/embeddings", json={}).status_code, len(upstream.asked)) == (502, 2)


def test_no_other_route_reaches_the_upstream_server(service, upstream):
    url = service()
    known = [path.replace("{id}", "resp_1") for path in routes.REFUSED]
    unknown = ["/completion", "/infill", "/generate", "/api/chat", "/api/generate", "/invocations", "/chat/completions"]
    unknown += ["/v1/files/a/content", "/v1/responses/a/input_items", "/v1/embeddings/", "/slots", "/v1/realtime"]

    with httpx.Client(base_url=url) as client:
        for method in ("GET", "POST"):
            assert {client.request(method, path, json={}).status_code for path in known} == {400}
            assert {client.request(method, path, json={}).status_code for path in unknown} == {404}
        assert [client.get("/v1/chat/completions").status_code, client.post("/v1/models/a").status_code] == [405, 405]
    assert status_of(url, "/v1/embeddings/../completions") == 404
    assert upstream.asked == []
