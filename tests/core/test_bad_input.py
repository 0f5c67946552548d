import math

import pytest

from sar_guard import Abstain, Flag, Raise, Reroute, SARGuard, Trace, Verdict
from tests.support.apps import make_guard
from tests.support.traces import generation, trace

GOOD = generation("in Paris")


@pytest.mark.parametrize(
    ("sample", "reason"),
    [
        (GOOD | {"logprobs": [-0.1, math.nan]}, "samples[1].logprobs[1]: the log-probability is NaN"),
        (GOOD | {"logprobs": [None, -0.1]}, "samples[1].logprobs[0]: the log-probability is null"),
        (GOOD | {"logprobs": [-0.1, -9999]}, "-9999"),
        (GOOD | {"logprobs": [-0.1, -math.inf]}, "-9999"),
        (GOOD | {"logprobs": [-0.1, 0.7]}, "positive"),
        (GOOD | {"logprobs": [-0.1, 10**400]}, "positive"),
        (GOOD | {"logprobs": [-0.1, "-0.1"]}, "not a number"),
        (GOOD | {"logprobs": [-0.1, False]}, "not a number"),
        (GOOD | {"logprobs": [-0.1]}, "samples[1]: 2 tokens but 1 logprobs"),
        (GOOD | {"text": "in Lyon"}, "samples[1].tokens: the tokens do not spell the text"),
        ({"tokens": ["a"], "logprobs": [-0.1]}, "samples[1].text: Field required"),
        (generation("\ud800"), "samples[1].text"),
        (generation("a " * 5000), "at most 4096"),
        (generation("a" * 40_000), "at most 32768"),
        (None, "samples[1]"),
    ],
)
def test_a_bad_sample_fails_the_verdict_by_name(sample, reason):
    verdict = make_guard(threshold=0.0, on_uncertain=Abstain()).score(trace(GOOD, sample, GOOD, id="row-1"))

    assert (verdict.status, verdict.action, verdict.id) == ("failed", "abstain", "row-1")
    assert (verdict.score, verdict.confidence) == (None, None)
    assert reason in verdict.reason
    assert "Paris" not in verdict.reason


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (trace(answer=" \n"), "the answer is empty"),
        (trace(answer=generation("Paris", math.nan)), "answer.logprobs[0]"),
        (trace("Paris", "", " "), "found 1, and 2 empty"),
        (trace("Paris", "", "", "", "", "Paris"), "found 1"),
        (trace(answer={"text": "Paris"}) | {"samples": []}, "the answer needs log-probabilities"),
        (trace(question=None), "question"),
        (trace(id=[1]), "id"),
        ({}, "question: Field required"),
        ([], "not a list"),
    ],
)
def test_a_bad_trace_fails(row, reason):
    verdict = make_guard().score(row)

    assert (verdict.status, verdict.action) == ("failed", "flag")
    assert reason in verdict.reason


def test_the_answers_logprobs_matter_only_to_estimators_that_read_them():
    row = trace(answer={"text": "Paris"})

    assert make_guard(estimator="sar").score(row).status == "scored"
    assert "answer.logprobs" in make_guard(estimator="cocoa").score(row).reason
    explained = make_guard(estimator="sar", explain=True).score(row)
    assert (explained.status, explained.explanation.tokens, len(explained.warnings)) == ("scored", [], 1)


def test_an_empty_sample_is_left_out_and_counted():
    verdict = make_guard().score(trace("Paris", "", "Paris", {"text": " "}, "Paris"))

    assert (verdict.samples, verdict.empty_samples) == (3, 2)
    assert verdict.confidence == make_guard().score(trace("Paris", "Paris", "Paris")).confidence


def test_a_cut_sample_is_scored_with_a_warning():
    verdict = make_guard(samples=2).score(trace(GOOD, GOOD | {"finish_reason": "length"}))
    assert (verdict.samples, verdict.warnings[0][:27]) == (2, "1 of 2 samples were cut off")


def test_a_logprob_rounded_just_above_zero_is_zero():
    assert make_guard(estimator="pe").score(trace(*[generation("Paris", 1e-7)] * 2)).confidence == 1


def test_an_empty_token_adds_its_logprob_to_the_character_that_it_begins():
    split = {"text": "a 鱻", "tokens": ["a", "", " 鱻"], "logprobs": [-0.1, -2.0, -0.5]}
    whole = generation("a 鱻", [-0.1, -2.5])
    assert (
        make_guard(estimator="sar").score(trace(split, split)).score
        == make_guard(estimator="sar").score(trace(whole, whole)).score
    )


def quoting(pairs):
    raise RuntimeError(f"cannot read {pairs[0][0]}")


def broken(pairs):
    raise RuntimeError("out of memory")


@pytest.mark.parametrize(
    ("similarity", "reason"),
    [
        (lambda pairs: [math.nan] * len(pairs), "NaN"),
        (lambda pairs: [4.2] * len(pairs), "sigmoid"),
        (lambda pairs: [], "0 scores for"),
        (quoting, "RuntimeError"),
        (broken, "RuntimeError: out of memory"),
    ],
)
@pytest.mark.parametrize("estimator", ["sar", "sar_auto"])
def test_a_faulty_similarity_fails_the_verdict_without_quoting_the_answer(estimator, similarity, reason):
    verdict = SARGuard(threshold=0.1, estimator=estimator, similarity=similarity).score(
        trace("Lyon", "Lyon", answer="Paris")
    )

    assert verdict.status == "failed"
    assert reason in verdict.reason
    assert "Paris" not in verdict.reason


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 60}, "threshold must be from 0 to 1"),
        ({"threshold": math.nan}, "threshold must be from 0 to 1"),
        ({"threshold": "0.5"}, "threshold must be a number"),
        ({"threshold": True}, "threshold must be a number"),
        ({"on_uncertain": Abstain()}, "needs a threshold"),
        ({"threshold": 0.5, "on_uncertain": "abstain"}, "on_uncertain must be"),
        ({"threshold": 0.5, "on_uncertain": Abstain}, "not the class"),
        ({"threshold": 0.5, "bands": {0.3: Flag()}}, "one or the other"),
        ({"bands": {}}, "bands must map"),
        ({"bands": {2: Raise()}}, "a threshold in bands"),
        ({"on_error": "raise"}, "on_error must be"),
        ({"estimator": "SAR"}, "unknown estimator 'SAR'; choose from sar"),
        ({"estimator": []}, "at least one"),
        ({"samples": 1}, "samples must be from 2 to 32"),
        ({"samples": 33}, "samples must be from 2 to 32"),
        ({"samples": 2.5}, "whole number"),
        ({"temperature": 0}, "temperature must be above 0"),
        ({"timeout": -1}, "timeout must be above 0"),
        ({"max_sample_tokens": 0}, "max_sample_tokens"),
        ({"device": "gpu"}, "device must be"),
        ({"precision": "int4"}, "precision must be"),
        ({"similarity": 3}, "similarity must be"),
        ({"question": "What?"}, "question must be"),
        ({"sinks": print}, "sinks must be a list"),
        ({"sinks": ["log.txt"]}, "each of sinks"),
    ],
)
def test_a_bad_setting_is_refused_at_once(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SARGuard(**settings)


@pytest.mark.parametrize(("action", "message"), [(Abstain, "takes a string"), (Reroute, "takes a chat model")])
def test_a_bad_action_is_refused_at_once(action, message):
    with pytest.raises(TypeError, match=message):
        action({})


def test_a_trace_keeps_other_keys_and_scores_like_its_dictionary():
    row = trace(GOOD | {"end_logprob": -0.2}, GOOD, id=7, topic="maps", answers=[1912])
    record = Trace(**row)

    assert (record.topic, record.samples[0].end_logprob, record.answers) == ("maps", -0.2, ["1912"])
    assert make_guard().score(record).score == make_guard().score(row).score
    assert make_guard().score(record).id == 7


def test_a_version_1_verdict_opens_whole():
    stored = {
        "version": 1, "id": "a", "status": "uncertain", "action": "reroute", "reason": None, "estimator": "sar",
        "score": -7.0, "confidence": 0.27, "p_correct": None, "scores": {"sar": -7.0}, "threshold": 0.6,
        "server": "vllm",
        "samples": 4, "empty_samples": 1, "warnings": ["one"], "timings": {"sampling": 0.5, "scoring": 0.2},
        "usage": {"requests": 1, "input_tokens": 9, "output_tokens": 20},
        "explanation": {
            "tokens": [{"text": "Nice", "logprob": -1.0, "relevance": 1.0, "share": 1.0}],
            "samples": [{"text": "Nice", "count": 4}],
        },
        "previous": None, "target_action": "flag", "added_by_the_user": 1,
    }  # fmt: skip
    assert Verdict(**stored).model_dump(mode="json") == stored


@pytest.mark.parametrize(
    "bad", [GOOD | {"logprobs": None}, GOOD | {"tokens": [], "logprobs": []}, {"text": "in Paris"}]
)
def test_samples_without_logprobs_are_left_out_while_most_have_them(bad):
    few, many = (make_guard(estimator="sar", samples=4).score(trace(GOOD, bad, GOOD, last)) for last in (GOOD, bad))

    assert (few.status, few.samples, many.status) == ("scored", 3, "failed")
    assert "samples[1].logprobs: the sample has no log-probabilities" in few.warnings[0]
    assert "samples[1].logprobs: the sample has no log-probabilities" in many.reason


def test_half_a_surrogate_pair_in_the_question_changes_nothing():
    cut, whole = (make_guard().score(trace(GOOD, GOOD) | {"question": text}) for text in ("Where? \ud83d", "Where?"))
    assert (cut.status, cut.confidence) == ("scored", whole.confidence)


@pytest.mark.parametrize("count", [0, 1])
def test_a_named_estimator_needs_two_samples_and_the_default_takes_what_there_is(count):
    row = trace() | {"samples": [GOOD] * count}

    assert f"2 usable samples are needed; found {count}" in make_guard(estimator="sar").score(row).reason
    assert make_guard().score(row).warnings == [f"only {count} of 5 samples are there"]
