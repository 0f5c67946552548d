import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sar_guard import SARGuard, register_estimator, register_similarity
from sar_guard.testing import ScriptedSimilarity
from tests.support.apps import make_guard
from tests.support.traces import generation, trace

ALL = ["sar", "sent_sar", "token_sar", "pe", "ln_pe", "lexical_similarity", "semantic_entropy", "answer_nll", "cocoa"]


def lopsided(first, second):
    """Depends on the order of the pair, and on every character of it."""
    return (sum(map(ord, first)) * 7 + sum(map(ord, second)) * 3 + len(first)) % 97 / 100


def by_the_definition(row, g):
    """The formulas, written out naively."""

    def behind_question(text):
        return f"{row['question']} {text.strip()}"

    def token_sar(sample):
        tokens = sample["tokens"]
        without = ["".join(tokens[:i] + tokens[i + 1 :]) for i in range(len(tokens))]
        relevance = [1 - abs(g(behind_question(sample["text"]), behind_question(rest))) for rest in without]
        return sum(-lp * r for lp, r in zip(sample["logprobs"], relevance, strict=True)) / sum(relevance)

    def shift(energies):
        def support(j):
            return sum(g(texts[j], texts[k]) * math.exp(-e) for k, e in enumerate(energies) if k != j)

        return np.mean([-math.log(math.exp(-e) + support(j) / 0.001) for j, e in enumerate(energies)])

    samples = row["samples"]
    texts = [behind_question(sample["text"]) for sample in samples]
    sums, answer_nll = [-sum(sample["logprobs"]) for sample in samples], -sum(row["answer"]["logprobs"])
    return {
        "sar": shift([token_sar(sample) for sample in samples]),
        "sent_sar": shift(sums),
        "token_sar": np.mean([token_sar(sample) for sample in samples]),
        "pe": np.mean(sums),
        "ln_pe": np.mean([-np.mean(sample["logprobs"]) for sample in samples]),
        "answer_nll": answer_nll,
        "cocoa": answer_nll * np.mean([1 - g(behind_question(row["answer"]["text"]), text) for text in texts]),
    }


def generations(least_logprob):
    token = st.tuples(st.sampled_from([" the", " a", " Paris", "ian", " 鱻", "."]), st.floats(least_logprob, 0))
    return st.lists(token, min_size=1, max_size=6).map(
        lambda pairs: {
            "text": "".join(token for token, _ in pairs),
            "tokens": [token for token, _ in pairs],
            "logprobs": [logprob for _, logprob in pairs],
        }
    )


@given(generations(-20), st.lists(generations(-20), min_size=2, max_size=5))
def test_scores_follow_the_definition(answer, samples):
    row = trace(*samples, answer=answer)
    expected = by_the_definition(row, lopsided)

    verdict = SARGuard(estimator=list(expected), similarity=lambda pairs: [lopsided(*p) for p in pairs]).score(row)

    assert verdict.scores == pytest.approx(expected, abs=1e-9)
    assert verdict.confidence == pytest.approx(math.exp(-expected["sar"]) / (1 + (len(samples) - 1) / 0.001))


@given(st.lists(generations(-9000), min_size=2, max_size=5), st.floats(-1, 1), st.sampled_from(ALL))
def test_any_valid_trace_gets_a_finite_score(samples, similarity, estimator):
    def constant(pairs):
        return [similarity] * len(pairs)

    verdict = SARGuard(estimator=estimator, similarity=constant, entailment=constant).score(trace(*samples))

    assert verdict.status == "scored"
    assert 0 <= verdict.confidence <= 1
    assert json.dumps(verdict.model_dump(mode="json"), allow_nan=False)


@pytest.mark.parametrize("estimator", ALL)
def test_a_guess_is_less_confident_than_a_sure_answer(estimator):
    guard = make_guard(estimator=estimator, entailment=ScriptedSimilarity())
    guess = trace(*(generation(city, -2.0) for city in ["in Lyon", "at Nice", "Metz"]))

    agreeing, guessing = guard.score(trace("in Paris", "in Paris", "in Paris")), guard.score(guess)

    assert guessing.confidence < 0.4 < 0.8 < agreeing.confidence
    assert guessing.score > agreeing.score


def test_confidence_keeps_its_scale_across_k():
    verdicts = [make_guard(estimator="sar", samples=k).score(trace(*["Paris"] * 10)) for k in (2, 5, 10)]

    assert [verdict.samples for verdict in verdicts] == [2, 5, 10]
    assert [verdict.confidence for verdict in verdicts] == pytest.approx([math.exp(-0.1)] * 3)
    assert verdicts[0].score - verdicts[2].score > 2


def test_tokens_with_no_relevance_weigh_the_same():
    row = trace(*[generation("a b", [-1.0, -3.0])] * 2)
    assert SARGuard(estimator="token_sar", similarity=lambda pairs: [1.0] * len(pairs)).score(row).score == 2


def test_a_negative_similarity_gives_no_support():
    row = trace(generation("yes", -1.0), generation("no", -2.0))
    assert SARGuard(estimator="sar", similarity=lambda pairs: [-0.4] * len(pairs)).score(row).score == pytest.approx(
        1.5
    )


def test_probabilities_that_underflow_keep_their_score():
    verdict = make_guard(estimator="sent_sar", threshold=0.01).score(trace(*[generation("a b", -5000.0)] * 2))

    assert verdict.score == pytest.approx(10_000 - math.log(1001))
    assert (verdict.status, verdict.confidence) == ("uncertain", 0)


@pytest.mark.parametrize(
    ("first", "second", "rouge"),
    [("The cat sat.", "the cat stood up", 4 / 7), ("北京市", "北京", 0.8), ("+", "-", 0), ("Köln", "Kiln", 0)],
)
def test_lexical_similarity_is_rouge_l_in_any_script(first, second, rouge):
    row = trace({"text": first}, {"text": second})
    assert SARGuard(estimator="lexical_similarity").score(row).score == pytest.approx(-rouge)


def test_semantic_entropy_joins_only_what_entails_both_ways():
    holds = {("Paris", "PARIS"), ("PARIS", "Paris"), ("Paris", "France")}

    def entails(pairs):
        return [float((a.split()[-1], b.split()[-1]) in holds) for a, b in pairs]

    row = trace("Paris", "PARIS", "Paris", "France")

    verdict = SARGuard(estimator="semantic_entropy", entailment=entails).score(row)

    assert verdict.score == pytest.approx(-(0.75 * math.log(0.75) + 0.25 * math.log(0.25)))


def test_the_first_estimator_decides_and_all_are_reported():
    verdict = make_guard(estimator=["pe", "sar", "pe"]).score(trace())

    assert list(verdict.scores) == ["pe", "sar"]
    assert (verdict.estimator, verdict.score) == ("pe", pytest.approx(0.1))


def test_a_users_estimator_and_similarity_work_by_name():
    register_similarity("same-text", lambda pairs: [float(a == b) for a, b in pairs])
    register_estimator(
        "disagreement",
        lambda e: 1 - e.answer_similarity.mean(),
        needs=["answer_similarity"],
        confidence=lambda s, k: 1 - s,
    )

    verdict = SARGuard(estimator="disagreement", similarity="same-text").score(trace("a", "a", "a", "b"))

    assert verdict.confidence == 0.75


@pytest.mark.parametrize(
    ("score", "reason"),
    [
        (lambda evidence: math.nan, "NaN"),
        (lambda evidence: -1.0, "outside 0..1"),
        (lambda evidence: 1 / 0, "ZeroDivisionError"),
        (lambda evidence: evidence.similarity.mean(), "similarity was not measured"),
    ],
)
def test_a_faulty_estimator_fails_the_verdict(score, reason):
    register_estimator("faulty", score, needs=["logprobs"])

    verdict = make_guard(estimator="faulty", threshold=0.1).score(trace())

    assert (verdict.status, verdict.confidence) == ("failed", None)
    assert reason in verdict.reason


@pytest.mark.parametrize(("name", "needs", "message"), [("sar", ["logprobs"], "built-in"), ("x", ["tone"], "needs")])
def test_a_bad_registration_is_refused(name, needs, message):
    with pytest.raises(ValueError, match=message):
        register_estimator(name, lambda evidence: 0.0, needs=needs)


def test_an_explanation_holds_relevance_share_and_distinct_samples():
    def only_paris_matters(pairs):
        return [0.9 if "Paris" in second else 0.2 for _, second in pairs]

    row = trace("Lyon", "Paris", "Paris", answer=generation("in Paris", [-0.5, -1.5]))

    explanation = SARGuard(explain=True, estimator="pe", similarity=only_paris_matters).score(row).explanation

    assert [(t.text, t.relevance, t.share) for t in explanation.tokens] == [
        ("in", pytest.approx(0.1), 0.25),
        (" Paris", pytest.approx(0.8), 0.75),
    ]
    assert [(sample.text, sample.count) for sample in explanation.samples] == [("Paris", 2), ("Lyon", 1)]


def test_a_verdict_holds_no_text_by_default():
    dumped = make_guard().score(trace("in Paris", "in Lyon")).model_dump_json()
    assert not any(text in dumped for text in ("Paris", "Lyon", "Where"))
