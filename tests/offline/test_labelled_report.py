"""What `sar-guard report` makes of kinds, labels and the reroute target's answers."""

import csv
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from sar_guard import Profile
from sar_guard.offline.labels import JudgeLabel, Labels, labels_in
from sar_guard.offline.reports.labelled_log import LabelledLog
from sar_guard.offline.reports.monitoring import Summary, render
from sar_guard.offline.reports.prices import read_prices
from sar_guard.policy.decision import CUT_OFF, REFUSED
from sar_guard.telemetry.drift import spread_of
from tests.support.browser import MARKUP, opened
from tests.support.evaluating import write
from tests.support.labelled import run, verdicts

PRICES = ["small=1", "large=20/40"]


def tokens(read, written):
    return {"requests": 1, "input_tokens": read, "output_tokens": written}


def shadowed(count, seed=0):
    """The judge finds a draft right with the probability of its confidence, and nine in ten of the target's answers."""
    start, rows = datetime(2026, 3, 1, tzinfo=UTC), verdicts(count, seed, estimator="sar_auto", shadow=True)
    for index, row in enumerate(rows):
        row |= {"time": (start + timedelta(minutes=index)).isoformat(), "model": "small", "answer": "Paris"}
        row |= {"kind": "prose" if index % 4 == 0 else "fact", "sentences": [{"start": 0, "end": 5 + index % 50}]}
        row |= {"answer_usage": tokens(10, 10), "usage": tokens(10, 50)}
        row["reroute"] = {"model": "large", "usage": tokens(10, 20)}
        row["judge"] = {"model": "wise", "correct": row.pop("correct"), "reroute_correct": index % 10 > 0}
    return rows


def profile_of(rows):
    columns = [row["kind"] for row in rows], [row["sentences"][-1]["end"] for row in rows]
    spread = spread_of(np.array([row["confidence"] for row in rows]), *columns)
    return Profile(threshold=0.5, estimator="sar_auto", conditions={}, p_correct=None, spread=spread)


PROFILE = profile_of(shadowed(500, seed=1))


def summary(rows, prices=PRICES, profile=PROFILE):
    log = LabelledLog({}, profile=profile)
    for row in rows:
        log.add(row)
    return Summary(log, read_prices(prices))


def said(*arguments, **options):
    return "\n".join(summary(*arguments, **options).lines())


def test_the_cascade_pays_for_the_draft_the_guard_and_the_target():
    rows = shadowed(400)
    rerouted = np.mean([row["confidence"] < 0.5 for row in rows])
    right = np.mean([row["judge"]["reroute_correct" if row["confidence"] < 0.5 else "correct"] for row in rows])
    found = summary(rows).rerouting

    assert (found.cascade.always_small.cost, found.cascade.always_large) == (20, (1000, 0.9))
    assert found.comparisons[0].cascade == pytest.approx((20 + 60 + 1000 * rerouted, right))
    assert re.search(r"judge wise.*\n.*profile's threshold 0.5.*same cost. Rerouting pays", said(rows))


def test_a_second_opinion_has_its_own_price_and_missing_tokens_the_mean():
    second = {"inquiries": {"second_opinion": {"model": "large", "usage": tokens(5, 5)}}}
    rows = [row | {"trace": second} for row in shadowed(40)]
    rows[0] |= {"answer_usage": None}
    found = summary(rows).rerouting

    assert (set(found.cascade.guard_costs), set(found.cascade.small_costs)) == ({50 + 300}, {20})
    assert "In 1 of the calls a count" in found.notes[0]
    assert "could not be used" in said([row | {"answer_usage": None} for row in rows])


def test_it_says_when_rerouting_does_not_pay():
    rows = shadowed(400)
    backwards = [row | {"confidence": 1 - row["confidence"]} for row in rows]

    assert "does not pay: it costs more than always large" in said(rows, ["small=1", "large=3"])
    assert "does not pay: random routing does at least as well" in said(backwards)


def test_without_prices_or_a_profile_it_compares_at_fixed_shares():
    text = said(shadowed(400), [], None)

    assert re.findall(r"reroutes (\S+)%.*same share", text) == ["10.0", "25.0", "50.0"]
    assert ("--price" in text, "pays" in text) == (True, False)


def test_replies_count_as_they_would_be_served():
    rows = shadowed(40)
    rows[0] |= {"status": "skipped", "confidence": None, "kind": "small_talk"}
    rows[1] |= {"confidence": 0.99, "reason": CUT_OFF}
    rows[2] |= {"confidence": 0.0, "reason": REFUSED}
    rows[3] |= {"status": "failed", "confidence": None}
    rows[4] |= {"shadow": False, "action": "reroute"}
    rows[39] |= {"reroute": {"model": "large", "error": "HTTP 500"}, "judge": {"model": "wise", "correct": True}}
    cascade = summary(rows).rerouting.cascade

    np.testing.assert_equal(cascade.confidences[:5], [np.inf, -1, -1, np.nan, rows[5]["confidence"]])
    assert (len(cascade.confidences), cascade.large_is_right[-1], cascade.large_costs[-1]) == (39, False, 0)


@pytest.mark.parametrize(("count", "labeller", "calls"), [(99, "judge", 300), (100, "person", 100)])
def test_a_persons_labels_count_where_there_are_enough(count, labeller, calls):
    rows = shadowed(300)
    for row in rows[:count]:
        row |= {"correct": "no", "reroute_correct": "yes"}
    found = summary(rows).rerouting

    assert (found.labeller, len(found.cascade.confidences)) == (labeller, calls)
    assert "cannot be told yet" in said(rows[:29])


def test_a_target_that_gave_no_answer_does_not_outweigh_those_that_lack_a_label():
    rows = shadowed(200)
    for row in rows[:20]:
        row["reroute"] = {"error": "timed out"}
    for index, row in enumerate(rows):
        row["judge"]["reroute_correct"] = True if index >= 110 else None

    assert summary(rows).rerouting.cascade.always_large.accuracy == 0.9


def test_it_says_what_its_figures_leave_out():
    rows = shadowed(40)
    rows[0]["judge"]["correct"] = rows[1]["judge"]["reroute_correct"] = rows[2]["judge"]["reroute_correct"] = None
    rows[2]["reroute"] = {"error": "timed out"}
    found = summary(rows, profile=PROFILE.model_copy(update={"abstain_below": 0.2}))

    assert "on 2 calls the judge could not tell" in "".join(found.labelled.cautions())
    assert "abstains below 0.2, but here those calls count as rerouted" in found.rerouting.notes[-1]


def test_the_opening_sentences_stand_apart(monkeypatch):
    monkeypatch.setattr("sar_guard.offline.reports.monitoring._plots", lambda *_: [])
    rows = shadowed(4)
    rows[0] |= {"status": "skipped", "confidence": None}

    page = render(summary(rows), [])

    assert ("would have done. 3 were scored" in page, "would pass. 25.0% had nothing to score." in page) == (True, True)


def test_no_sheet_is_written_under_the_name_of_a_workbook(tmp_path):
    log, book = write(tmp_path / "log.jsonl", shadowed(1)), tmp_path / "s.xlsx"

    assert "name it" in run("report", log, "-o", tmp_path / "r.html", "--export", book).stderr
    assert "name it" in run("label", log, "-o", book, "--base-url", "http://127.0.0.1/v1").stderr
    assert list(tmp_path.iterdir()) == [log]


def test_a_sheet_in_place_of_a_log_is_sent_to_its_flag(tmp_path):
    assert "give it with --labels" in run("report", tmp_path / "sheet.csv", "-o", tmp_path / "r.html").stderr


def test_errors_are_told_by_kind_and_by_labeller_and_only_of_drafts_that_were_seen():
    rows = shadowed(12)
    for index, row in enumerate(rows):
        row |= {"confidence": 0.9 if index < 6 else 0.1, "judge": {"model": "wise", "correct": True}}
        row["correct"] = index not in (0, 7, 8)
    rows[10] |= {"shadow": False, "action": "abstain"}
    rows[11]["correct"] = None
    (person, whole, kinds), (judge, judged, _) = summary(rows).errors

    assert (person, whole.of_all[:2], whole.of_passed[:2]) == ("person", (10, 0.3), (6, 1 / 6))
    assert whole.of_all[2:] == pytest.approx((0.0667, 0.6525), abs=1e-4)
    assert (kinds["prose"].of_all[:2], kinds["prose"].of_passed[:2]) == ((3, 2 / 3), (2, 0.5))
    assert (judge, judged.of_all[:2]) == ("judge", (11, 0))


def test_refusals_are_no_drift_since_the_profile_leaves_them_out():
    rows = shadowed(600)
    for row in rows[::3]:
        row |= {"confidence": 0.0, "reason": REFUSED}

    assert summary(rows).drift.said == "No drift from the profile was found in 400 records."


@pytest.mark.parametrize(("action", "is_drift"), [("pass", True), ("trim", False)])
def test_shorter_replies_are_drift_unless_the_guard_shortened_them(action, is_drift):
    rows = [row | {"action": action, "sentences": [{"start": 0, "end": 3}]} for row in shadowed(100)]

    assert ("Their length differed" in summary(rows).drift.by_kind["fact"].said) == is_drift


def test_a_sample_is_drawn_among_the_judged_and_a_larger_one_begins_with_it(tmp_path):
    rows = shadowed(200)
    judged = write(tmp_path / "judged.jsonl", rows[::2])
    log = write(tmp_path / "log.jsonl", [row | {"judge": None} for row in rows])
    (table := tmp_path / "labels.csv").write_text("id,correct\nv0,no\nv1,yes\nstray,yes\n")

    def exported(size, *sources):
        sheet = tmp_path / f"{size}.csv"
        result = run("report", *sources, "-o", tmp_path / "r.html", "--export", sheet, "--sample", size, "--seed", 1)
        with sheet.open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file)), result

    small, _ = exported(20, judged)
    large, result = exported(150, log, "--labels", judged, "--labels", table)

    assert [row["id"] for row in large[:20]] == [row["id"] for row in small]
    assert {row["id"] for row in large} == {row["id"] for row in rows[::2]}
    assert re.search(r"a person: 50.0% .* of 2 answers", result.stdout)
    assert "no log has 1 of the labelled ids, such as 'stray'" in result.stderr


def test_the_sampled_records_carry_the_labels_that_were_given():
    judge = JudgeLabel(model="wise", correct=False)
    log = LabelledLog({"v0": Labels(True, None, judge)}, sample_size=5)
    for row in shadowed(3):
        log.add(row | {"judge": None})

    assert [labels_in(row) for row in log.sample] == [(True, None, judge)]


def test_a_record_that_comes_twice_has_one_label():
    log = LabelledLog({})
    for row in shadowed(10) * 2:
        log.add(row)

    assert (len(log.calls), next(log.cautions())[:21]) == (10, "10 records come twice")


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        ({}, ["--price", "small"], "MODEL=IN/OUT"),
        ({}, ["--price", "small=nan"], "MODEL=IN/OUT"),
        ({}, ["--price", "small=1/2/3"], "MODEL=IN/OUT"),
        ({}, ["--price", "small=1", "--price", "small=2"], "two prices"),
        ({}, ["--price", "small=1"], "'large' has no price"),
        ({}, ["--labels", "missing.csv"], "missing.csv"),
        ({"correct": "perhaps"}, [], "line 1: the label 'perhaps'"),
        ({"judge": {"model": "wise", "correct": []}}, [], "line 1: judge.correct"),
        ({"reroute": {"usage": 3}}, [], "line 1: reroute.usage"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(tmp_path, change, flags, cause):
    log = write(tmp_path / "log.jsonl", [row | change for row in shadowed(40)])
    result = run("report", log, "-o", tmp_path / "r.html", *flags)

    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


@pytest.mark.browser
def test_the_page_names_the_kind_that_drifted_and_keeps_names_as_text(tmp_path):
    rows = shadowed(1000)
    for row in rows[500::4]:
        row["confidence"] /= 5
    rows[1] |= {"kind": MARKUP, "judge": {"model": MARKUP + "\x1b[2J", "correct": True}, "correct": False}
    PROFILE.save(tmp_path / "p.json")
    flags = ["--profile", tmp_path / "p.json", "--price", PRICES[0], "--price", PRICES[1]]
    result = run("report", write(tmp_path / "log", rows), "-o", tmp_path / "r.html", *flags)

    assert ("The kinds that drifted: prose." in result.stdout, "\x1b" in result.stdout) == (True, False)
    with opened(tmp_path / "r.html") as (page, events):
        assert page.locator("#by-kind .figures tbody th").all_inner_texts()[:2] == ["fact", "prose"]
        assert re.match(r"prose\s+Their confidence differed from", page.locator("#drift-by-kind tr").last.inner_text())
        assert page.locator("#drift-by-kind .caution").count() == 1
        assert page.locator("#errors-person tbody td").first.inner_text() == "1"
        assert page.locator("#errors-judge tbody td").first.inner_text() == "1,000"
        assert "against random routing at the same cost" in page.locator("#rerouting").inner_text()
        assert page.locator("#rerouting img").evaluate("image => image.naturalWidth") > 300
        assert [event for event in events if not event.startswith("data:")] == [page.url]
        assert page.locator("script, td img, th img, h3 img, p img").count() == 0
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
