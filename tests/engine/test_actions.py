"""Actions, bands, a call's own settings and sinks, through both wrappers."""

import pytest
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda

from sar_guard import Abstain, Flag, Raise, Reroute, UncertainAnswerError, get_verdict
from tests.support.apps import (
    ABSTENTION,
    DRAFT,
    PROMPT,
    every_way,
    guessing,
    make_guard,
    sample_calls,
    sure,
    sync_and_async,
)
from tests.support.traces import generation, trace
from tests.support.ways_in import City, through_chain, through_model, weather
from tests.support.wire import FakeOllama, FakeOpenAI

both_wrappers = pytest.mark.parametrize("guarded", [through_model, through_chain])


def with_confidence(confidence):
    """Its samples agree, and its one word is as hard as gives this confidence."""
    low, high = -100.0, 0.0
    for _ in range(40):
        middle = (low + high) / 2
        is_below = make_guard().score(trace(*[generation("Paris", middle)] * 5)).confidence < confidence
        low, high = (middle, high) if is_below else (low, middle)
    return sure("Paris", logprob=low)


def rerouting(llm, target, guarded=through_model, **settings):
    return guarded(llm, threshold=0.6, on_uncertain=Reroute(target), **settings)


@both_wrappers
@every_way
@pytest.mark.parametrize(
    ("action", "text", "name"),
    [
        (Flag(), DRAFT, "flag"),
        (Abstain("Pass."), "Pass.", "abstain"),
        (Reroute(sure("Rome")), "Rome", "reroute"),
        (lambda answer: f"Perhaps: {answer.draft.text}", f"Perhaps: {DRAFT}", "custom"),
        (lambda answer: AIMessage("No."), "No.", "custom"),
    ],
)
def test_each_action_serves_its_text_and_reports_once(guarded, call, action, text, name):
    verdicts = []

    message = call(guarded(guessing(), threshold=0.6, on_uncertain=action, sinks=[verdicts.append]), "Capital?")

    assert (message.text, get_verdict(message).action) == (text, name)
    assert [(verdict.status, verdict.action, verdict.threshold) for verdict in verdicts] == [("uncertain", name, 0.6)]


@both_wrappers
@every_way
def test_raise(guarded, call):
    verdicts = []
    with pytest.raises(UncertainAnswerError) as raised:
        call(guarded(guessing(), threshold=0.6, on_uncertain=Raise(), sinks=[verdicts.append]), "Capital?")

    assert verdicts == [raised.value.verdict]


@both_wrappers
@sync_and_async
def test_a_function_may_be_async_and_gets_the_explanation(guarded, call):
    async def offer(answer):
        return answer.verdict.explanation.samples[0].text

    message = call(guarded(guessing(), threshold=0.6, on_uncertain=offer, explain=True), "Capital?")

    assert (message.text, get_verdict(message).explanation) == ("SAMPLEWORD one", None)


def test_a_function_around_a_model_must_serve_a_message():
    with pytest.raises(TypeError, match="the action returned a NoneType"):
        through_model(guessing(), threshold=0.6, on_uncertain=lambda answer: None).invoke("Capital?")


@both_wrappers
@pytest.mark.parametrize(
    ("confidence", "text", "threshold"),
    [(0.2, ABSTENTION, 0.3), (0.4, "Rome", 0.5), (0.6, "Paris", 0.7), (0.75, "Paris", 0.7)],
)
def test_the_lowest_band_that_the_answer_is_below_acts(guarded, confidence, text, threshold):
    verdicts, bands = [], {0.7: Flag(), 0.3: Abstain(), 0.5: Reroute(sure("Rome"))}

    message = guarded(with_confidence(confidence), bands=bands, sinks=[verdicts.append]).invoke("Capital?")

    assert (message.text, verdicts[0].threshold) == (text, threshold)
    assert verdicts[0].status == ("confident" if confidence > 0.7 else "uncertain")


def test_a_confidence_equal_to_the_threshold_passes():
    confidence = make_guard().score(trace()).confidence
    assert make_guard(threshold=confidence).score(trace()).status == "confident"


@both_wrappers
@pytest.mark.parametrize(
    ("settings", "text", "action"),
    [
        ({}, "Paris", "flag"),
        ({"bands": {0.3: Abstain(), 0.6: Flag()}}, ABSTENTION, "abstain"),
        ({"threshold": 0.6, "on_uncertain": Abstain(), "on_error": Flag()}, "Paris", "flag"),
        ({"on_error": Abstain("Try later.")}, "Try later.", "abstain"),
    ],
)
def test_an_answer_that_could_not_be_scored(guarded, settings, text, action):
    message = guarded(sure("Paris", samples=[""]), **settings).invoke("Capital?")
    assert (message.text, get_verdict(message).status, get_verdict(message).action) == (text, "failed", action)


@both_wrappers
@every_way
def test_settings_for_one_call(guarded, call):
    llm = with_confidence(0.7)
    app = guarded(llm, threshold=0.6, on_uncertain=Abstain())

    strict = call(app, "Capital?", {"configurable": {"sar_threshold": 1, "sar_estimator": "pe", "sar_samples": 3}})
    usual = call(app, "Capital?")

    verdict = get_verdict(strict)
    assert (strict.text, verdict.threshold, verdict.estimator, verdict.samples) == (ABSTENTION, 1, "pe", 3)
    assert (usual.text, get_verdict(usual).samples) == ("Paris", 5)
    assert not any(key.startswith("sar_") for sent in llm.calls for key in sent)


@every_way
def test_a_calls_threshold_reaches_a_guarded_model_inside_a_chain(call):
    app = RunnableLambda(str.strip) | through_model(with_confidence(0.7)).bind(user="u")
    assert get_verdict(call(app, "Capital?", {"configurable": {"sar_threshold": 0.8}})).action == "flag"


@pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")
def test_a_calls_threshold_reaches_a_v3_stream():
    app = through_model(with_confidence(0.7), threshold=0.6, on_uncertain=Abstain())
    stream = app.stream_events("Capital?", {"configurable": {"sar_threshold": 0.8}}, version="v3")

    assert (stream.output.text, get_verdict(stream.output).threshold) == (ABSTENTION, 0.8)


@both_wrappers
@pytest.mark.parametrize(
    ("settings", "configurable", "message"),
    [
        ({}, {"sar_threshold": 5}, "sar_threshold must be"),
        ({}, {"sar_samples": 1000}, "sar_samples must be"),
        ({}, {"sar_estimator": "x"}, "unknown estimator"),
        ({"bands": {0.3: Abstain(), 0.6: Flag()}}, {"sar_threshold": 0.5}, "several bands"),
    ],
)
def test_a_bad_setting_for_one_call_is_refused_before_any_request(guarded, settings, configurable, message):
    llm = sure()
    with pytest.raises(ValueError, match=message):
        guarded(llm, **settings).invoke("Capital?", {"configurable": configurable})
    assert llm.calls == []


@both_wrappers
def test_a_rerouted_answer_carries_the_first_verdict(guarded):
    big = sure("Rome")

    verdict = get_verdict(rerouting(guessing(), big, guarded).invoke("Capital?"))

    assert (verdict.status, verdict.action, verdict.confidence) == ("skipped", "reroute", None)
    assert (verdict.previous.status, verdict.previous.action) == ("uncertain", "reroute")
    assert [sent["messages"][0].text for sent in big.calls] == ["Capital?"]


@both_wrappers
@every_way
def test_a_cascade_keeps_every_verdict(guarded, call):
    third = through_model(with_confidence(0.4), threshold=0.5, on_uncertain=Abstain())
    app = rerouting(with_confidence(0.1), rerouting(with_confidence(0.2), third), guarded)

    message = call(app, "Capital?", {"configurable": {"sar_threshold": 0.15}})

    last = get_verdict(message)
    assert (message.text, last.status, last.action, last.target_action) == (
        ABSTENTION,
        "uncertain",
        "reroute",
        "abstain",
    )
    assert [v.confidence for v in (last, last.previous, last.previous.previous)] == pytest.approx([0.4, 0.2, 0.1])


@both_wrappers
def test_a_target_that_raises_carries_the_first_verdict(guarded):
    target = through_model(with_confidence(0.4), threshold=0.5, on_uncertain=Raise())
    with pytest.raises(UncertainAnswerError) as raised:
        rerouting(with_confidence(0.1), target, guarded).invoke("Capital?")

    assert raised.value.verdict.previous.confidence == pytest.approx(0.1)


@both_wrappers
@sync_and_async
@pytest.mark.parametrize(
    "target",
    [
        lambda guard, llm: guard.wrap(llm | StrOutputParser()).with_config(tags=["big"]),
        lambda guard, llm: guard.wrap(llm | StrOutputParser(), include_verdict=True),
        lambda guard, llm: guard.wrap(llm) | StrOutputParser(),
    ],
)
def test_a_guarded_chain_as_target_gives_its_verdict(guarded, call, target):
    app = rerouting(guessing(), target(make_guard(threshold=0.5), sure("Rome")), guarded)

    message = call(app, "Capital?")

    assert (message.text, get_verdict(message).status) == ("Rome", "confident")


@both_wrappers
@pytest.mark.parametrize("server", [FakeOpenAI, FakeOllama])
def test_a_target_gets_the_same_tools_and_stop_strings_but_keeps_its_own_settings(guarded, server):
    small, big = FakeOpenAI(logprob=-3), server("Rome")

    rerouting(small.model().bind_tools([weather], stop=["END"], temperature=0.3), big.model(), guarded).invoke(
        "Capital?"
    )

    [request] = big.requests
    assert request["tools"][0]["function"]["name"] == "weather"
    assert request.get("options", request)["stop"] == ["END"]
    assert "temperature" not in request.get("options", request)


@sync_and_async
@pytest.mark.parametrize("guard_target", [False, True])
@pytest.mark.parametrize("server", [FakeOpenAI, FakeOllama])
@pytest.mark.parametrize("first", [FakeOpenAI, FakeOllama])
def test_a_target_gets_the_same_schema(call, guard_target, server, first):
    small, big = first('{"name": "Lyon"}', logprob=-3).model(), server('{"name": "Paris"}')
    guard = make_guard(threshold=0.6, on_uncertain=Reroute(through_model(big.model()) if guard_target else big.model()))

    for app in (guard.wrap(small).with_structured_output(City), guard.wrap(small.with_structured_output(City))):
        assert call(app, "Capital?") == City(name="Paris")

    schemas = [body.get("format") or body["response_format"]["json_schema"]["schema"] for body in big.requests]
    assert all(schema["required"] == ["name"] for schema in schemas)


@both_wrappers
def test_a_sure_answer_is_not_rerouted(guarded):
    llm, big = sure(), sure("Rome")

    assert rerouting(llm, big, guarded).invoke("Capital?").text == "It is Paris"
    assert (len(sample_calls(llm)), big.calls) == (1, [])


@both_wrappers
@every_way
def test_a_sink_that_raises_breaks_neither_the_call_nor_the_next_sink(guarded, call, caplog):
    def broken(verdict):
        verdict.scores.clear()
        raise OSError("disk full")

    verdicts = []
    message = call(guarded(sure(), sinks=[broken, verdicts.append]), "Capital?")

    assert verdicts == [get_verdict(message)]
    assert verdicts[0].scores
    assert "disk full" in caplog.text


def test_closing_flushes_the_sinks():
    class Buffered(list):
        flushed = None
        __call__ = list.append

        def flush(self):
            self.flushed = len(self)

    sink = Buffered()
    with make_guard(sinks=[sink, print]) as guard:
        guard.score(trace())

    assert sink.flushed == 1


@pytest.mark.parametrize("harden", [lambda llm: llm.with_retry(), lambda llm: llm.with_fallbacks([sure()])])
def test_a_target_with_retries_or_fallbacks_is_a_chat_model(harden):
    big = FakeOpenAI("Rome")
    guard, llm = make_guard(threshold=0.6, on_uncertain=Reroute(harden(big.model()))), guessing().bind_tools([weather])

    assert guard.wrap(llm).invoke("Capital?").text == "Rome"
    assert guard.wrap(PROMPT | harden(llm) | StrOutputParser()).invoke({"question": "Capital?"}) == "Rome"
    assert [len(body["tools"]) for body in big.requests] == [1, 1]


@pytest.mark.parametrize(
    "llm",
    [
        lambda: FakeOllama(logprob=-3).model(format="json"),
        lambda: FakeOpenAI(logprob=-3).model(extra_body={"response_format": {"type": "json_object"}}),
    ],
)
def test_a_model_in_json_mode_raises_in_place_of_an_abstention(llm):
    with pytest.raises(UncertainAnswerError):
        through_model(llm(), threshold=0.6, on_uncertain=Abstain()).invoke("Capital?")
