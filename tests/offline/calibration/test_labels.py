"""Calibrating with no labels, with a judge's, with more of them, and with the reroute target's."""

import json
import re

import numpy as np
import pytest

from sar_guard import CannotCertifyError, Profile, SARGuard, calibrate, get_verdict
from sar_guard.offline.calibration.label_choice import sample_of
from sar_guard.offline.calibration.labelled_rows import labels_by_id, read_answers
from sar_guard.offline.calibration.tries import Ledger
from sar_guard.offline.reports.sheets import write_sheet
from tests.support.apps import sure
from tests.support.evaluating import write
from tests.support.labelled import run, traces, verdicts
from tests.support.traces import generation, trace


@pytest.fixture
def no_page(monkeypatch):
    """Drawing takes most of the command's time."""
    monkeypatch.setattr("sar_guard.offline.reports.calibration.render", lambda _: "")


def judged(rows, checked=0, says=lambda row: row["correct"], model="big"):
    """A person has labelled the first `checked`."""
    return [
        row
        | {"judge": {"model": model, "correct": says(row), "reroute_correct": row.get("reroute_correct")}}
        | ({} if index < checked else {"correct": None, "reroute_correct": None})
        for index, row in enumerate(rows)
    ]


def with_target(rows, right=0.9, **fields):
    chance = np.random.default_rng(1)
    asked = {"shadow": True, "reroute": {"model": "large", **fields}}
    return [row | asked | {"reroute_correct": bool(chance.random() < right)} for row in rows]


@pytest.mark.parametrize("goal", [["--coverage", 0.8], ["--reroute-budget", 0.2]])
def test_a_bare_log_gives_a_profile_with_no_p_correct(tmp_path, goal):
    log, path = write(tmp_path / "log.jsonl", verdicts(1000, correct=None)), tmp_path / "p.json"
    result = run("calibrate", log, *goal, "-o", path)
    verdict = get_verdict(SARGuard(profile=path).wrap(sure("Nice", logprob=-3)).invoke("Where?"))

    assert "None of the 1,000 answers has one" in result.stdout
    assert "traffic resembles the logged answers" in result.stdout
    assert "p_correct" not in json.loads(path.read_text())
    assert Profile.load(path).threshold == calibrate(verdicts(1000), coverage=0.8).threshold
    assert (verdict.status, verdict.p_correct) == ("uncertain", None)
    assert path.with_suffix(".html").read_text().count("<img") == 1


def test_a_coverage_counts_every_answer_and_fits_p_correct_to_those_with_labels():
    rows = [row | ({"correct": None} if index >= 100 else {}) for index, row in enumerate(traces(300))]
    profile = calibrate(rows, coverage=0.8, estimator="pe")

    assert (profile.measured["labels"], profile.measured["answers"]) == (100, 300)
    assert profile.p_correct(0.9) > profile.p_correct(0.3)
    with pytest.raises(ValueError, match="it takes labels to choose"):
        calibrate(rows[100:], coverage=0.8, estimator=["pe", "ln_pe"])


def test_a_judges_labels_alone_promise_only_agreement_with_it():
    profile = calibrate(judged(verdicts(500)), max_error=0.2)

    assert "wrong in the view of the judge big, which no person has checked" in profile.promise
    assert (profile.judge, profile.threshold) == ("big", calibrate(verdicts(500), max_error=0.2).threshold)
    with pytest.raises(CannotCertifyError, match="500 labels by the judge, and none by a person"):
        calibrate(judged(verdicts(500), says=lambda row: None), max_error=0.2)


def test_accepted_answers_neither_pose_as_a_person_nor_overrule_a_judge(tmp_path):
    rows = [trace(answer=generation("NYC"), answers=["New York"], id=f"t{index}") for index in range(40)]
    by_judge = [row | {"judge": {"model": "big", "correct": True}} for row in rows[:20]]
    checked = [row | {"correct": True} for row in by_judge[:10]]
    plain, of_judge, of_both = (
        write(tmp_path / f"{index}.jsonl", each) for index, each in enumerate([rows, by_judge, checked + by_judge[10:]])
    )
    as_in_a_sheet = [
        {"id": row["id"], "record": json.dumps({"id": row["id"], "judge": row["judge"]})} for row in by_judge
    ]

    def labels(*sources):
        sample = sample_of(read_answers(sources))
        return [row.labels.correct for row in sample.rows], sample.is_by_the_judge

    assert labels(plain) == ([False] * 40, False)
    assert labels(plain, of_judge) == labels(plain, *as_in_a_sheet) == ([True] * 20, True)
    assert labels(plain, of_both) == ([True] * 10 + [None] * 10, False)
    assert {each.correct for each in labels_by_id([plain]).values()} == {None}


def test_a_persons_labels_overrule_a_flattering_judge():
    assert calibrate(judged(verdicts(1000), says=lambda row: True), max_error=0.3).threshold == 0
    profile = calibrate(judged(verdicts(1000), 300, says=lambda row: True), max_error=0.3)

    assert profile.threshold == calibrate(verdicts(1000)[:300], max_error=0.3).threshold > 0.4
    assert "judge" not in profile.promise
    assert (profile.measured["labels"], profile.measured["judged"]) == (300, 1000)


def test_a_good_judge_lets_more_pass_and_its_file_joins_the_persons(tmp_path):
    rows = verdicts(2000)
    files = [write(tmp_path / "judged.jsonl", judged(rows)), tmp_path / "sheet.csv"]
    files[1].write_text("ID;Correct\r\n" + "".join(f"{row['id']};{row['correct']}\r\n" for row in rows[:150]))
    profile = calibrate(files, max_error=0.3)

    assert profile == calibrate(judged(rows, 150), max_error=0.3)
    assert profile == calibrate([write(tmp_path / "log.jsonl", verdicts(2000, correct=None)), *files], max_error=0.3)
    assert 0.4 < profile.threshold < calibrate(rows[:150], max_error=0.3).threshold


@pytest.mark.parametrize(
    ("rows", "goal", "said"),
    [
        (judged(sorted(verdicts(600), key=lambda row: row["correct"]), 100), "max_error", "no random part"),
        (judged(verdicts(9)) + judged(verdicts(9, 1), model="other"), "max_error", "judges 'big' and 'other'"),
        (verdicts(9), "max_served_error", "no row has an answer of the reroute target"),
        ([row | {"shadow": False} for row in with_target(verdicts(9))], "max_served_error", "no row has an answer"),
        ([row | {"reroute_correct": None} for row in with_target(verdicts(9))], "max_served_error", "9 rows have one"),
        (verdicts(9, correct=None), "max_error", "at least 8, and --plan"),
    ],
)
def test_labels_that_cannot_carry_the_promise_are_refused(rows, goal, said):
    with pytest.raises(ValueError, match=said):
        calibrate(rows, **{goal: 0.3})


@pytest.mark.parametrize("read", [read_answers, labels_by_id])
def test_a_sheet_that_nobody_filled_in_is_named(tmp_path, caplog, read):
    log, rows = tmp_path / "judged.jsonl", judged(verdicts(3))
    write_sheet(blank := tmp_path / "blank.csv", rows)
    write_sheet(filled := tmp_path / "filled.csv", judged(verdicts(3), 1))
    (empty := tmp_path / "empty.csv").touch()
    read([write(log, rows), blank, filled, empty])

    assert caplog.messages == [f"sar-guard: {path} has no label under `correct`" for path in (blank, empty)]


@pytest.mark.usefixtures("no_page")
def test_the_command_counts_the_tries(tmp_path):
    def attempt(rows, *flags):
        path = write(tmp_path / "v.jsonl", rows)
        result = run("calibrate", path, "--max-error", 0.15, "-o", tmp_path / "p.json", *flags)
        return result.stdout if result.exit_code else Profile.load(tmp_path / "p.json")

    rows = verdicts(2000)
    assert "calibrate again as attempt 2" in attempt(rows[:20])
    assert attempt(rows) == attempt(rows) == calibrate(rows, max_error=0.15, attempt=2)
    assert attempt(rows).threshold > calibrate(rows, max_error=0.15).threshold
    assert "attempt" not in attempt(verdicts(2500, seed=1)).measured
    assert attempt(rows, "--attempt", 3).measured["attempt"] == 3


ROWS = verdicts(600)
WITHHELD = verdicts(500, seed=2, correct=None, action="abstain")


def labelled_up_to(count):
    return ROWS[:count] + [row | {"correct": None} for row in ROWS[count:]] + WITHHELD


@pytest.mark.parametrize(
    ("first", "then", "attempt"),
    [
        (ROWS[:100], ROWS[20:300], 2),
        (ROWS[:300], ROWS[:100], 2),
        (judged(ROWS, 100), ROWS[:200], 2),
        (labelled_up_to(100), labelled_up_to(170), 2),
        (ROWS[:100], ROWS[90:300], 1),
    ],
    ids=["some dropped", "fewer", "without the judge", "beside withheld answers", "a fresh sample"],
)
def test_a_try_is_known_again_whatever_else_has_changed(tmp_path, first, then, attempt):
    def ledger(rows):
        return Ledger(tmp_path, "claim", sample_of(read_answers(rows)).rows)

    ledger(first).note(1)
    assert ledger(then).attempt == attempt
    ledger(then).note(attempt)
    assert (ledger(first).attempt, ledger(then).attempt, ledger(then).next_attempt) == (1, attempt, attempt + 1)


@pytest.mark.usefixtures("no_page")
def test_a_plan_allows_for_the_tries_so_far_and_for_a_short_log(tmp_path, monkeypatch):
    monkeypatch.setattr("sar_guard.offline.calibration.label_plan.SIZES", (10, 500))
    monkeypatch.setattr("sar_guard.offline.calibration.label_plan._DRAWS", 20)
    command = ["calibrate", write(tmp_path / "v.jsonl", verdicts(40)), "--max-error", 0.3, "-o", tmp_path / "p.json"]
    run(*command)
    said = run(*command, "--plan").stdout

    assert "As attempt 2, this goal takes at least 12 labels" in said
    assert re.search(r" 10 +slight\n", said)
    assert "The files hold only 40" in said


@pytest.mark.parametrize(("sure", "why"), [(0, "the best threshold is about 30.0%"), (2, "at most 2% of the answers")])
def test_a_plan_for_a_bound_out_of_reach_gives_no_chances_of_luck(tmp_path, monkeypatch, sure, why):
    monkeypatch.setattr("sar_guard.offline.calibration.label_plan.SIZES", (50,))
    rows = verdicts(100, estimator="sar_auto", correct=None, confidence=0.7)
    log = write(tmp_path / "log.jsonl", [row | {"confidence": 0.9} for row in rows[:sure]] + rows[sure:])
    said = run("calibrate", log, "--max-error", 0.25, "--plan", "-o", tmp_path / "p.json").stdout

    assert why in said
    assert "Chance to certify" not in said


def test_the_plan_forecasts_what_labelling_then_gives(tmp_path, monkeypatch):
    monkeypatch.setattr("sar_guard.offline.calibration.label_plan.SIZES", (50, 200, 500))
    log = write(tmp_path / "log.jsonl", verdicts(3000, estimator="sar_auto", correct=None))
    said = run("calibrate", log, "--max-error", 0.2, "--plan", "-o", tmp_path / "p.json").stdout
    chance, passed = (int(each) / 100 for each in re.search(r" 500 +(\d+)% +(\d+)%", said).groups())
    found = [calibrate(verdicts(500, seed), max_error=0.2).measured["passed"] for seed in range(5)]

    assert "at least 12 labels" in said
    assert (chance > 0.8, list(tmp_path.iterdir())) == (True, [log])
    assert passed == pytest.approx(np.median(found), abs=0.06)
    assert "unlikely to certify" in run("calibrate", log, "--max-error", 0.01, "--plan", "-o", tmp_path / "p").stdout


def test_a_bound_on_all_that_is_served_counts_the_targets_errors():
    rows = with_target(verdicts(2000))
    profile = calibrate(rows, max_served_error=0.2)
    served = [row["correct" if row["confidence"] >= profile.threshold else "reroute_correct"] for row in rows]

    assert "all answers served, rerouted ones included" in profile.promise
    assert 0.17 < profile.measured["error_of_served"] == pytest.approx(1 - np.mean(served))
    assert profile.measured["error_of_served"] < 0.2
    assert profile.conditions.reroute_model == "large"
    assert calibrate(judged(rows, 300), max_served_error=0.2).measured["passed"] > 0.4
    for hopeless in (
        with_target(verdicts(500), right=0.5),
        with_target(verdicts(500), error="HTTP 500"),
        with_target(verdicts(300) + verdicts(100, status="failed", confidence=None), right=1),
    ):
        with pytest.raises(CannotCertifyError):
            calibrate(hopeless, max_served_error=0.2)


def test_what_a_reroute_mends_is_measured():
    costs = {"wrong": 10, "abstain": 9, "reroute": 1}
    measured, assumed = (calibrate(rows, costs=costs) for rows in (with_target(verdicts(3000), 0.7), verdicts(3000)))

    assert measured.measured["reroute_fixes"] == pytest.approx(0.7, abs=0.04)
    assert measured.measured["reroute_breaks"] == pytest.approx(0.3, abs=0.04)
    assert (measured.threshold, assumed.threshold) == pytest.approx((0.6, 0.9), abs=0.04)
    assert ["always right" in each.promise for each in (measured, assumed)] == [False, True]
