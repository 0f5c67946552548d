"""`sar-guard report`, and the sheet's way back to `calibrate`."""

import csv
import io
import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from sar_guard import Profile, calibrate
from sar_guard.offline.reports.random_sample import RandomSample
from sar_guard.policy.decision import CUT_OFF
from tests.support.browser import MARKUP, opened
from tests.support.evaluating import write
from tests.support.labelled import run, verdicts

FORMULAS = ['=HYPERLINK("x")', "+1", "-2+3", "@SUM(A1)", "\t=1", " =1", "1/2", "TRUE"]


def logged(count, **fields):
    start, rows = datetime(2026, 3, 1, tzinfo=UTC), verdicts(count, **fields)
    for index, row in enumerate(rows):
        action = "pass" if row["confidence"] >= 0.5 else "reroute" if row["confidence"] >= 0.2 else "abstain"
        row |= {"time": (start + timedelta(minutes=index)).isoformat(), "model": "small", "tags": [f"t{index % 2}"]}
        row |= {"status": "confident" if action == "pass" else "uncertain", "action": action, "shadow": True}
        row |= {"question": f"Café {index}?", "answer": "right" if row.pop("correct") else "wrong"}
        row |= {"timings": {"sampling": 0.25, "scoring": 0.25}, "usage": {"input_tokens": 10, "output_tokens": 20}}
    return rows


def exported(folder, rows, *flags):
    log, sheet = write(folder / "log.jsonl", rows), folder / "sheet.csv"
    assert run("report", log, "-o", folder / "r.html", "--export", sheet, *flags).exit_code == 0
    return list(csv.reader(io.StringIO(sheet.read_text(encoding="utf-8-sig"))))


@pytest.mark.parametrize(
    ("encoding", "delimiter", "words", "title"),
    [
        ("utf-8-sig", ",", ("yes", "no"), ""),
        ("cp1252", ";", ("WAHR", "FALSCH"), "Labels, März\r\n\r\n"),
        ("utf-16", "\t", ("TRUE", "FALSE"), ""),
        ("utf-8", ",", ("1", "0"), ""),
    ],
)
def test_the_sheet_comes_back_from_a_spreadsheet(tmp_path, encoding, delimiter, words, title):
    rows = logged(300)
    header, *cells = exported(tmp_path, rows)
    with (path := tmp_path / "back.csv").open("w", encoding=encoding, newline="") as file:
        file.write(title)
        labelled = (["1,23E+31", *row[1:3], words[row[2] == "wrong"], *row[4:]] for row in cells)
        csv.writer(file, delimiter=delimiter).writerows([[name.title() for name in header], *labelled])

    assert run("calibrate", path, "--max-error", 0.3, "-o", tmp_path / "p.json").exit_code == 0
    found, expected = (
        Profile.load(tmp_path / "p.json"),
        calibrate([row | {"correct": row["answer"]} for row in rows], max_error=0.3),
    )
    assert (found.threshold, found.conditions, found.spread) == (
        expected.threshold,
        expected.conditions,
        expected.spread,
    )


def test_a_log_with_no_threshold_says_so_and_what_the_profile_would_pass(tmp_path):
    rows = verdicts(200, correct=None)
    rows[0] |= {"status": "skipped", "kind": "small_talk", "confidence": None}
    rows[1] |= {"reason": CUT_OFF, "confidence": 0.99}
    (profile := calibrate(rows, coverage=0.4)).save(path := tmp_path / "p.json")

    said = run("report", write(tmp_path / "log.jsonl", rows), "--profile", path, "-o", tmp_path / "r.html").stdout

    for text in (said, (tmp_path / "r.html").read_text()):
        assert "199 were scored by a guard with no threshold" in text
        assert f"{profile.measured['passed']:.1%} would pass" in text


def test_report_stops_early_where_calibrate_does_and_the_sheet_keeps_the_logged_confidence(tmp_path):
    rows = verdicts(1000, estimator="sar_auto", correct=None, shadow=True, conditions={"adaptive": "auto", "blend": 1})
    for row in rows[::2]:
        row["stages"] = [[0.5, 0.01, 0.99], [0.97, 0.95, 0.99]]
    log, path, sheet = write(tmp_path / "log.jsonl", rows), tmp_path / "p.json", tmp_path / "sheet.csv"
    (profile := calibrate(log, coverage=0.7)).save(path)

    said = run("report", log, "--profile", path, "-o", tmp_path / "r.html", "--export", sheet).stdout

    assert sum(row["confidence"] >= profile.threshold for row in rows) < 500
    assert (f"{profile.measured['passed']:.1%} would pass" in said, "No drift" in said) == (True, True)
    exported = [json.loads(row["record"]) for row in csv.DictReader(io.StringIO(sheet.read_text("utf-8-sig")))]
    assert {row["confidence"] for row in exported} <= {row["confidence"] for row in rows}


def test_formulas_stay_text(tmp_path):
    rows = [row | {"question": text, "answer": text, "id": text} for row, text in zip(logged(8), FORMULAS, strict=True)]
    _, *cells = exported(tmp_path, rows)

    assert {tuple(row[:3]) for row in cells} == {(f"'{text}", *[f"'{text.strip()}"] * 2) for text in FORMULAS}


def test_the_sample_is_uniform_and_a_sheet_is_never_overwritten(tmp_path):
    rows, firsts, all_chosen = verdicts(5) + logged(10)[5:], Counter(), Counter()
    for seed in range(2000):
        sample = RandomSample(3, seed)
        for row in rows:
            sample.offer(row)
        firsts[sample.records[0]["id"]] += 1
        all_chosen.update({row["id"] for row in sample.records})
    assert all(150 < firsts[row["id"]] < 250 and 520 < all_chosen[row["id"]] < 680 for row in rows)

    assert len(exported(tmp_path, logged(50), "--sample", 7)) == 8
    again = run("report", tmp_path / "log.jsonl", "-o", tmp_path / "r.html", "--export", tmp_path / "sheet.csv")
    assert (again.exit_code, "may hold labels" in again.stderr) == (2, True)


def test_a_torn_line_is_left_out_with_a_warning(tmp_path, caplog):
    rows = verdicts(300)
    write(path := tmp_path / "log.jsonl", rows)
    path.write_text(path.read_text() + json.dumps(rows[0])[:70])
    result = run("report", path, "-o", tmp_path / "r.html")

    assert (result.exit_code, result.stdout[:12]) == (0, "300 records:")
    assert "line 301 is left out" in result.stderr
    assert calibrate(path, max_error=0.4).measured["labels"] == 300
    assert "line 301 of a log is not whole" in caplog.text


@pytest.mark.parametrize(
    "change",
    [{"confidence": "high"}, {"confidence": 7}, {"time": "noon"}, {"usage": 3}, {"version": 2}, {"status": []}],
)
def test_a_bad_record_is_left_out_and_a_log_of_nothing_else_is_refused(tmp_path, change):
    good, bad = logged(1)[0], logged(1)[0] | change
    mixed = run("report", write(tmp_path / "a", [bad, good]), "-o", tmp_path / "r.html")

    assert (mixed.exit_code, "line 1 is left out" in mixed.stderr) == (0, True)
    assert run("report", write(tmp_path / "b", [bad]), "-o", tmp_path / "r.html").exit_code == 2


@pytest.mark.browser
def test_the_page_in_a_real_browser(tmp_path):
    calibrate(verdicts(400, seed=1), max_error=0.3).save(tmp_path / "p.json")
    rows = logged(1000)
    for row in rows[700:]:
        row["confidence"] /= 3
    rows[0] |= {
        "confidence": 0.0,
        "question": MARKUP,
        "answer": MARKUP,
        "model": MARKUP,
        "tags": [MARKUP],
        "id": MARKUP,
    }
    rows[1] |= {"status": "failed", "confidence": None, "reason": MARKUP}
    logs = write(tmp_path / "log", rows[500:]), write(tmp_path / "log.1", rows[:500])
    run("report", *logs, "-o", tmp_path / "r.html", "--profile", tmp_path / "p.json")

    with opened(tmp_path / "r.html") as (page, events):
        assert [event for event in events if not event.startswith("data:")] == [page.url]
        assert min(page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")) > 300
        assert page.locator("h4").all_inner_texts() == [
            "Confidence over time",
            "Rates over time",
            "Confidence",
            "Cost over time",
        ]
        whole = page.locator("tr:has(bdi:text-is('All')) td").all_inner_texts()
        abstained = sum(row["action"] == "abstain" for row in rows) / 1000
        assert (whole[0], whole[4], *whole[-3:]) == ("1,000", f"{abstained:.1%}", "0.1%", "0.50", "20")
        assert page.locator("#by-tag tbody th").all_inner_texts()[:2] in (["t0", "t1"], ["t1", "t0"])
        assert re.search(r"differed .* at 2026-03-01 1[123]:.*still does", page.locator("#drift").inner_text())
        assert page.locator("#least-confident tbody tr").first.inner_text().count(MARKUP) == 2
        assert page.locator("script, td img, th img").count() == 0
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
