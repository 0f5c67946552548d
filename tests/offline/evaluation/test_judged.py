import pytest

from tests.support.evaluating import evaluate, labelled, write
from tests.support.judging import refusal, serve_judge

ROWS = [row | {"question": f"Question {row['id']}?"} for row in labelled(8)]
JUDGE = ("--estimator", "pe", "--judge-url", "http://127.0.0.1/v1")


@pytest.fixture
def judge(monkeypatch):
    fake = serve_judge(monkeypatch)
    fake.reply = lambda body: "Yes" if "Oslo" in body["messages"][-1]["content"] else "No"
    return fake


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("sar_guard.offline.reports.evaluation.render", lambda results: "")


def test_a_judge_takes_the_place_of_the_rule_and_is_named(judge, tmp_path):
    result, results = evaluate(tmp_path, write(tmp_path / "set.jsonl", ROWS), *JUDGE)
    [found] = results["sets"]

    assert [(row["correct"], row["judge"]) for row in found["answers"]] == [(not row["correct"], "big") for row in ROWS]
    assert (result.exit_code, found["correctness"], found["judges"]) == (0, {"judge": 8}, ["big"])
    assert "model-labelled by big" in result.stdout
    assert "model-labelled by big" in (tmp_path / "out/report.html").read_text()


def test_a_rerun_asks_only_for_what_failed(judge, tmp_path, no_page):
    path, rule = write(tmp_path / "set.jsonl", ROWS), judge.reply
    odd = {"Question 1?": refusal(500, "down"), "Question 2?": "Hm"}
    judge.reply = lambda body: next((v for k, v in odd.items() if k in body["messages"][-1]["content"]), rule(body))
    result, results = evaluate(tmp_path, path, *JUDGE)
    assert (result.exit_code, len(results["sets"][0]["left_out"])) == (1, 2)

    odd.clear()
    [left_out] = evaluate(tmp_path, path, *JUDGE)[1]["sets"][0]["left_out"]
    assert (left_out.startswith("line 3: the judge gave no label"), len(judge.bodies)) == (True, 9)


def test_stored_labels_of_a_judge_come_after_a_persons_and_before_a_rule(tmp_path, no_page):
    rows = [row | {"judge": {"model": "big", "correct": True if row["id"] < 6 else None}} for row in ROWS]
    path = write(tmp_path / "set.jsonl", [*rows[:2], *(row | {"correct": None} for row in rows[2:])])

    def rules(*flags):
        return evaluate(tmp_path, path, "--estimator", "pe", *flags)[1]["sets"][0]["correctness"]

    assert rules() == {"label": 2, "judge": 4, "rouge-l": 2}
    assert rules("--correctness", "judge") == {"judge": 6}


@pytest.mark.parametrize(
    ("flags", "cause"), [(["--correctness", "judge"], "--judge-model"), ([*JUDGE, "--correctness", "exact"], "one or")]
)
def test_flags_that_do_not_fit_are_refused(tmp_path, flags, cause):
    result, _ = evaluate(tmp_path, write(tmp_path / "set.jsonl", ROWS), *flags)
    assert (result.exit_code, cause in result.stderr) == (2, True)
