"""Skipped replies in a promise and in an evaluation, and files that name an estimator which is gone."""

import csv
import json

import pytest

from sar_guard import CannotCertifyError, JsonLinesSink, Profile, SARGuard, calibrate, register_similarity
from sar_guard.testing import ScriptedSimilarity
from tests.released.release import STORED
from tests.support.evaluating import evaluate, write
from tests.support.labelled import run, verdicts
from tests.support.traces import trace

register_similarity("for-kinds", ScriptedSimilarity())

SCRIPTED = {"similarity": "for-kinds"}
GONE = ["fields", "fields:pe", "tool_calls", "sentences", "sentence_nll"]


def chat(*, is_small_talk_right):
    """100 right facts, 50 wrong ones, and 50 replies that are skipped."""
    rows = [trace(correct=True)] * 100 + [trace(*["Lyon"] * 5, answer="Paris", correct=False)] * 50
    rows += [trace(answer="You're welcome!", question="Thanks!", correct=is_small_talk_right)] * 50
    return [row | {"id": f"r{number}"} for number, row in enumerate(rows)]


def as_traces(rows, folder):
    return rows


def as_log(rows, folder):
    with SARGuard(sinks=[JsonLinesSink(path := folder / "log.jsonl", texts=True)], **SCRIPTED) as guard:
        for row in rows:
            guard.score(row)
    logged = map(json.loads, path.read_text().splitlines())
    return [record | {"correct": row["correct"]} for record, row in zip(logged, rows, strict=True)]


def as_sheet(rows, folder):
    as_log(rows, folder)
    run("report", folder / "log.jsonl", "-o", folder / "r.html", "--export", path := folder / "sheet.csv")
    labels = {row["id"]: "yes" if row["correct"] else "no" for row in rows}
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = [line | {"correct": labels[json.loads(line["record"])["id"]]} for line in csv.DictReader(file)]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, lines[0])
        writer.writeheader()
        writer.writerows(lines)
    return path


@pytest.mark.parametrize("stored", [as_traces, as_log, as_sheet])
def test_skipped_replies_count_as_served(stored, tmp_path):
    (right := tmp_path / "right").mkdir()
    profile = calibrate(stored(chat(is_small_talk_right=True), right), max_error=0.1, **SCRIPTED)

    assert (profile.estimator, profile.measured["labels"], profile.measured["skipped"]) == ("sar_auto", 200, 0.25)
    assert profile.measured["passed"] == 0.75
    with pytest.raises(CannotCertifyError):
        calibrate(stored(chat(is_small_talk_right=False), tmp_path), max_error=0.1, **SCRIPTED)


def test_a_refusal_counts_as_withheld():
    rows = [trace(correct=True)] * 100 + [trace(*["I don't know."] * 5, correct=False)] * 100
    assert calibrate(rows, max_error=0.1, **SCRIPTED).measured["passed"] == 0.5


@pytest.mark.parametrize("name", ["when", "answer"])
def test_a_profile_holds_only_with_the_functions_that_it_was_calibrated_with(name):
    function = {name: (lambda trace: None) if name == "when" else str.strip}
    with_it, without = (
        calibrate(chat(is_small_talk_right=True), coverage=0.5, **SCRIPTED, **f) for f in (function, {})
    )

    assert SARGuard(profile=with_it, **function).score(trace()).status == "confident"
    for settings in ({"profile": with_it}, {"profile": without, **function}):
        with pytest.raises(ValueError, match="give both the same"):
            SARGuard(**settings)


def test_a_profile_of_another_version_of_the_blend_is_refused():
    profile = calibrate(chat(is_small_talk_right=True), coverage=0.5, **SCRIPTED)
    older = profile.model_copy(update={"conditions": profile.conditions.model_copy(update={"blend": 0})})
    with pytest.raises(ValueError, match="blend"):
        SARGuard(profile=older)


def test_eval_breaks_its_results_down_by_kind(tmp_path):
    path = write(tmp_path / "t.jsonl", chat(is_small_talk_right=True)[::10])

    printed, results = evaluate(tmp_path, path, "--estimator", "sar_auto", "--threshold", 0.5)

    [found] = results["sets"]
    counts = {
        name: [kind[key] for key in ("rows", "right", "skipped", "auroc")] for name, kind in found["kinds"].items()
    }
    assert counts == {"small_talk": [5, 5, 5, None], "fact": [15, 10, 0, 1]}
    assert found["at_threshold"]["coverage"] == 0.75
    assert all("small_talk" in text for text in (printed.stdout, (tmp_path / "out" / "report.html").read_text()))


@pytest.mark.parametrize("name", GONE)
def test_a_file_that_names_a_deleted_estimator_loads_and_reports_but_guards_nothing(name, tmp_path):
    stored = json.loads((STORED / "profile.json").read_text()) | {"estimator": name}
    (path := tmp_path / "profile.json").write_text(json.dumps(stored))
    log = write(tmp_path / "log.jsonl", verdicts(30, estimator=name, time="2026-01-01T00:00:00Z"))

    assert Profile.load(path).estimator == name
    assert run("report", log, "--profile", path, "-o", tmp_path / "r.html").stdout.startswith("30 records")
    with pytest.raises(ValueError, match="calibrate again"):
        SARGuard(profile=path)


def without_logprobs(row):
    return row | {"answer": {"text": row["answer"]["text"]}}


@pytest.mark.parametrize("stored", [as_traces, as_log, as_sheet])
def test_a_promise_made_with_log_probabilities_does_not_cover_an_answer_without(stored, tmp_path):
    rows = chat(is_small_talk_right=True)
    profile = calibrate(stored([*map(without_logprobs, rows[:10]), *rows[10:]], tmp_path), max_error=0.1, **SCRIPTED)
    guard = SARGuard(profile=profile)

    assert profile.measured["passed"] == 0.7
    assert [guard.score(row).status for row in (rows[0], without_logprobs(rows[0]))] == ["confident", "failed"]


def test_a_profile_made_without_log_probabilities_reads_none():
    profile = calibrate(list(map(without_logprobs, chat(is_small_talk_right=True))), max_error=0.1, **SCRIPTED)
    assert SARGuard(profile=profile).score(trace()).evidence == ["samples"]


def test_a_profile_holds_for_its_own_refusals_and_entailment_model():
    rows = chat(is_small_talk_right=True)
    profile = calibrate(rows, max_error=0.1, **SCRIPTED)

    with pytest.raises(ValueError, match="the guard has refusals=False"):
        SARGuard(profile=profile, refusals=False)
    with pytest.raises(ValueError, match="calibrated with 'for-kinds'"):
        SARGuard(profile=profile, entailment="another")
    serving = calibrate(rows, max_error=0.1, refusals=False, **SCRIPTED)
    assert SARGuard(profile=serving, refusals=False).score(trace("I don't know.")).status == "skipped"


def test_eval_succeeds_without_log_probabilities_unless_a_named_estimator_needs_them(tmp_path):
    rows = [without_logprobs(row) for row in chat(is_small_talk_right=True)[::10]]
    (path := tmp_path / "t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = [path, "-o", tmp_path, "--similarity", "for-kinds", "--entailment", "for-kinds", "--cache", tmp_path]
    assert [run("eval", *flags, *more).exit_code for more in ([], ["--estimator", "cocoa"])] == [0, 1]
