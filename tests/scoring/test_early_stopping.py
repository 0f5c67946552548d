import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from sar_guard import Abstain, Flag, get_verdict, register_estimator
from sar_guard.cli import app
from sar_guard.scoring.estimators import FORMULA_NAMES, find_estimator
from sar_guard.testing import ScriptedSimilarity
from tests.support.apps import ABSTENTION, PROMPT, every_way, guessing, leaks, make_guard, sample_calls, sure
from tests.support.traces import generation, trace
from tests.support.wire import FakeOpenAI


def adaptive(threshold=0.6, **settings):
    return make_guard(threshold=threshold, adaptive=True, **{"estimator": "sar"} | settings)


# With three tokens of this log-probability and samples that agree: the samples that are used, and the status.
CASES = [(-0.01, 0, "confident"), (-3.0, 0, "uncertain"), (-0.2, 2, "confident"), (-0.45, 5, "confident")]


@every_way
@pytest.mark.parametrize(("logprob", "samples", "status"), CASES)
def test_only_the_samples_that_the_decision_needs_are_drawn(call, logprob, samples, status):
    llm = sure(logprob=logprob)
    verdict = get_verdict(call(adaptive().wrap(llm), "Capital?"))

    assert (verdict.samples, verdict.status, verdict.stopped_early) == (samples, status, samples < 5)
    assert [request["n"] for request in sample_calls(llm)] == {0: [], 2: [2], 5: [2, 3]}[samples]
    assert verdict.usage.requests == len(sample_calls(llm))
    assert verdict.warnings == []


@pytest.mark.parametrize(("logprob", "samples", "status"), CASES)
def test_a_stored_trace_gets_the_live_verdict(logprob, samples, status):
    live = get_verdict(adaptive().wrap(sure(logprob=logprob)).invoke("Where?"))
    stored = adaptive().score(trace(*[generation("It is Paris", logprob)] * 5))

    assert (stored.samples, stored.confidence, stored.score) == (samples, live.confidence, live.score)


def test_two_samples_that_disagree_settle_it_and_the_draft_is_withheld():
    message = adaptive(on_uncertain=Abstain(), explain=True).wrap(guessing(logprob=-0.45)).invoke("Capital?")

    assert (message.text, get_verdict(message).samples) == (ABSTENTION, 2)
    assert not leaks(message)


@pytest.mark.parametrize("server", ["vllm", "llama.cpp", "tgi"])
@pytest.mark.parametrize("chain", [False, True])
def test_a_server_is_asked_for_the_answers_logprobs_and_no_seed_twice(server, chain):
    def sampled(logprob):
        fake = FakeOpenAI("It is Paris", logprob=logprob)
        llm = fake.model(temperature=0)
        guarded = adaptive(server=server).wrap(PROMPT | llm if chain else llm)
        assert get_verdict(guarded.invoke({"question": "Capital?"} if chain else "Capital?")).status == "confident"
        return [body["seed"] + choice for body in fake.sample_requests for choice in range(body["n"])]

    assert sampled(-0.01) == []
    assert len(seeds := sampled(-0.45)) == len(set(seeds)) == 5


def test_a_failure_of_the_first_samples_is_never_confident():
    fake = FakeOpenAI("It is Paris", logprob=-0.2, sample_fault=lambda body: (400, "no"))
    verdict = get_verdict(adaptive().wrap(fake.model()).invoke("Capital?"))

    assert (verdict.status, verdict.confidence, verdict.stopped_early) == ("failed", None, False)


def test_an_empty_one_among_the_first_two_leads_to_all():
    paris = generation("It is Paris", -0.2)
    verdict = adaptive().score(trace(paris, "", paris, paris, paris))

    assert (verdict.samples, verdict.empty_samples, verdict.stopped_early) == (4, 1, False)


def test_every_band_counts():
    row = trace(*[generation("It is Paris", -1.2)] * 5)

    assert adaptive(0.8).score(row).samples == 0
    assert make_guard(estimator="sar", bands={0.27: Abstain(), 0.8: Flag()}, adaptive=True).score(row).samples == 5


@pytest.mark.parametrize(
    ("answer", "cause"), [({"text": "Paris"}, "no log-probabilities"), (generation("very " * 65, -0.001), "over 64")]
)
def test_an_answer_outside_the_forecasts_gets_all_samples_and_a_warning(answer, cause):
    verdict = adaptive().score(trace(answer=answer))

    assert verdict.samples == 5
    assert cause in verdict.warnings[0]


def test_an_answer_decided_alone_runs_no_model_unless_it_is_explained():
    similarity, row = ScriptedSimilarity(), trace(generation("It is Paris", -0.01))

    assert adaptive(similarity=similarity).score(row).status == "confident"
    assert similarity.pairs == []
    assert len(adaptive(explain=True).score(row).explanation.tokens) == 3


@pytest.mark.parametrize("name", FORMULA_NAMES)
@given(logprobs=st.lists(st.floats(-60, 0), min_size=1, max_size=8), threshold=st.floats(0, 1))
def test_score_confidence_and_status_agree(name, logprobs, threshold):
    row = trace(*[generation(" w" * len(logprobs), logprobs)] * 5)
    verdict = adaptive(threshold, estimator=name, entailment=ScriptedSimilarity()).score(row)

    assert verdict.status == ("uncertain" if verdict.confidence < threshold else "confident")
    assert find_estimator(name).confidence(verdict.score, 5) == pytest.approx(verdict.confidence)


def test_a_forecast_at_its_floor_is_not_taken_to_be_above_a_tiny_threshold():
    row = trace(*[generation(" w" * 10, -5.0)] * 5)
    assert adaptive(1e-12, estimator="pe").score(row).status == "uncertain"


def test_settings_that_cannot_stop_early_are_refused():
    register_estimator("own", lambda evidence: 0.0, needs=["samples"])
    with pytest.raises(ValueError, match="needs a threshold"):
        make_guard(adaptive=True)
    with pytest.raises(ValueError, match="built-in estimators only"):
        adaptive(estimator="own")
    with pytest.raises(TypeError, match="True or False"):
        make_guard(threshold=0.5, adaptive="yes")


def test_the_command_line_takes_it():
    flags = ["score", "-", "--estimator", "pe", "--adaptive", "--threshold", "0.2"]
    verdict = json.loads(CliRunner().invoke(app, flags, input=json.dumps(trace())).stdout)

    assert (verdict["samples"], verdict["stopped_early"]) == (0, True)


@pytest.mark.parametrize(("temperature", "samples"), [(0.2, 5), (0, 0)])
def test_logprobs_that_the_server_has_scaled_settle_nothing(temperature, samples):
    llm = FakeOpenAI("It is Paris", ["Paris it is"], logprob=-0.01).model(temperature=temperature)
    verdict = get_verdict(adaptive(server="tgi").wrap(llm).invoke("Capital?"))

    assert (verdict.samples, verdict.server) == (samples, "tgi")


def test_one_lost_sample_of_the_first_two_is_made_up_for():
    faults = iter([(404, "no")])
    fake = FakeOpenAI("It is Paris", logprob=-0.2, sample_fault=lambda body: next(faults, None))
    verdict = get_verdict(adaptive(server="tgi").wrap(fake.model(temperature=0)).invoke("Capital?"))

    assert (verdict.status, verdict.samples) == ("confident", 4)


def by_default(llm, threshold, **settings):
    return get_verdict(make_guard(threshold=threshold, adaptive=True, **settings).wrap(llm).invoke("Capital?"))


@pytest.mark.parametrize(
    ("llm", "threshold", "status"), [(sure, 0.05, "confident"), (lambda: guessing(logprob=-9), 0.9, "uncertain")]
)
def test_the_default_draws_no_samples_far_from_the_threshold(llm, threshold, status):
    verdict = by_default(llm := llm(), threshold)

    assert (verdict.status, verdict.stopped_early, sample_calls(llm)) == (status, True, [])
    assert (verdict.kind, verdict.evidence, verdict.warnings) == ("fact", ["logprobs"], [])


def test_near_the_threshold_the_default_gives_the_verdict_of_all_samples():
    whole = get_verdict(make_guard().wrap(sure(logprob=-1.0)).invoke("Capital?"))

    verdict = by_default(llm := sure(logprob=-1.0), whole.confidence)

    assert (verdict.confidence, verdict.stopped_early, verdict.samples) == (whole.confidence, False, 5)
    assert [request["n"] for request in sample_calls(llm)] == [2, 3]


@pytest.mark.parametrize("answer", ["3 * 4 = 12. Then 12 + 5 = 17. The answer is 17.", "<think>Lyon?</think> Lyon"])
def test_a_result_that_is_only_copied_from_the_working_is_not_passed_on_its_own_words(answer):
    assert by_default(sure(answer, logprob=0.0), 0.05).samples >= 2


def test_without_logprobs_the_default_can_stop_after_two_samples():
    verdict = make_guard(threshold=0.05, adaptive=True).score(trace(answer={"text": "Paris"}))
    assert (verdict.status, verdict.samples, len(verdict.warnings)) == ("confident", 2, 1)
