"""Programs that follow a release's docs keep working, and the files that it stored still open."""

import json
import re
import shutil
from pathlib import Path

import pytest

from sar_guard import Profile, Record, calibrate, collect
from tests.released import release
from tests.released.release import STORED, lines
from tests.support.labelled import run

EXPECTED = json.loads((STORED / "expected.json").read_text())
TRACES = lines(STORED / "traces.jsonl")
CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"


@pytest.fixture(autouse=True)
def among_copies(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def lost(old, new, place=""):
    """The places of `old` that `new` lacks or has changed. Keys may be added."""
    if isinstance(old, dict) and isinstance(new, dict):
        kept = old.keys() - {"milliseconds"}
        return [each for key in kept for each in lost(old[key], new.get(key, "gone"), f"{place}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for at, item in enumerate(old) for each in lost(item, new[at], f"{place}[{at}]")]
    return [] if new == (pytest.approx(old) if isinstance(old, float) else old) else [place]


def test_a_name_or_flag_is_gone_only_if_the_changelog_says_so():
    told = set(re.findall(r"[\w-]+", " ".join(re.findall("`[^`]+`", CHANGELOG.read_text()))))
    gone = set(Path("names.txt").read_text().splitlines()) - set(release.names())

    assert [name for name in gone if re.findall(r"[\w-]+", name)[-1] not in told] == []


def test_each_estimator_that_is_left_gives_the_same_confidences():
    assert sorted(lost(EXPECTED["confidences"], release.confidences(TRACES))) == [".sentence_nll", ".sentences"]


@pytest.mark.parametrize("name", ["profile.json", "profile_of_structures.json"])
def test_a_profile_is_saved_again_whole(name):
    Profile.load(name).save("again.json")
    assert lost(json.loads(Path(name).read_text()), json.loads(Path("again.json").read_text())) == []


def test_a_profile_decides_as_it_did():
    assert lost(EXPECTED["under_profile"], release.under_profile(TRACES)) == []


def test_a_log_is_read_whole_and_reported():
    log = lines("log.jsonl")

    assert lost(log, [json.loads(Record(**row).line()) for row in log]) == []
    assert run("report", "log.jsonl").stdout.startswith("30 records")


def test_a_label_sheet_gives_the_same_threshold():
    release.label_sheet("sheet.csv", "labelled.csv")
    profile = calibrate("labelled.csv", max_error=0.3, confidence_level=0.867)  # The changelog's upgrade step.
    assert profile.threshold == EXPECTED["threshold_of_sheet"]


def test_new_results_hold_all_that_the_stored_ones_do():
    run(*release.EVAL, "-o", "new", "--cache", "cache")

    old, new = (json.loads(Path(name).read_text()) for name in ("results.json", "new/results.json"))
    assert lost(old, new) == []


def test_a_recording_is_resumed(upstream):
    before = lines("recording.jsonl")

    run(*release.RECORD, "--base-url", upstream.url, "-o", "recording.jsonl")

    *kept, added = lines("recording.jsonl")
    assert (kept, added["question"], added.keys()) == (before, "Who?", before[0].keys())


@pytest.mark.parametrize("name", ["responses.jsonl", "table.csv"])
def test_a_comparison_comes_out_the_same(name):
    assert lost(EXPECTED[Path(name).stem], release.compared(name)) == []


def test_collecting_goes_on_from_stored_responses():
    asked = []
    systems = dict.fromkeys(("old", "new"), lambda prompt: asked.append(prompt) or "Lima")

    assert len(collect(systems, list("abcdefg"), runs=3, path="responses.jsonl")) == 42
    assert asked == ["g"] * 6
