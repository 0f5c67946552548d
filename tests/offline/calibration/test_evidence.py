"""`calibrate` certifies the procedure that runs, with its further evidence; and `--learn`."""

import json
import math
import random

import numpy as np
import pytest

from sar_guard import (
    BackgroundSink,
    Consensus,
    JsonLinesSink,
    Profile,
    SARGuard,
    calibrate,
    get_verdict,
    register_similarity,
)
from sar_guard.offline.calibration.learning import folds_of
from sar_guard.testing import ScriptedChatModel, ScriptedSimilarity
from tests.support.evaluating import write
from tests.support.knowing import Knowing
from tests.support.labelled import run

register_similarity("evidence", ScriptedSimilarity())
MODELS = {"similarity": "evidence", "entailment": "evidence"}


def guard(**settings):
    return SARGuard(**MODELS, **settings)


def trace(number, telling=None):
    """With nothing `telling`, its label follows the built-in blend."""
    luck = random.Random(number)
    chance, view, secret = luck.uniform(0.2, 0.95), luck.uniform(-2, 1), luck.gauss(0, 1)
    rest = (1 - chance) * luck.uniform(0.05, 0.24)
    listed = [["Lima", math.log(chance)], *([each, math.log(rest)] for each in "abcd")]
    answer = {"text": "Lima", "tokens": ["Lima"], "logprobs": [math.log(chance)], "token_alternatives": [listed]}
    answer["hidden_state"] = [secret + luck.gauss(0, 0.5) * (at % 2) if at < 4 else luck.gauss(0, 1) for at in range(8)]
    found = {
        "question": f"Which city is number {number}?",
        "answer": answer,
        "samples": [{"text": "Lima" if luck.random() < chance else "Cusco"} for _ in range(5)],
        "inquiries": {"self_check": {"claim": "Lima", "right": view, "wrong": 0}},
    }
    labels = {"self_check": view > -0.5, "state": secret > 0}
    return found | {"correct": labels[telling] if telling else luck.random() < guard().score(found).confidence}


def bare(row):
    return row | {"inquiries": {}, "answer": row["answer"] | {"token_alternatives": None}}


def passed(profile, rows):
    running = guard(profile=profile)
    return np.mean([running.score(row).status == "confident" for row in rows])


@pytest.fixture(scope="module")
def rows():
    return [trace(number) for number in range(200)]


def test_the_profile_passes_what_was_certified_with_its_early_stops(rows):
    profile = calibrate(rows, coverage=0.4, **MODELS)
    verdicts = list(map(guard(profile=profile).score, rows))

    assert profile.conditions.evidence == ["alternatives", "self_check"]
    assert passed(profile, rows) == pytest.approx(profile.measured["passed"])
    assert {each.samples for each in verdicts} == {0, 2, 5}


def test_a_profile_asks_for_no_evidence_that_it_was_not_calibrated_with(rows):
    profile, server = calibrate(list(map(bare, rows)), coverage=0.4, **MODELS), Knowing()

    assert set(get_verdict(guard(profile=profile).wrap(server.model()).invoke("Where?")).evidence) <= {
        "logprobs",
        "samples",
    }
    assert (server.checks, server.requests[0]["top_logprobs"]) == ([], 1)
    with pytest.raises(ValueError, match="calibrated without one"):
        guard(profile=profile, second_opinion=server.model())


def test_an_answer_without_the_calibrated_evidence_fails(rows):
    profile = calibrate(rows, coverage=0.4, **MODELS)
    running = guard(profile=profile.model_copy(update={"threshold": 0.5}))
    unchecked = Knowing(chance=0.75, tail=0.05, fault=lambda body, is_check: is_check and 500)

    for llm, said in ((ScriptedChatModel(answer="Lima"), "top_logprobs=5"), (unchecked.model(), "self_check failed")):
        verdict = get_verdict(running.wrap(llm).invoke("Where?"))
        assert (verdict.status, said in verdict.reason) == ("failed", True)


def test_a_profile_with_a_second_opinion_needs_that_model(rows):
    second = {"second_opinion": {"model": "large", "answer": "Lima"}}
    profile = calibrate([row | {"inquiries": row["inquiries"] | second} for row in rows], coverage=0.4, **MODELS)

    with pytest.raises(ValueError, match="pass that model as second_opinion="):
        guard(profile=profile).wrap(Knowing().model())
    with pytest.raises(ValueError, match="second_opinion is 'small'"):
        guard(profile=profile, second_opinion=Knowing().model())


@pytest.mark.parametrize("shadow", [1, None])
def test_a_log_certifies_what_then_runs_whether_or_not_it_stopped_early(tmp_path, shadow):
    def servers():
        for number in range(60):
            luck = random.Random(number)
            chance = luck.uniform(0.1, 0.98)
            samples = ["Lima" if luck.random() < chance else "Cusco" for _ in range(5)]
            yield Knowing(samples=samples, chance=chance, tail=(1 - chance) * luck.random() * 0.9, views=(chance, 0.5))

    def through(running):
        return [get_verdict(running.wrap(each.model()).invoke("Where?")) for each in servers()]

    with guard(threshold=0.7, shadow=shadow, sinks=[JsonLinesSink(log := tmp_path / "log.jsonl")]) as logging:
        through(logging)
    records = [json.loads(line) | {"correct": at % 2} for at, line in enumerate(log.read_text().splitlines())]
    profile = calibrate(records, coverage=0.5)

    assert any(each.get("stopped_early") for each in records) == (not shadow)
    assert profile.conditions.stops_for == (None if shadow else [0.7])
    verdicts = through(guard(profile=profile))
    assert np.mean([each.status == "confident" for each in verdicts]) == pytest.approx(
        profile.measured["passed"], abs=1e-3
    )
    assert any(each.stopped_early for each in verdicts)


@pytest.mark.parametrize("telling", ["self_check", "state"])
def test_learning_finds_what_tells_and_certifies_on_the_other_rows(tmp_path, telling):
    rows, unseen = ([trace(number, telling) for number in numbers] for numbers in (range(300), range(300, 400)))
    calibrate(rows, coverage=0.4, learn=True, **MODELS).save(path := tmp_path / "profile.json")
    profile, stored = Profile.load(path), json.loads(path.read_text())
    left = [row for row, half in zip(rows, folds_of([row["question"] for row in rows], 2), strict=True) if not half]

    assert (stored["version"], stored["measured"]["labels"], stored["measured"]["fitted_on"]) == (2, 150, 150)
    assert passed(profile, left) == pytest.approx(profile.measured["passed"], abs=1e-3)
    assert telling == "self_check" or "hidden_state" in profile.conditions.evidence

    def error(profile):
        running = guard(profile=profile)
        return np.mean([not row["correct"] for row in unseen if running.score(row).status == "confident"])

    assert error(profile) < error(calibrate(rows, coverage=0.4, **MODELS)) - 0.1


def test_the_built_in_weights_are_kept_where_they_are_right(rows, tmp_path):
    flags = ["--coverage", "0.4", "--learn", "--similarity", "evidence", "--cache", tmp_path]
    result = run("calibrate", write(tmp_path / "t.jsonl", rows), *flags, "-o", tmp_path / "profile.json")

    assert "the built-in ones are kept" in result.stdout
    assert Profile.load(tmp_path / "profile.json").weights is None


def test_learning_refuses_what_it_cannot_learn_from(rows):
    with pytest.raises(ValueError, match="too few labels"):
        calibrate(rows[:30], coverage=0.4, learn=True, **MODELS)
    with pytest.raises(ValueError, match="only sar_auto can learn"):
        calibrate(rows, coverage=0.4, learn=True, estimator="pe")
    with pytest.raises(ValueError, match="no trace to learn from"):
        calibrate([{"confidence": 0.5, "correct": True}], coverage=0.4, learn=True)


def test_eval_shows_what_each_set_of_signals_buys(rows, tmp_path):
    flags = ["--estimator", "sar_auto", "--similarity", "evidence", "--threshold", "0.5", "--cache", tmp_path]
    run("eval", write(tmp_path / "t.jsonl", rows), *flags, "-o", tmp_path)
    [result] = json.loads((tmp_path / "results.json").read_text())["sets"]
    points = {each["name"]: each for each in result["evidence"]}
    free, whole = points["logprobs"], points["logprobs + alternatives + self_check + 5 samples"]

    assert (free["tokens"], whole["tokens"], whole["auroc"]) == (0, 5, result["estimators"]["sar_auto"]["auroc"])
    assert 0 < points["cheapest first, at the threshold"]["tokens"] < 5
    assert not any("second_opinion" in name for name in points)
    assert "AUROC against tokens spent" in (tmp_path / "report.html").read_text()


def test_asking_for_early_stops_under_a_profile_adds_none_that_was_not_certified(rows):
    profile = calibrate(list(map(bare, rows)), coverage=0.4, **MODELS)
    llm = ScriptedChatModel(answer="Lyon", samples=["Nice", "Metz"], logprob=-0.0001)

    assert get_verdict(guard(profile=profile, adaptive=True).wrap(llm).invoke("Where?")).status == "uncertain"


def test_consensus_acts_under_a_profile(rows):
    server = Knowing("Quito", samples=["Lima"], chance=0.55, tail=0.4, views=(0.1, 0.9))
    profile = calibrate(rows, coverage=0.4, **MODELS).model_copy(update={"threshold": 0.5})
    running = guard(profile=profile, on_uncertain=Consensus())

    assert running.wrap(server.model()).invoke("Where?").text == "Lima"


def test_a_log_certifies_no_evidence_that_its_guard_did_not_use():
    def logged(**settings):
        records = []
        with guard(shadow=1, sinks=[BackgroundSink(records.append)], **settings) as watching:
            for number in range(12):
                server = Knowing(chance=0.3 + number / 20, fault=lambda _, is_check: is_check and 400)
                watching.wrap(server.model()).invoke("Where?")
        return [each.model_dump() | {"correct": at % 2} for at, each in enumerate(records)]

    assert calibrate(logged(), coverage=0.2).conditions.evidence == ["alternatives"]
    with pytest.raises(ValueError, match="its second_opinion is 'small'"):
        calibrate([*logged(), *logged(second_opinion=Knowing().model())[:1]], coverage=0.2)


def test_checks_that_the_server_gave_no_odds_for_are_not_demanded(rows):
    empty = [bare(row) | {"inquiries": {"self_check": {"claim": "Lima"}}} for row in rows]

    assert calibrate(empty, coverage=0.4, **MODELS).conditions.evidence is None
