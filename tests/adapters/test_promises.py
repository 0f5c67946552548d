"""What the guard promises, whichever way a call comes in."""

import asyncio

import openai
import pytest
from pydantic_ai import ModelHTTPError
from starlette.responses import JSONResponse
from starlette.routing import Router

from sar_guard import register_similarity
from sar_guard.testing import ScriptedSimilarity
from tests.support.every_way import WAYS, Guarded, Large, Model
from tests.support.service import FakeUpstream, hosting, until

register_similarity("scripted", ScriptedSimilarity())

ABSTENTION = "I don't know."
OF_THE_CALL = {"id", "timings"}


def ways(chosen):
    return pytest.mark.parametrize("way", chosen, ids=lambda way: way.name)


@pytest.fixture(scope="module")
def mounted():
    """Gives a fake its URL. They share one server, which is slow to stop."""
    router = Router()

    def mounted(fake):
        router.mount(path := f"/{len(router.routes)}", fake.app)
        fake.url = f"{url}{path}/v1"
        return fake

    with hosting(router) as url:
        yield mounted


@pytest.fixture
def upstream(mounted):
    return mounted(FakeUpstream())


@pytest.fixture
def guarded(service, upstream, tmp_path):
    def guarded(way, **settings):
        settings = {"similarity": "scripted", "threshold": 0.5, "on_uncertain": "abstain"} | settings
        return Guarded(way, Model(upstream.url), tmp_path / f"{way.name}.jsonl", service, **settings)

    return guarded


@pytest.fixture
def large(mounted):
    fake = mounted(Large())
    fake.settings = {"on_uncertain": "reroute", "reroute_url": fake.url, "reroute_model": "large"}
    return fake


def leaks(*seen):
    return any(word in repr(seen) for word in ("Draft", "Other"))


@pytest.mark.parametrize("action", ["flag", "abstain"])
def test_the_same_replies_get_the_same_verdict(guarded, action):
    found = {}
    for way in WAYS:
        app = guarded(way, on_uncertain=action)
        found[way.name] = [
            (seen.text, seen.verdict.model_dump(exclude=OF_THE_CALL)) for seen in map(app.ask, ["in Paris", "a guess"])
        ]

    assert found == dict.fromkeys(found, found["langchain"])
    assert [(text, verdict["status"]) for text, verdict in found["langchain"]] == [
        ("Draft in Paris", "confident"),
        ("Draft a guess" if action == "flag" else ABSTENTION, "uncertain"),
    ]


@ways(WAYS)
def test_no_word_of_a_withheld_draft_is_anywhere(guarded, way, caplog):
    caplog.set_level("DEBUG")
    app = guarded(way, explain=True)

    seen = app.ask("a guess")

    assert (seen.text, seen.verdict.action) == (ABSTENTION, "abstain")
    assert not leaks(seen, app.records(1), caplog.text)


@ways(WAYS)
def test_what_could_not_be_scored_does_not_pass(guarded, upstream, way):
    upstream.fault = lambda body: "n" in body and JSONResponse({"error": {"message": "Draft"}}, 500)

    seen = guarded(way, adaptive=False).ask("in Paris")

    assert (seen.text, seen.verdict.status, seen.verdict.confidence) == (ABSTENTION, "failed", None)
    assert not leaks(seen)


@ways(WAYS)
def test_a_wrong_request_is_the_clients_own_error_and_is_logged(guarded, upstream, way):
    upstream.fault = lambda body: JSONResponse({"error": {"message": "no such model"}}, 404)
    app = guarded(way)

    with pytest.raises((openai.NotFoundError, ModelHTTPError), match="no such model"):
        app.ask("in Paris")

    assert [record["status"] for record in app.records(1)] == ["failed"]


@ways(WAYS)
def test_a_guess_is_rerouted_and_a_sure_answer_is_not(guarded, large, way):
    app = guarded(way, **large.settings)

    sure, guess = app.ask("in Paris"), app.ask("a guess")

    assert (sure.text, guess.text, guess.verdict.action) == ("Draft in Paris", "Large a guess", "reroute")
    assert [body["model"] for body in large.bodies] == [guess.verdict.target_model] == ["large"]
    record = app.records(2)[1]
    assert (record["answer_usage"]["output_tokens"], record["reroute"]["usage"]["output_tokens"]) == (3, 3)
    assert not leaks(guess, record)


@ways(WAYS)
def test_shadow_mode_changes_no_answer_and_logs_both_models(guarded, large, way):
    app = guarded(way, shadow=1.0, reroute_in_shadow=1.0, **large.settings)

    assert app.ask("a guess").text == "Draft a guess"

    [record] = app.records(1)
    assert [record[key] for key in ("shadow", "status", "answer", "samples")] == [True, "uncertain", "Draft a guess", 5]
    assert record["reroute"]["answer"] == "Large a guess"


@ways([way for way in WAYS if way.is_async])
@pytest.mark.parametrize("is_held", [lambda body: True, lambda body: "n" in body], ids=["draft", "samples"])
def test_a_cancelled_call_hangs_up_on_the_server(guarded, upstream, way, is_held):
    upstream.holds, app = is_held, guarded(way, adaptive=False)

    async def cancelled():
        call = asyncio.create_task(app.begin("a guess"))
        await asyncio.to_thread(until, lambda: upstream.held)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        await asyncio.to_thread(until, lambda: upstream.hung_up == upstream.held)

    asyncio.run(cancelled())
