"""Each setting for an action reaches the guard, and each server gets its own key."""

import httpx
import openai
import pytest
from starlette.responses import JSONResponse

from sar_guard import Abstain, Clarify, Consensus, Flag, Mark, Raise, Trim
from sar_guard.guard import engine_of
from sar_guard.server.guard_setup import guard_for
from sar_guard.server.options import checked_options
from sar_guard.server.upstreams import Upstreams
from tests.adapters.proxy.test_proxy import client_of, post, request
from tests.server.test_service import metric
from tests.support.service import records_in, until


def said(reply):
    return reply.json()["choices"][0]["message"]["content"]


def test_a_guess_is_answered_by_the_other_model(service, large, tmp_path):
    settings = {"on_uncertain": "reroute", "reroute_url": large.url, "reroute_model": "big"}
    url = service(**settings, log=(log := tmp_path / "log.jsonl"), log_texts=True)

    sure, guess = post(url, "in Paris"), post(url, "a guess")

    assert (said(sure), said(guess), "Draft" in guess.text) == ("Draft in Paris", "Large a guess", False)
    assert (guess.json()["sar"]["target_model"], guess.headers["x-sar-action"]) == ("big", "reroute")
    assert large.bodies == [request("a guess", model="big")]
    rerouted = next(record for record in records_in(log, 2) if record["action"] == "reroute")
    assert (rerouted["reroute"]["answer"], "Draft" in str(rerouted)) == ("Large a guess", False)
    assert metric(url, "sar_guard_reroutes_total") == 1


@pytest.mark.parametrize("other", ["reroute", "second_opinion"])
@pytest.mark.parametrize(("first_key", "own_key"), [("", ""), ("the-operators", ""), ("the-operators", "its-own")])
def test_another_server_gets_its_own_key_or_none(service, upstream, large, monkeypatch, other, first_key, own_key):
    monkeypatch.setenv("OPENAI_API_KEY", first_key)
    monkeypatch.setenv(f"SAR_GUARD_{other.upper()}_KEY", own_key)
    action = "reroute" if other == "reroute" else "abstain"
    url = service(
        on_uncertain=action, adaptive=False, threshold=0.1, **{f"{other}_url": large.url, f"{other}_model": "big"}
    )

    verdict = client_of(url, "the-clients").chat.completions.create(**request("a guess")).sar

    assert verdict["action"] == "reroute" or "second_opinion" in verdict["evidence"]
    assert set(upstream.keys) == {f"Bearer {first_key or 'the-clients'}"}
    assert set(large.keys) == {f"Bearer {own_key}" if own_key else None}


def test_an_answer_that_cannot_be_scored_is_not_rerouted(service, upstream, large):
    upstream.fault = lambda body: "n" in body and JSONResponse({}, 400)
    url = service(on_uncertain="reroute", reroute_url=large.url, abstain_text="No idea.", estimator="sar_plus")

    assert (said(post(url)), large.bodies) == ("No idea.", [])


@pytest.mark.parametrize(
    ("bands", "answer"),
    [
        ("0.5=abstain, 0.99=reroute", ["Large in Paris", "I don't know."]),
        (["0.99=flag", "0.5=reroute"], ["Draft in Paris", "Large a guess"]),
        ({"0.01": "abstain", "0.5": "reroute"}, ["Draft in Paris", "Large a guess"]),
    ],
)
def test_the_lowest_band_that_an_answer_is_below_acts(service, large, bands, answer):
    url = service(threshold=None, bands=bands, reroute_url=large.url)
    assert [said(post(url, question)) for question in ("in Paris", "a guess")] == answer


@pytest.mark.parametrize("stream", [False, True])
def test_raise_is_an_error_that_the_client_does_not_retry(service, upstream, stream):
    url = service(on_uncertain="raise")
    with pytest.raises(openai.UnprocessableEntityError, match="below the threshold") as raised:
        client_of(url).with_options(max_retries=2).chat.completions.create(**request("a guess"), stream=stream)

    reply = raised.value.response
    assert (raised.value.type, raised.value.code, reply.json()["sar"]["action"]) == (
        "uncertain_answer",
        "uncertain",
        "raise",
    )
    assert "Draft" not in reply.text
    until(lambda: metric(url, "sar_guard_verdicts_total") == 1)


def test_mark_has_the_operators_words(service):
    url = service(on_uncertain="mark", mark_before="<", mark_after=">")
    assert said(post(url, "a guess")) == "<Draft a guess>"


def test_where_nothing_is_left_after_trim_the_other_model_may_answer(service, large):
    url = service(on_uncertain="trim", otherwise="reroute", reroute_url=large.url)
    assert said(post(url, "a guess")) == "Large a guess"


@pytest.mark.parametrize(
    ("settings", "action"),
    [
        ({"on_uncertain": "trim", "abstain_text": "No."}, Trim(otherwise=Abstain("No."))),
        ({"on_uncertain": "mark", "otherwise": "flag"}, Mark(otherwise=Flag())),
        ({"on_uncertain": "clarify", "clarify_text": "Which?", "clarify_most": 4}, Clarify("Which?", 4)),
        ({"on_uncertain": "consensus", "otherwise": "raise"}, Consensus(otherwise=Raise())),
    ],
)
def test_the_settings_make_the_librarys_action(settings, action):
    options = checked_options(settings | {"threshold": 0.5})
    assert engine_of(guard_for(options, Upstreams(options), [])).settings.policy.bands == ((0.5, action),)


@pytest.mark.parametrize("action", ["abstain", "raise"])
def test_a_stream_by_sentence_ends_in_order_when_it_is_withheld(service, action):
    url = service(on_uncertain=action, stream_sentences=True)
    reply = httpx.post(f"{url}/v1/chat/completions", json=request("a guess", stream=True))
    assert ("Draft" in reply.text, f'"action":"{action}"' in reply.text) == (False, True)
