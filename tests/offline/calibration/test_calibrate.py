import json
import logging
import re

import numpy as np
import pytest

from sar_guard import Abstain, CannotCertifyError, Flag, Profile, Reroute, SARGuard, calibrate, get_verdict
from sar_guard.policy.decision import CUT_OFF
from sar_guard.testing import ScriptedSimilarity
from tests.support.apps import ABSTENTION, PROMPT, sure
from tests.support.evaluating import write
from tests.support.labelled import run, traces, verdicts
from tests.support.traces import generation, trace
from tests.support.wire import FakeOpenAI

MADE = {"model": "small", "server": "vllm", "temperature": 0.7, "answer_temperature": 0}


@pytest.fixture(scope="module")
def profile():
    return calibrate(traces(400, **MADE), max_error=0.25, estimator="pe", samples=4)


def model(fake=None, **settings):
    return (fake or FakeOpenAI()).model(**{"temperature": 0} | settings)


def test_the_command_writes_a_profile_that_score_follows(tmp_path):
    rows, path = write(tmp_path / "t.jsonl", traces(400, **MADE)), tmp_path / "out" / "p.json"
    result = run("calibrate", rows, "--max-error", 0.25, "--estimator", "pe", "--samples", 4, "-o", path)
    stored = json.loads(path.read_text())
    scored = [json.loads(line) for line in run("score", rows, "--profile", path).stdout.splitlines()]

    assert result.exit_code == 0
    assert "With 90% confidence, at most 25% of the answers that pass are wrong" in result.stdout
    assert list(stored)[:3] == ["version", "threshold", "estimator"]
    assert {name: stored["conditions"][name] for name in MADE} == MADE
    assert {(each["estimator"], each["samples"], each["threshold"]) for each in scored} == {
        ("pe", 4, stored["threshold"])
    }
    assert np.mean([each["status"] == "confident" for each in scored]) == stored["measured"]["passed"] > 0.2
    assert np.mean([each["p_correct"] for each in scored]) == pytest.approx(
        1 - stored["measured"]["error_of_all"], abs=0.02
    )
    assert path.with_suffix(".html").read_text().count("<img") == 3
    assert path.stat().st_size < 2000


def test_cannot_certify_says_what_can_be_had_and_writes_nothing(tmp_path):
    rows = verdicts(60)
    result = run("calibrate", write(tmp_path / "v.jsonl", rows), "--max-error", 0.1, "-o", tmp_path / "p.json")
    with pytest.raises(CannotCertifyError) as raised:
        calibrate(rows, max_error=0.1)
    best, more = raised.value.best_max_error, raised.value.more_labels

    assert (result.exit_code, list(tmp_path.glob("p.*"))) == (1, [])
    assert f"They certify at most {best:.0%}" in result.stdout
    assert f"About {more:,} more labels" in result.stdout
    assert calibrate(rows, max_error=best).measured["passed"] > 0
    with pytest.raises(CannotCertifyError):
        calibrate(rows, max_error=best - 0.01)
    assert calibrate(rows * (2 + more // len(rows)), max_error=0.1).measured["passed"] > 0


def test_more_labels_are_not_promised_for_a_model_that_is_always_wrong():
    with pytest.raises(CannotCertifyError, match="unlikely to help") as raised:
        calibrate(verdicts(200, correct=False), max_error=0.1)
    assert (raised.value.best_max_error, raised.value.more_labels) == (None, None)


@pytest.mark.parametrize("estimator", ["pe", "sar"])
def test_with_early_stopping_the_figures_are_those_of_the_guard_as_it_runs(estimator):
    rows, similarity = traces(400), ScriptedSimilarity()
    profile = calibrate(rows, max_error=0.3, estimator=estimator, adaptive=True, similarity=similarity)
    found = list(map(SARGuard(profile=profile, similarity=similarity).score, rows))
    passed = [row["correct"] for row, verdict in zip(rows, found, strict=True) if verdict.status == "confident"]

    assert {verdict.samples for verdict in found} == {0, 2, 5}
    assert len(passed) / len(rows) == profile.measured["passed"]
    assert 1 - np.mean(passed) == pytest.approx(profile.measured["error_of_passed"], abs=1e-4)


def test_it_chooses_the_estimator_that_serves_most():
    assert calibrate(traces(500), max_error=0.3, estimator=["lexical_similarity", "pe"]).estimator == "pe"
    logged = [
        row | {"scores": {"pe": 1.0, "ln_pe": -np.log(row["confidence"])}, "confidence": 0.37} for row in verdicts(500)
    ]
    assert calibrate(logged, max_error=0.3, estimator="auto").estimator == "ln_pe"


@pytest.mark.parametrize("goal", [{"coverage": 0.8}, {"reroute_budget": 0.2}])
def test_coverage_and_a_reroute_budget(goal):
    assert 0.8 < calibrate(verdicts(1000), **goal).measured["passed"] < 0.83
    with pytest.raises(CannotCertifyError, match="6 more answers would do"):
        calibrate(verdicts(5), **goal)


@pytest.mark.parametrize(
    ("name", "wanted", "best", "claim"),
    [("coverage", 0.8, 0.51, "at least 51% of the answers pass"), ("reroute_budget", 0.2, 0.49, "at most 49% of")],
)
def test_a_share_that_is_out_of_reach_names_the_cause_and_the_best_one(name, wanted, best, claim, caplog):
    rows = [row | {"reason": CUT_OFF if index < 15 else None} for index, row in enumerate(verdicts(40))]

    with pytest.raises(CannotCertifyError, match=f"Only 25 of them can pass.*they certify is that {claim}"):
        calibrate(rows, **{name: wanted})
    assert "15 answers were cut off" in caplog.text
    assert calibrate(rows, **{name: best}).measured["passed"] == 25 / 40
    with pytest.raises(CannotCertifyError):
        calibrate(rows, **{name: best + np.sign(wanted - best) / 100})


@pytest.mark.parametrize(("flag", "share"), [("--coverage", 0.8), ("--reroute-budget", 0.2)])
def test_with_no_labels_guesses_that_pass_are_pointed_out_with_the_goal_that_stops_them(tmp_path, flag, share):
    log = write(tmp_path / "log.jsonl", verdicts(200, estimator="sar_auto", correct=None, conditions=MADE))

    loose = run("calibrate", log, flag, share, "-o", tmp_path / "p.json").stdout
    advised = re.search(r"more likely wrong than right. To stop those too, ask for a \w+ of (0\.\d+)", loose)[1]
    strict = run("calibrate", log, flag, advised, "-o", tmp_path / "p.json").stdout

    assert "Caution" not in strict
    assert Profile.load(tmp_path / "p.json").threshold == pytest.approx(0.5, abs=0.03)
    assert "The model small, on vllm, at temperature 0." in strict


def test_costs_give_bands_that_a_guard_carries_out():
    # Rerouting beats passing below 0.8, and abstaining beats it below 0.4.
    profile = calibrate(verdicts(4000), costs={"wrong": 10, "abstain": 4, "reroute": 1, "reroute_fixes": 0.5})
    assert (profile.abstain_below, profile.threshold) == pytest.approx((0.4, 0.8), abs=0.04)

    guard = SARGuard(profile=profile, on_uncertain=Reroute(sure("Rome")))
    served = [guard.wrap(sure("Nice", logprob=np.log(each))).invoke("Where?").text for each in (0.2, 0.6, 0.95)]
    assert served == [ABSTENTION, "Rome", "Nice"]
    own = SARGuard(profile=profile, bands={profile.abstain_below: Abstain("No."), profile.threshold: Flag()})
    assert own.wrap(sure("Nice", logprob=-3)).invoke("Where?").text == "No."
    assert calibrate(verdicts(4000), costs={"wrong": 10, "abstain": 3}).threshold == pytest.approx(0.7, abs=0.04)


def test_a_guard_takes_its_settings_from_the_profile(profile):
    fake = FakeOpenAI(logprob=-2.0)
    message = SARGuard(profile=profile, server="vllm", on_uncertain=Abstain()).wrap(model(fake)).invoke("Where?")

    assert message.text == ABSTENTION
    assert 0 < get_verdict(message).p_correct < 0.3
    assert [(body["n"], body["temperature"]) for body in fake.sample_requests] == [(4, 0.7)]


@pytest.mark.parametrize(
    "setting",
    [
        {"samples": 5},
        {"temperature": 0.5},
        {"estimator": "sar"},
        {"adaptive": True},
        {"threshold": 0.123},
        {"server": "ollama"},
        {"max_sample_tokens": 2},
        {"bands": {0.1: Flag()}},
    ],
    ids=str,
)
def test_a_setting_that_differs_is_refused_by_name(profile, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        SARGuard(profile=profile, **setting)


def test_another_similarity_or_other_scoring_rules_are_refused():
    profile = calibrate(traces(60), coverage=0.5, similarity=ScriptedSimilarity())
    with pytest.raises(ValueError, match="similarity of your own"):
        SARGuard(profile=profile)
    with pytest.raises(ValueError, match="similarity is 'some/model'"):
        SARGuard(profile=profile, similarity="some/model")
    with pytest.raises(ValueError, match="scoring_rules is 1"):
        SARGuard(
            profile=profile.model_copy(
                update={"conditions": profile.conditions.model_copy(update={"scoring_rules": 2})}
            )
        )


def test_another_model_server_or_answer_temperature_is_never_confident(profile):
    guard = SARGuard(profile=profile)
    for settings, name in [({"model": "large"}, "model"), ({"temperature": None}, "answer_temperature")]:
        with pytest.raises(ValueError, match=f"^{name} is"):
            guard.wrap(PROMPT | model(**settings))
    guarded = guard.wrap(model())

    assert get_verdict(guarded.invoke("Where?")).reason.startswith("server is 'other'")
    assert get_verdict(guarded.invoke("Where?", temperature=1)).reason.startswith("answer_temperature is 1.0")
    assert guard.score(trace(model="large")).reason.startswith("model is 'large'")
    with pytest.raises(ValueError, match="sar_threshold cannot be used under a profile"):
        guarded.invoke("Where?", {"configurable": {"sar_threshold": 0.1}})


def test_score_refuses_a_mismatch(profile, tmp_path):
    profile.save(path := tmp_path / "p.json")
    for flags, row, said in [
        (["--samples", 5], trace(), "samples is 5"),
        ([], trace(temperature=1), "temperature is 1"),
    ]:
        result = run("score", "-", "--profile", path, *flags, input=json.dumps(row))
        assert (result.exit_code, said in result.stderr) == (2, True)


def test_a_version_1_profile_opens_whole(tmp_path):
    stored = {
        "version": 1, "threshold": 0.61, "estimator": "sar", "abstain_below": 0.2, "promise": "Words.",
        "goal": {"max_error": 0.1, "confidence_level": 0.9},
        "conditions": {
            "model": "m", "server": "vllm", "answer_temperature": "default", "samples": 5, "temperature": 0.5,
            "max_sample_tokens": None, "similarity": "a/b", "entailment": None, "adaptive": True, "scoring_rules": 1,
        },
        "measured": {"labels": 400, "passed": 0.3, "abstained": None},
        "p_correct": {"confidence": [0.1, 0.9], "probability": [0.2, 0.8]},
        "spread": {"cuts": [0.5], "counts": [150, 250]},
        "added_by_the_user": 1,
    }  # fmt: skip
    (path := tmp_path / "p.json").write_text(json.dumps(stored, indent=1), encoding="utf-8-sig", newline="\r\n")

    assert Profile.load(path).model_dump(mode="json") == stored
    for content, cause in [
        ({"version": 3}, "version is 3"),
        ({"threshold": 7}, "threshold: "),
        ({"spread": {}}, "spread"),
    ]:
        path.write_text(json.dumps(stored | content))
        with pytest.raises(ValueError, match=cause):
            SARGuard(profile=path)


def test_labels_come_from_accepted_answers_or_from_a_file_of_their_own():
    asked = [trace(answer=generation(text), answers=["Paris"]) for text in ["Paris", "Lyon", "Lyon", "Lyon"] * 5]
    assert calibrate(asked, coverage=0.5, estimator="pe").measured["error_of_all"] == 0.75

    rows = verdicts(200)
    labels = [{"id": row["id"], "correct": "yes" if row["correct"] else "No"} for row in rows]
    assert calibrate([*(row | {"correct": None} for row in rows), *labels], coverage=0.5) == calibrate(
        rows, coverage=0.5
    )


def test_withheld_answers_count_as_wrong_and_failed_ones_never_pass(caplog):
    served = verdicts(300, confidence=0.9, correct=True)
    withheld = verdicts(300, confidence=0.2, correct=None, action="abstain")
    failed = verdicts(100, confidence=None, status="failed", correct=True)
    with caplog.at_level(logging.WARNING):
        profile = calibrate([*served, *withheld, *failed, {"status": "skipped"}], max_error=0.1)

    assert profile.threshold > 0.2
    assert profile.measured["passed"] == pytest.approx(3 / 7, abs=1e-4)
    assert "300 answers were withheld" in caplog.text


@pytest.mark.parametrize(
    ("rows", "flags", "said"),
    [
        (verdicts(9), ["--coverage", 0.5], "exactly one goal"),
        (verdicts(9), ["--confidence-level", 90], "confidence_level must be a share"),
        (verdicts(9, correct=None), [], "no answer has a label"),
        (verdicts(9, correct="maybe"), [], "line 1: the label 'maybe'"),
        (verdicts(9, confidence=3), [], "line 1: the confidence must be"),
        (verdicts(9, stopped_early=True), [], "it stopped early"),
        (verdicts(9), ["--adaptive"], "from traces only"),
        (verdicts(9), ["--estimator", "sar"], "no score of sar"),
        (verdicts(2, model="a") + verdicts(2, model="b"), [], "line 3: its model is 'b'"),
        (verdicts(2) + traces(2), [], "cannot be calibrated together"),
        (traces(9), ["--estimator", "pe", "--samples", 8], "have 5 samples, not 8"),
        ([{"id": "x", "correct": True}], [], "its id is not that of one answer"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, rows, flags, said):
    result = run("calibrate", write(tmp_path / "v.jsonl", rows), "--max-error", 0.2, "-o", tmp_path / "p.json", *flags)
    assert (result.exit_code, said in result.stderr) == (2, True), result.stderr


def test_an_input_is_never_overwritten(tmp_path):
    path = write(tmp_path / "v.jsonl", verdicts(300))
    assert "would be overwritten" in run("calibrate", path, "--max-error", 0.4, "-o", path).stderr


def test_a_traces_own_label_key_is_not_taken_for_ours():
    rows = [trace(answer=generation("Lyon"), answers=["Paris"], label=1)] * 20
    assert calibrate(rows, coverage=0.5, estimator="pe").measured["error_of_all"] == 1


def test_the_label_of_a_rerouted_call_is_not_the_drafts():
    rows = verdicts(100, confidence=0.9, correct=True) + verdicts(100, confidence=0.2, correct=True, action="reroute")
    assert calibrate(rows, max_error=0.1).threshold > 0.2


def test_an_answer_in_two_files_counts_once(tmp_path):
    rows = verdicts(300)
    files = [write(tmp_path / "a.jsonl", rows[:200]), write(tmp_path / "b.jsonl", rows[100:])]
    assert calibrate(files, max_error=0.3) == calibrate(rows, max_error=0.3)

    write(files[1], [rows[0] | {"correct": not rows[0]["correct"]}])
    with pytest.raises(ValueError, match="the same answer has the other label"):
        calibrate(files, max_error=0.3)


def test_a_sliver_that_is_always_right_is_found():
    rows = [row | {"correct": row["confidence"] > 0.97} for row in verdicts(20_000)]
    assert 0.015 < calibrate(rows, max_error=0.05).measured["passed"] < 0.032
    with pytest.raises(CannotCertifyError, match="over 100 times"):
        calibrate(verdicts(20, correct=True), max_error=0.001)


def test_what_plain_verdicts_do_not_say_is_warned_of(caplog):
    calibrate(verdicts(100, estimator="sar"), coverage=0.5)

    assert "similarity, so it is taken to be cross-encoder/" in caplog.text
    assert "do not name their model" in caplog.text


def test_costs_that_no_threshold_can_serve_are_refused():
    with pytest.raises(CannotCertifyError, match="confidence 1 always does"):
        calibrate(verdicts(200, confidence=1.0), costs={"wrong": 10, "abstain": 1})
