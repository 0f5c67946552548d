"""A server that misbehaves. Pauses are recorded, not slept, and the breaker runs on a clock that the test moves."""

import asyncio
import os
import threading
from itertools import chain, repeat
from types import SimpleNamespace

import httpx
import httpx2
import openai
import pytest
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser

from sar_guard import Abstain, Consensus, Raise, Reroute, UncertainAnswerError, get_verdict
from sar_guard.backends.fetcher import BACKOFF_SECONDS
from sar_guard.backends.flow_control import FAILED_CALLS_TO_STOP, LONGEST_TRIAL_SECONDS, PAUSE_SECONDS
from sar_guard.core.waiting import Wait
from tests.support.apps import ABSTENTION, PROMPT, every_way, leaks, make_guard, sure, sync_and_async
from tests.support.ways_in import every_entry, through_chain, through_model
from tests.support.wire import API_KEY, FakeOllama, FakeOpenAI, chat_openai

BLOCKING = {"threshold": 0.5, "on_uncertain": Abstain()}
both_wrappers = pytest.mark.parametrize("guarded", [through_model, through_chain])


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    asked = []
    monkeypatch.setattr("sar_guard.backends.fetcher.sleep", lambda seconds: Wait(lambda: asked.append(seconds)))
    return asked


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr("sar_guard.backends.flow_control.time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def status(code, message="no", **headers):
    return lambda: httpx2.Response(code, json={"error": {"message": message}}, headers=headers)


def dropped():
    raise httpx2.RemoteProtocolError("peer closed the connection")


def junk(text, kind="application/json"):
    return lambda: httpx2.Response(200, text=text, headers={"content-type": kind})


class Faulty(FakeOpenAI):
    """`faults` meet the requests for samples in turn, and `down` meets every request."""

    def __init__(self, *faults, down=None, **settings):
        super().__init__(**settings)
        self.faults, self.down, self.attempts = chain(faults, repeat(None)), down, 0

    def handle(self, request):
        if request.method == "POST":
            self.attempts += 1
            if fault := self.down or (b'"n":' in request.content and next(self.faults)):
                return fault()
        return super().handle(request)


@sync_and_async
@pytest.mark.parametrize("fault", [status(429), status(503), status(502), dropped])
def test_a_passing_fault_is_retried_with_backoff(call, fault, pauses):
    server = Faulty(fault, fault, fault)

    verdict = get_verdict(call(through_model(server.model(max_retries=2)), "Capital?"))

    assert (verdict.samples, verdict.usage.requests, server.attempts) == (5, 4, 5)
    assert [most / 2 <= pause <= most for pause, most in zip(pauses, BACKOFF_SECONDS, strict=False)] == [True] * 3


def test_retry_after_is_honoured_unless_it_passes_the_deadline(pauses):
    soon, late = (Faulty(status(429, **{"retry-after": seconds})).model() for seconds in ("7", "3600"))

    assert get_verdict(through_model(soon).invoke("Capital?")).status == "scored"
    assert "HTTP 429" in get_verdict(through_model(late).invoke("Capital?")).reason
    assert pauses == [7]


@sync_and_async
@pytest.mark.parametrize(
    ("fault", "attempts", "reason"),
    [
        (status(400, "the prompt is too long"), 8, "HTTP 400: the prompt is too long"),
        (lambda: httpx2.Response(404, json={"error": "no such model"}), 1, "HTTP 404: no such model"),
        (lambda: httpx2.Response(400, json={"object": "error", "message": "too long"}), 8, "HTTP 400: too long"),
        (status(500, "SAMPLEWORD"), 3, "HTTP 500"),
        (junk('{"choices": [{"message": {"content": "SAMPLEWORD'), 1, "not a chat completion"),
        (junk("<html>SAMPLEWORD</html>", "text/html"), 1, "not a chat completion"),
        (junk('{"choices": null}'), 1, "not a chat completion"),
        (junk('{"choices": [{"text": "SAMPLEWORD"}]}'), 1, "sampling failed"),
        (status(503), 1 + len(BACKOFF_SECONDS), "HTTP 503"),
        (dropped, 1 + len(BACKOFF_SECONDS), "the connection failed"),
    ],
)
def test_a_lasting_fault_ends_in_on_error(call, fault, attempts, reason):
    server = Faulty(*[fault] * 20)

    message = call(through_model(server.model(max_retries=2), **BLOCKING), "Capital?")

    assert (message.text, get_verdict(message).status, server.attempts - 1) == (ABSTENTION, "failed", attempts)
    assert reason in get_verdict(message).reason
    assert not leaks(message)


@both_wrappers
@every_way
@pytest.mark.parametrize("fault", [status(500), dropped])
@pytest.mark.parametrize(("action", "text"), [(Abstain(), ABSTENTION), (Reroute(sure("Rome")), "Rome")])
def test_an_outage_of_the_answer_itself_ends_in_on_error(guarded, call, fault, action, text):
    verdicts = []

    message = call(guarded(Faulty(down=fault).model(), on_error=action, sinks=[verdicts.append]), "Capital?")

    assert (message.text, [verdict.status for verdict in verdicts]) == (text, ["failed"])
    assert "the model gave no answer" in verdicts[0].reason


def test_in_an_outage_a_chain_keeps_its_output_type_or_raises():
    llm = Faulty(down=junk('{"choices": [{"message": {"content": "DRAFTWORD')).model()

    assert make_guard(**BLOCKING).wrap(PROMPT | llm | StrOutputParser()).invoke({"question": "Where?"}) == ABSTENTION
    for app in (make_guard(**BLOCKING).wrap(llm | JsonOutputParser()), make_guard(on_error=Raise()).wrap(llm)):
        with pytest.raises(UncertainAnswerError, match="could not be scored") as raised:
            app.invoke("Where?")
        assert raised.value.__context__ is None


@every_entry
@every_way
@pytest.mark.parametrize(("fault", "settings"), [(status(503), {}), (status(400), BLOCKING)])
def test_with_nothing_to_serve_or_a_wrong_request_the_error_is_raised_and_reported(guarded, call, fault, settings):
    verdicts = []
    with pytest.raises(openai.APIStatusError):
        call(guarded(Faulty(down=fault).model(), sinks=[verdicts.append], **settings), "Capital?")

    assert [verdict.status for verdict in verdicts] == ["failed"]


def test_an_error_of_another_step_is_left_alone():
    verdicts = []
    with pytest.raises(ZeroDivisionError):
        make_guard(sinks=[verdicts.append], **BLOCKING).wrap(sure() | (lambda message: 1 / 0)).invoke("Capital?")

    assert verdicts == []


@both_wrappers
def test_the_key_is_in_no_verdict_log_or_error(guarded, caplog):
    caplog.set_level("DEBUG", "sar_guard")
    verdicts, echo = [], status(401, f"{API_KEY} is wrong")

    for fault in (echo, junk(f'{{"error": "{API_KEY}"}}')):
        guarded(Faulty(fault).model(), sinks=[verdicts.append]).invoke("Capital?")
    with pytest.raises(openai.AuthenticationError) as raised:
        guarded(Faulty(down=echo).model(), sinks=[verdicts.append]).invoke("Capital?")

    assert [verdict.status for verdict in verdicts] == ["failed"] * 3
    assert "***" in caplog.text
    assert API_KEY not in repr([verdicts, caplog.text, raised.value, raised.value.__cause__])


@sync_and_async
def test_a_dead_server_is_left_alone_until_a_trial_call_succeeds(call, clock):
    server = Faulty(down=dropped)
    app = through_model(server.model(), **BLOCKING)

    def attempts_of(calls):
        before = server.attempts
        texts = {call(app, "Capital?").text for _ in range(calls)}
        return server.attempts - before, texts

    assert attempts_of(50) == (FAILED_CALLS_TO_STOP, {ABSTENTION})
    clock.now += PAUSE_SECONDS
    assert attempts_of(50) == (1, {ABSTENTION})
    server.down = None
    clock.now += PAUSE_SECONDS
    assert attempts_of(3) == (6, {"Paris"})


@pytest.mark.parametrize("fault", [status(424), junk("<html>")])
def test_a_guard_that_only_flags_keeps_answering_while_its_samples_are_paused(clock, fault):
    server = Faulty(*[fault] * FAILED_CALLS_TO_STOP)
    app = through_model(server.model())

    messages = [app.invoke("Capital?") for _ in range(20)]

    assert ({message.text for message in messages}, server.attempts) == ({"Paris"}, 20 + FAILED_CALLS_TO_STOP)
    assert "the server is down" in get_verdict(messages[-1]).reason
    clock.now += PAUSE_SECONDS
    assert get_verdict(app.invoke("Capital?")).status == "scored"


@pytest.mark.parametrize("code", [400, 429])
def test_wrong_or_limited_requests_do_not_stop_a_healthy_server(code):
    server = FakeOpenAI(sample_fault=lambda body: body["messages"][0]["content"] == "odd" and (code, "no"))
    app = through_model(server.model())
    assert [get_verdict(app.invoke(text)).status for text in ["odd"] * 10 + ["plain"]] == ["failed"] * 10 + ["scored"]


def test_one_keys_outage_does_not_stop_another_key():
    guard, broken = make_guard(**BLOCKING), Faulty(down=status(503)).model(api_key="another")
    for _ in range(FAILED_CALLS_TO_STOP):
        guard.wrap(broken).invoke("Capital?")

    assert "the server is down" in get_verdict(guard.wrap(broken).invoke("Capital?")).reason
    assert guard.wrap(Faulty().model()).invoke("Capital?").text == "Paris"


@pytest.mark.parametrize("action", [Reroute(sure("Rome")), Consensus(otherwise=Reroute(sure("Rome")))])
@pytest.mark.parametrize("server", [Faulty(down=dropped), Faulty(*[status(404)] * 9)])
def test_a_failure_is_not_rerouted_unless_on_error_says_so(action, server):
    assert through_model(server.model(), threshold=0.5, on_uncertain=action).invoke("Capital?").text == ABSTENTION


class Stuck(FakeOpenAI):
    """Holds each request for samples, after the first `free`, until it is released or cancelled."""

    def __init__(self, free=0, **settings):
        super().__init__(**settings)
        self.free, self.held, self.most_held, self.cancelled = free, 0, 0, 0
        self.changed, self.release = asyncio.Event(), asyncio.Event()

    def model(self):
        client = httpx2.AsyncClient(transport=httpx2.MockTransport(self._hold))
        return chat_openai(self.handle, http_async_client=client)

    async def _hold(self, request):
        if b'"n":' in request.content:
            self.free -= 1
            if self.free < 0:
                await self._wait()
        return self.handle(request)

    async def _wait(self):
        self.held += 1
        self.most_held = max(self.most_held, self.held)
        try:
            self.changed.set()
            await self.release.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        finally:
            self.held -= 1
            self.changed.set()

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                self.changed.clear()
                await self.changed.wait()


@both_wrappers
@pytest.mark.parametrize(
    ("name", "estimator", "requests"),
    [("llama.cpp", "sar_auto", 1), ("vllm", "sar_auto", 1), ("vllm", "sar", 1), ("tgi", "sar", 5)],
)
async def test_cancelling_a_call_cancels_its_samples_and_frees_their_places(guarded, name, estimator, requests):
    server = Stuck()
    app = guarded(server.model(), estimator=estimator, server=name, max_in_flight=requests)
    task = asyncio.create_task(app.ainvoke("Capital?"))
    await server.until(lambda: server.held == requests)

    task.cancel()
    await server.until(lambda: server.cancelled == requests)

    server.release.set()
    assert get_verdict(await app.ainvoke("Capital?")).samples == 5
    assert task.cancelled()


async def test_requests_in_flight_are_bounded():
    server = Stuck()
    batch = asyncio.create_task(through_model(server.model(), max_in_flight=3, server="tgi").abatch(["Capital?"] * 8))
    await server.until(lambda: server.held >= 3)
    for _ in range(2000):  # Lets every other request get as far as it can.
        await asyncio.sleep(0)
    server.release.set()

    assert [get_verdict(message).samples for message in await batch] == [5] * 8
    assert server.most_held == 3


def test_many_threads_share_the_bound():
    lock, held, most = threading.Lock(), [], []

    def counted(messages):
        with lock:
            held.append(1)
            most.append(len(held))
        threading.Event().wait(0.002)
        held.pop()
        return ["Paris"]

    messages = through_model(sure(samples=counted), max_in_flight=2).batch(["Capital?"] * 60, {"max_concurrency": 20})

    assert {get_verdict(message).status for message in messages} == {"scored"}
    assert max(most) <= 2


@pytest.mark.parametrize(("name", "estimator"), [("other", "sar_auto"), ("tgi", "sar")])
async def test_samples_that_arrived_before_the_deadline_are_scored(name, estimator, monkeypatch):
    monkeypatch.setattr(
        "sar_guard.engine.live_call._SAMPLING_SHARE", 1 / 60
    )  # Leaves scoring all the time that it needs.
    server = Stuck(free=3, most_choices=1)

    verdict = get_verdict(await through_model(server.model(), estimator=estimator, server=name).ainvoke("Capital?"))

    assert (verdict.status, verdict.samples) == ("scored", 3)
    assert any("timed out" in warning for warning in verdict.warnings)
    await server.until(lambda: server.held == 0)


def opened(server, **settings):
    app = through_model(server.model(), **BLOCKING | settings)
    server.down = dropped
    for _ in range(FAILED_CALLS_TO_STOP):
        app.invoke("Capital?")
    server.down = None
    return app


@pytest.mark.parametrize("skipped", [{"name": "weather", "arguments": {}}, "You're welcome!"])
def test_a_trial_that_was_skipped_leaves_the_trial_to_the_next_call(clock, skipped):
    server = Faulty(answer=skipped, samples=["Paris"])
    app = opened(server, tool_calls=False)
    clock.now += PAUSE_SECONDS

    assert get_verdict(app.invoke("Weather?")).status == "skipped"
    server.answer = "Paris"
    assert app.invoke("Capital?").text == "Paris"


def test_a_trial_that_hangs_does_not_keep_the_others_out(clock):
    server, texts = Faulty(), []
    app = opened(server)
    clock.now += PAUSE_SECONDS

    def meanwhile():
        server.down = None
        texts.append(app.invoke("Capital?").text)
        clock.now += LONGEST_TRIAL_SECONDS
        texts.append(app.invoke("Capital?").text)
        dropped()

    server.down = meanwhile
    app.invoke("Capital?")

    assert texts == [ABSTENTION, "Paris"]


def test_prompts_that_do_not_fit_do_not_stop_a_healthy_server():
    full = (500, "Context size has been exceeded.")
    server = FakeOpenAI(sample_fault=lambda body: body["messages"][0]["content"] == "long" and full)
    app = through_model(server.model(), server="llama.cpp")
    verdicts = [get_verdict(app.invoke(text)) for text in ["long"] * 6 + ["short"]]

    assert ("do not fit" in verdicts[5].reason, verdicts[6].status) == (True, "scored")


def test_one_failed_request_of_several_does_not_lose_the_later_ones():
    server = Faulty(None, junk("<html>"), most_choices=1)
    assert get_verdict(through_model(server.model(), server="ollama").invoke("Capital?")).samples == 4


def test_a_redirect_of_the_samples_is_not_followed():
    server = Faulty(lambda: httpx2.Response(307, headers={"location": "/v1/chat/completions"}))
    llm = server.model(http_client=httpx2.Client(transport=httpx2.MockTransport(server.handle), follow_redirects=True))

    assert "HTTP 307" in get_verdict(through_model(llm).invoke("Capital?")).reason


@pytest.mark.parametrize("body", ['{"choices": []}', '{"choices": [{}]}', '{"error": {"message": "no"}}', "[]"])
def test_any_junk_in_place_of_the_answer_ends_in_on_error(body):
    ollama = FakeOllama()
    ollama.handle = lambda request: httpx.Response(200, text=body)

    for llm in (Faulty(down=junk(body)).model(), ollama.model()):
        assert through_model(llm, **BLOCKING).invoke("Capital?").text == ABSTENTION


def test_an_answer_that_the_server_broke_off_is_not_confident():
    llm = sure(AIMessage("It is not", response_metadata={"finish_reason": "abort"}), samples=["Paris"])
    assert "broke the answer off" in get_verdict(through_model(llm, **BLOCKING).invoke("Capital?")).reason


def test_a_key_inside_an_error_object_is_removed():
    with pytest.raises(ValueError, match=r"bad \*\*\*"):
        through_model(Faulty(down=junk(f'{{"error": {{"message": "bad {API_KEY}"}}}}')).model()).invoke("Capital?")


@pytest.mark.parametrize(("grace", "last"), [(60, "failed"), (0, "scored")])
def test_a_sync_request_that_timed_out_keeps_its_place_for_a_while_only(monkeypatch, grace, last):
    monkeypatch.setattr("sar_guard.backends.flow_control.ABANDONED_SECONDS", grace)
    release = threading.Event()
    llm = sure(samples=lambda messages: [messages[0].text == "stuck" and release.wait(60), "Paris"][1:])

    app = through_model(llm, max_in_flight=1, timeout=2, estimator="pe")
    statuses = [get_verdict(app.invoke(text)).status for text in ("stuck", "plain")]
    release.set()

    assert statuses == ["failed", last]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_the_places_that_its_parents_calls_held():
    busy, release = threading.Event(), threading.Event()

    def samples(messages):
        if messages[0].text == "slow":
            busy.set()
            release.wait(60)
        return ["Paris"]

    app = through_model(sure(samples=samples), max_in_flight=1, timeout=20, estimator="pe")
    threading.Thread(target=app.invoke, args=["slow"]).start()
    busy.wait(60)
    if (child := os.fork()) == 0:
        os._exit(get_verdict(app.invoke("plain")).status != "scored")
    release.set()

    assert os.waitpid(child, 0)[1] == 0
