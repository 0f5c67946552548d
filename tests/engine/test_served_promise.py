"""A profile whose promise covers rerouted answers serves only those of the model that was measured."""

import asyncio

import pytest
from langchain_core.output_parsers import StrOutputParser

from sar_guard import Abstain, BackgroundSink, Flag, Profile, Reroute, get_verdict
from tests.support.apps import ABSTENTION, collect, guessing, make_guard, sure, sync_and_async
from tests.support.ways_in import through_chain, through_model

LARGE, OTHER = sure(model_name="large"), sure("OTHERWORD", model_name="other")
DOWN = sure(lambda _: 1 / 0, model_name="large")


@pytest.fixture(scope="module")
def profile():
    promise = {"goal": {"max_served_error": 0.3}, "conditions": {"reroute_model": "large"}}
    spread = {"cuts": [0.5], "counts": [50, 50]}
    curve = {"confidence": [0.0, 1.0], "probability": [0.0, 1.0]}
    return Profile(threshold=0.6, estimator="pe", p_correct=curve, spread=spread, **promise)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "counts on 'large'.*is flag"),
        ({"on_uncertain": Abstain()}, "counts on 'large'.*is abstain"),
        ({"on_uncertain": Reroute(OTHER)}, "goes to 'other'"),
        ({"on_uncertain": Reroute(LARGE.bind(model="tiny"))}, "goes to 'tiny'"),
        ({"on_uncertain": Reroute(LARGE), "on_error": Reroute(OTHER)}, "goes to 'other'"),
    ],
)
def test_any_other_action_is_refused_except_in_shadow_mode(profile, settings, said):
    guard = make_guard(profile=profile, **settings)  # It may still score stored traces.
    for way_in in (lambda: guard.wrap(guessing()), guard.middleware):
        with pytest.raises(ValueError, match=said):
            way_in()
    make_guard(profile=profile, shadow=1.0, sinks=[print], **settings).wrap(guessing())


def test_a_lower_band_may_withhold_but_not_serve(profile):
    banded = profile.model_copy(update={"abstain_below": 0.01})
    make_guard(profile=banded, on_uncertain=Reroute(LARGE)).wrap(guessing())
    with pytest.raises(ValueError, match="is flag"):
        make_guard(profile=banded, bands={0.01: Flag(), profile.threshold: Reroute(LARGE)}).wrap(guessing())


@pytest.mark.parametrize("target", [LARGE, LARGE.with_fallbacks([OTHER]), LARGE | StrOutputParser()])
def test_the_promised_models_answer_is_served_and_no_call_moves_the_threshold(profile, target):
    app = through_model(guessing(), profile=profile, on_uncertain=Reroute(target))

    assert app.invoke("Capital?").text == "It is Paris"
    with pytest.raises(ValueError, match="under a profile"):
        app.invoke("Capital?", {"configurable": {"sar_threshold": 0.0}})


@sync_and_async
@pytest.mark.parametrize("guarded", [through_model, through_chain])
@pytest.mark.parametrize("target", [DOWN.with_fallbacks([OTHER]), OTHER | StrOutputParser()])
def test_an_answer_that_turns_out_to_be_another_models_is_withheld(profile, call, guarded, target, caplog):
    records = []
    sink = BackgroundSink(records.append, texts=True)

    message = call(guarded(guessing(), profile=profile, on_uncertain=Reroute(target), sinks=[sink]), "Capital?")
    sink.flush()

    verdict, [record] = get_verdict(message), records
    assert (message.text, verdict.status, verdict.action) == (ABSTENTION, "failed", "abstain")
    assert (record.reroute.answer, record.reroute.error) == (None, verdict.reason)
    assert "goes to 'other'" in caplog.text


def test_that_answer_is_in_no_stream_of_events(profile):
    app = through_chain(guessing(), profile=profile, on_uncertain=Reroute(DOWN.with_fallbacks([OTHER])))
    events = repr(asyncio.run(collect(app.astream_events("Capital?"))))
    assert (ABSTENTION in events, "OTHERWORD" in events) == (True, False)
