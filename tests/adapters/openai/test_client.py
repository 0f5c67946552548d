"""A guarded `openai` client. What every way in shares is in `test_promises.py`."""

import asyncio
import json
import threading

import httpx
import httpx2
import openai
import pytest
from langchain_core.messages import convert_to_messages
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel
from pydantic_ai.exceptions import ContentFilterError
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse
from websockets import InvalidURI

from sar_guard import (
    Abstain,
    BackgroundSink,
    Clarify,
    Consensus,
    Mark,
    Raise,
    Reroute,
    Review,
    Trim,
    UncertainAnswerError,
    get_verdict,
    questions,
)
from sar_guard.adapters.openai import _private
from tests.support import servers
from tests.support.apps import make_guard
from tests.support.every_way import CallsTheLastTool, Large, Model, agent_on
from tests.support.service import until
from tests.support.wire import FakeOpenAI, entries

ABSTENTION = "I don't know."
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"properties": {"city": {}}}}}]


class Place(BaseModel):
    city: str


@pytest.fixture
def upstream(hosted):
    fake = CallsTheLastTool()
    fake.url = hosted(fake.app) + "/v1"
    return fake


@pytest.fixture
def model(upstream):
    return Model(upstream.url)


@pytest.fixture
def large(hosted):
    fake = Large()
    fake.model = Model(hosted(fake.app) + "/v1", "large")
    return fake


def guarded(client, **settings):
    return make_guard(**{"threshold": 0.5, "on_uncertain": Abstain()} | settings).wrap(client)


def said(client, model, question, **fields):
    return client.chat.completions.create(**model.request(question), **fields).choices[0].message.content


def test_it_is_the_same_client_and_the_first_is_left_unguarded(model):
    plain = model.client()
    client = guarded(plain)

    assert (type(client), client.base_url, client.max_retries) == (openai.OpenAI, plain.base_url, 0)
    assert (said(client, model, "a guess"), said(plain, model, "a guess")) == (ABSTENTION, "Draft a guess")
    assert [each.id for each in client.models.list()] == ["small"]


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_a_copy_stays_guarded_and_all_requests_go_the_apps_own_way(model, library):
    sent = []
    http = library.Client(event_hooks={"request": [sent.append]})
    client = guarded(model.client()).with_options(timeout=30).copy(http_client=http, default_query={"v": "1"})

    assert said(client.with_options(), model, "a guess", extra_headers={"x-team": "a"}) == ABSTENTION
    assert len(sent) > 1
    assert {(each.headers["x-team"], each.url.query) for each in sent} == {("a", b"v=1")}


def test_parse_gives_a_sure_structure_and_a_refusal_for_a_guess(model):
    parse = guarded(model.client()).chat.completions.parse
    sure, guess = (parse(**model.request(text), response_format=Place) for text in ("Paris", "a guess"))

    assert (sure.choices[0].message.parsed, list(get_verdict(sure).fields)) == (Place(city="Draft Paris"), ["city"])
    assert (guess.choices[0].message.parsed, guess.choices[0].message.refusal) == (None, ABSTENTION)


def test_a_guessed_tool_call_is_withheld(model):
    create = guarded(model.client()).chat.completions.create
    sure, guess = (create(**model.request(text), tools=TOOLS).choices[0].message for text in ("Paris", "a guess"))

    assert json.loads(sure.tool_calls[0].function.arguments) == {"city": "Draft Paris"}
    assert (guess.tool_calls, guess.content) == (None, ABSTENTION)


@pytest.mark.parametrize("blocks", [False, True])
def test_the_stream_helper_ends_with_a_verdict_that_is_not_sent_back(model, upstream, blocks):
    client = guarded(model.client(), **{} if blocks else {"on_uncertain": None})

    with client.chat.completions.stream(**model.request("Paris"), stream_options={"include_usage": True}) as stream:
        verdicts = [verdict for event in stream if (verdict := get_verdict(event))]
        final = stream.get_final_completion()
    client.chat.completions.create(model="small", messages=[final.choices[0].message, {"role": "user", "content": "x"}])

    assert (final.choices[0].message.content, get_verdict(final)) == ("Draft Paris", verdicts[-1])
    assert "sar" not in upstream.bodies[-1]["messages"][0]


def test_a_stream_that_only_flags_has_its_words_out_before_the_samples_come(model, upstream):
    upstream.holds = lambda body: "n" in body
    client, text = guarded(model.client(), on_uncertain=None, adaptive=False), ""
    chunks = client.chat.completions.create(**model.request("in\u2028Paris"), stream=True)

    while text != "Draft in\u2028Paris":
        text += next(chunks).choices[0].delta.content or ""
    upstream.holds = lambda body: False

    assert [get_verdict(chunk).status for chunk in chunks] == ["confident"]


@pytest.mark.parametrize("stream", [False, True])
def test_raise_is_not_retried(model, upstream, stream):
    client = guarded(model.client().with_options(max_retries=2), on_uncertain=Raise())

    with pytest.raises(UncertainAnswerError) as raised:
        client.chat.completions.create(**model.request("a guess"), stream=stream)

    assert raised.value.verdict.status == "uncertain"
    assert sum("n" not in body for body in upstream.bodies) == 1


def test_the_client_retries_and_raises_as_it_always_does(model, upstream):
    statuses = iter([503])
    upstream.fault = lambda body: (code := next(statuses, None)) and JSONResponse({}, code, {"retry-after-ms": "1"})
    assert said(guarded(model.client().with_options(max_retries=1)), model, "Paris") == "Draft Paris"

    upstream.holds = lambda body: True
    with pytest.raises(openai.APITimeoutError):
        said(guarded(model.client()), model, "Paris", timeout=0.05)
    with pytest.raises(openai.APIConnectionError):
        said(guarded(Model(f"http://127.0.0.1:{servers.free_port()}/v1").client()), model, "Paris")


@pytest.mark.parametrize(
    "fault",
    [JSONResponse({"error": "Failed to parse Draft"}, 400), PlainTextResponse("Draft"), JSONResponse("Draft", 500)],
)
def test_an_error_does_not_quote_the_draft(model, upstream, fault):
    upstream.fault = lambda body: fault
    with pytest.raises(openai.APIError) as raised:
        said(guarded(model.client()), model, "Paris")

    error = raised.value
    assert "Draft" not in repr([error, error.body, error.__cause__, getattr(error, "response", error.request).read()])


def test_what_cannot_be_judged_is_refused_except_in_shadow_mode(model, upstream):
    client = guarded(model.client())
    with pytest.raises(ValueError, match="n must be 1"):
        said(client, model, "Paris", n=2)
    with pytest.raises(ValueError, match="cannot judge the answers of /v1/completions"):
        client.completions.create(model="small", prompt="Paris is")
    assert not upstream.bodies

    assert said(guarded(model.client(), shadow=1.0, sinks=[print]), model, "Paris", n=2) == "Draft Paris"


def noting(sent):
    """A client whose server says nothing."""
    transport = httpx2.MockTransport(lambda request: sent.append(request) or httpx2.Response(200, json={}))
    return Model("http://127.0.0.1/v1").client().copy(http_client=httpx2.Client(transport=transport))


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        *(("post", path, {}) for path in ("/decisions", "/agents/sessions", "/audio/transcriptions", "/api/chat")),
        ("post", "/threads/t/runs/r/submit_tool_outputs", {}),
        ("post", "/chat/completions/", {}),
        ("post", "/chat/completions", []),
        ("post", "/responses", {"input": "Hi", "tools": [{"type": "web_search"}]}),
        ("post", "/responses", {"input": "Hi", "previous_response_id": "resp_1"}),
        *(("get", path, None) for path in ("/chat/completions", "/chat/completions/chatcmpl-1", "/responses/r")),
    ],
)
def test_no_route_brings_unjudged_text_but_in_shadow_mode(method, path, body):
    sent, given = [], {"cast_to": object} | ({} if body is None else {"body": body})

    with pytest.raises(openai.OpenAIError) as raised:
        getattr(guarded(noting(sent)), method)(path, **given)
    assert (isinstance(raised.value, ValueError), sent) == (True, [])

    getattr(guarded(noting(sent), shadow=1.0, sinks=[print]), method)(path, **given)
    assert [(each.url.path, json.loads(each.content or "null")) for each in sent] == [(f"/v1{path}", body)]


def test_shadow_mode_says_why_a_judged_response_cannot_be_built_on(model):
    create = guarded(model.client(), shadow=0.0001, sinks=[print]).responses.create
    with pytest.raises(ValueError, match="send the whole input"):
        create(model="small", input="Why?", previous_response_id=create(model="small", input="Paris").id)


def test_routes_that_generate_no_text_go_as_they_are():
    paths = ["/embeddings", "/rerank", "/responses/input_tokens", "/files", "/vector_stores/v/search"]
    client = guarded(noting(sent := []))
    for path in paths:
        client.post(path, body={}, cast_to=object)
    assert [each.url.path for each in sent] == [f"/v1{path}" for path in paths]


def test_no_websocket_opens_but_in_shadow_mode(model):
    plain = model.client()
    client = guarded(plain).with_options(websocket_base_url=model.url.replace("http", "ws"))

    for opening in (client.responses.connect(), client.realtime.connect(model="small")):
        with pytest.raises(InvalidURI, match="cannot-judge-a-websocket"):
            opening.enter()
    assert [each.websocket_base_url for each in (plain, guarded(plain, shadow=1.0, sinks=[print]))] == [None, None]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"question": questions.in_template},
        {"question": questions.with_history},
        {"question": lambda messages: messages[1].content},
        {"documents": lambda messages: [each.text for each in messages if each.type == "system"]},
    ],
)
def test_a_conversation_and_the_users_functions_give_langchains_verdict(model, settings):
    call = {"id": "c", "type": "function", "function": {"name": "shops", "arguments": "{}"}}
    messages = [
        {"role": "developer", "content": "The shop opens at nine."},
        {"role": "user", "content": "Where is the shop?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "The shop is in Paris, near the river."},
        {"role": "user", "content": [{"type": "text", "text": "Context: none.\nQuestion: a guess?"}]},
    ]
    replies = [
        guarded(model.chat_model(), **settings).invoke(convert_to_messages(messages)),
        guarded(model.client(), **settings).chat.completions.create(model="small", messages=messages),
    ]

    first, second = (get_verdict(each).model_dump(exclude={"id", "timings"}) for each in replies)
    assert (second, second["status"]) == (first, "uncertain")


@pytest.mark.parametrize(
    ("action", "samples", "text"),
    [
        (Consensus(), ["Lyon"], "Lyon"),
        (Clarify("One of:"), ["Lyon", "Nice"], "One of:\n- Lyon\n- Nice"),
        (Mark(), ["Lyon", "Nice"], "Paris [unsure]"),
    ],
)
def test_a_rewritten_answer_is_streamed_with_its_verdict_in_the_last_events_json(action, samples, text):
    http = httpx2.Client(transport=httpx2.MockTransport(FakeOpenAI(samples=samples).handle))
    plain = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="none", http_client=http)

    events = list(guarded(plain, on_uncertain=action).responses.create(model="small", input="Where?", stream=True))

    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == text
    assert get_verdict(events[-1].to_dict()).action == type(action).__name__.lower()


def test_a_second_opinion_is_given_the_tools_results(model, large):
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    history = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": "Rain"}]
    client = guarded(model.client(), second_opinion=large.model.chat_model(), threshold=None, on_uncertain=None)

    client.chat.completions.create(model="small", messages=[*history, {"role": "user", "content": "Paris"}])

    assert large.bodies[0]["messages"][1] == history[1]


def test_a_key_is_in_no_error_and_follows_no_redirect_of_a_sample(model, upstream, large):
    client = guarded(model.client().with_options(default_headers={"X-Team-Key": "very-secret"}))

    upstream.fault = lambda body: JSONResponse({"error": {"message": "very-secret is wrong"}}, 401)
    with pytest.raises(openai.AuthenticationError) as raised:
        said(client, model, "Paris")
    assert raised.value.body == {"message": "*** is wrong"}

    upstream.fault = lambda body: "n" in body and RedirectResponse(f"{large.model.url}/chat/completions")
    assert (said(client, model, "a guess"), large.bodies) == (ABSTENTION, [])


def test_a_raw_reply_knows_its_time(model):
    raw = guarded(model.client()).chat.completions.with_raw_response.create(**model.request("Paris"))
    assert raw.elapsed.total_seconds() > 0


def test_azure_is_asked_at_its_deployment_and_for_no_setting_of_a_self_hosted_server():
    server, sent = FakeOpenAI(samples=["Lyon", "Nice", "Metz"], logprob=-3.0), []

    def handle(request):
        sent.append(request.url.path)
        return server.handle(httpx2.Request("POST", "http://127.0.0.1/v1/chat/completions", content=request.content))

    http = httpx2.Client(transport=httpx2.MockTransport(handle))
    azure = openai.AzureOpenAI(
        azure_endpoint="https://mock.openai.azure.com", api_version="1", api_key="none", http_client=http
    )
    said(guarded(azure, on_uncertain=Reroute(azure, model="large")), Model(""), "Where?")

    assert {*sent} == {f"/openai/deployments/{name}/chat/completions" for name in ("small", "large")}
    assert {"top_k" in body for body in server.sample_requests} == {False}


async def test_a_sync_client_reroutes_to_an_async_one_inside_a_running_loop(model, large):
    client = guarded(model.client(), on_uncertain=Reroute(large.model.client(openai.AsyncOpenAI)))
    assert said(client, model, "a guess") == "Large a guess"


def test_shadow_mode_outlasts_a_closed_client(model, upstream):
    records, closed = [], threading.Event()
    settings = {"sinks": [BackgroundSink(records.append)], "when": lambda trace: closed.wait(60)}

    with make_guard(shadow=1.0, threshold=0.5, **settings) as guard:
        with guard.wrap(model.client()) as client:
            said(client, model, "a guess")
        closed.set()

    assert [(record.status, record.samples) for record in records] == [("uncertain", 5)]


def test_a_call_has_its_own_settings_and_its_record_says_who_asked(model, upstream):
    records, asked = [], {"user": "u1", "metadata": {"team": "a"}, "extra_headers": {"X-Request-Id": "r1"}}
    with make_guard(threshold=0.5, on_uncertain=Abstain(), sinks=[BackgroundSink(records.append)]) as guard:
        text = said(guard.wrap(model.client()), model, "a guess", extra_body={"sar": {"threshold": 0}}, **asked)

    [record] = records
    assert (text, record.user, record.metadata, record.run_id) == ("Draft a guess", "u1", {"team": "a"}, "r1")
    assert not any("sar" in body for body in upstream.bodies)


def test_a_function_may_serve_a_text_or_a_completion(model, large):
    def ask_again(answer):
        return large.model.client().chat.completions.create(**answer.input)

    texts = [
        said(guarded(model.client(), on_uncertain=each), model, "a guess") for each in (lambda _: "Hm.", ask_again)
    ]
    assert texts == ["Hm.", "Large a guess"]
    with pytest.raises(TypeError, match="not a string or a chat completion"):
        said(guarded(model.client(), on_uncertain=lambda _: 1), model, "a guess")


@pytest.mark.parametrize("kind", ["async client", "chat model", "chain", "guarded client"])
def test_any_target_may_answer(model, large, kind):
    action = {
        "async client": lambda: Reroute(large.model.client(openai.AsyncOpenAI), model="large"),
        "chat model": lambda: Reroute(large.model.chat_model()),
        "chain": lambda: Reroute(RunnableLambda(lambda messages: f"Large {messages[-1].text}")),
        "guarded client": lambda: Reroute(guarded(large.model.client(), on_uncertain=None), model="large"),
    }[kind]()

    reply = guarded(model.client(), on_uncertain=action).chat.completions.create(**model.request("a guess"))

    verdict = get_verdict(reply)
    assert (reply.choices[0].message.content, verdict.previous.status) == ("Large a guess", "uncertain")
    assert verdict.status == ("uncertain" if kind == "guarded client" else "skipped")


def test_a_chat_model_as_the_target_gets_the_tools_and_the_history(model, large):
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    history = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": "a guess"}]
    client = guarded(model.client(), on_uncertain=Reroute(large.model.chat_model()))

    [choice] = client.chat.completions.create(model="small", messages=history, tools=TOOLS).choices

    assert (choice.finish_reason, choice.message.tool_calls[0].function.arguments) == (
        "tool_calls",
        '{"city": "Large a guess"}',
    )
    assert [turn["role"] for turn in large.bodies[0]["messages"]] == ["assistant", "tool"]


def test_shadow_mode_goes_through_an_async_clients_own_connections(model):
    records, sent = [], []

    async def note(request):
        sent.append(request)

    async def app():
        http = httpx2.AsyncClient(event_hooks={"request": [note]})
        guard = make_guard(shadow=1.0, sinks=[BackgroundSink(records.append)])
        async with guard.wrap(model.client(openai.AsyncOpenAI).copy(http_client=http)) as client:
            await client.chat.completions.create(**model.request("a guess"))
            await asyncio.to_thread(guard.close)
        assert http.is_closed

    asyncio.run(app())
    assert ([record.samples for record in records], len(sent) > 1) == ([5], True)


def test_closing_a_stream_early_hangs_up(model, upstream):
    async def endless(body, head, choice, usage):
        try:
            while True:
                yield f"data: {json.dumps(head | {'choices': [{'index': 0, 'delta': {'content': 'la'}}]})}\n\n"
                await asyncio.sleep(0.01)
        finally:
            upstream.hung_up += 1

    upstream.events, client = endless, guarded(model.client(), on_uncertain=None)

    with client.chat.completions.create(**model.request("Sing."), stream=True) as stream:
        assert (next(stream).choices[0].delta.content, upstream.hung_up) == ("la", 0)

    until(lambda: upstream.hung_up)


def test_wrong_set_ups_are_named(model, large):
    for settings, client, complaint in [
        ({"on_uncertain": Review()}, model.client(), "guard.middleware"),
        ({}, guarded(model.client()), "guarded already"),
        ({"on_uncertain": Reroute(guarded(model.client(openai.AsyncOpenAI)))}, model.client(), "only from its event"),
        ({"on_uncertain": Reroute(large.model.client())}, model.chat_model(), "only to a LangChain model"),
    ]:
        with pytest.raises((TypeError, ValueError), match=complaint):
            guarded(client, **settings)
    with pytest.raises(TypeError, match="any other target has its own"):
        Reroute(model.chat_model(), model="large")


def test_a_stream_is_released_sentence_by_sentence(model, upstream, service):
    sure, weak = "Lima is the capital of Peru. It lies on the coast.", " It has 17 ports."

    def choice(body, index):
        said = CallsTheLastTool.choice(upstream, body | {"messages": [{"content": sure + weak}]}, index)
        if "n" in body:
            said["message"]["content"] = f"Draft {sure} It has {index + 2} ports."
        for entry in (said["logprobs"] or {"content": []})["content"]:
            entry["logprob"] = -6.0 if "17" in entry["token"] else -0.01
        return said

    upstream.choice = choice
    client = guarded(model.client(), on_uncertain=Trim(), stream_sentences=True)

    chunks = list(client.chat.completions.create(**model.request("Tell me about Lima."), stream=True))

    texts = [text for chunk in chunks if (text := chunk.choices[0].delta.content)]
    assert ("".join(texts), len(texts) > 1, get_verdict(chunks[-1]).action) == (f"Draft {sure}", True, "trim")

    proxied = Model(service(on_uncertain="raise", stream_sentences=True) + "/v1").client()
    stream = proxied.chat.completions.create(**model.request("Tell me about Lima."), stream=True)
    assert next(stream).choices[0].delta.content.startswith("Draft Lima")
    with pytest.raises(openai.APIError, match="below the threshold"):
        list(stream)


@pytest.mark.parametrize("kind", [OpenAIChatModel, OpenAIResponsesModel])
@pytest.mark.parametrize("settings", [{}, {"estimator": "sar"}, {"tool_calls": {"pay": 0.9}}, {"tool_calls": False}])
@pytest.mark.parametrize("is_proxied", [False, True])
async def test_pydantic_ais_typed_output_is_judged(model, upstream, service, kind, settings, is_proxied):
    if is_proxied:
        client = Model(service(on_uncertain="abstain", **settings) + "/v1").client(openai.AsyncOpenAI)
    else:
        client = guarded(model.client(openai.AsyncOpenAI), **settings)
    agent = agent_on(client, model, kind, output_type=Place)

    assert (await agent.run("Paris")).output == Place(city="Draft Paris")
    with pytest.raises(ContentFilterError) as raised:
        await agent.run("a guess")
    assert "Draft" not in str(raised.value)


class LooksUpFirst(CallsTheLastTool):
    """It guesses its answer where the last question says so."""

    def choice(self, body, index):
        question = [turn["content"] for turn in body["messages"] if turn["role"] == "user"][-1]
        is_answer = body["messages"][-1]["role"] == "tool"
        guesses = is_answer and "guess" in question
        city = f"Draft{index}" if guesses else "Paris"
        function = {"name": "final_result" if is_answer else "look_up", "arguments": json.dumps({"city": city})}
        call = {"id": f"call_{len(body['messages'])}", "type": "function", "function": function}
        written = json.dumps(function | {"arguments": {"city": city}})
        message = {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [call]}
        logprobs = {"content": entries(written, -3.0 if guesses else -0.01)}
        return {"index": index, "message": message, "logprobs": logprobs, "finish_reason": "tool_calls"}


@pytest.mark.parametrize("kind", [OpenAIChatModel, OpenAIResponsesModel])
async def test_a_streamed_agent_with_a_tool_answers_one_turn_and_is_refused_the_next(hosted, kind):
    model, looked_up = Model(hosted(LooksUpFirst().app) + "/v1"), []
    agent = agent_on(guarded(model.client(openai.AsyncOpenAI)), model, kind, output_type=Place)

    @agent.tool_plain
    def look_up(city: str) -> str:
        looked_up.append(city)
        return "The user lives in Paris."

    async with agent.run_stream("Where?") as first:
        assert await first.get_output() == Place(city="Paris")
    with pytest.raises(ContentFilterError, match="know") as raised:
        async with agent.run_stream("a guess", message_history=first.all_messages()) as second:
            await second.get_output()

    assert (looked_up, "Draft" in str(raised.value)) == (["Paris", "Paris"], False)


def test_a_lone_tool_that_must_be_called_is_the_answer(model):
    client = guarded(model.client(), estimator="sar")
    free, forced = (
        get_verdict(client.chat.completions.create(**model.request("a guess"), tools=TOOLS, tool_choice=choice))
        for choice in ("auto", "required")
    )
    assert (free.status, forced.status, forced.action) == ("skipped", "uncertain", "abstain")


def test_what_the_openai_package_keeps_private_is_still_there():
    own = httpx2.AsyncClient()
    given, default = (openai.AsyncOpenAI(api_key="none", http_client=each) for each in (own, None))

    assert _private.http_client_of(given) is own
    clients = (given, default, openai.OpenAI(api_key="none"))
    assert [_private.is_a_default_client(_private.http_client_of(each)) for each in clients] == [False, True, True]
