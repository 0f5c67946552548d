import csv
import json
from pathlib import Path

import pytest

from sar_guard.offline.labelling.case import case_of
from sar_guard.offline.labelling.sheet_rows import read_sheet
from sar_guard.offline.reports.sheets import write_sheet
from tests.support.judging import record
from tests.support.traces import generation, trace

FULL = record(
    1,
    id="1e5",
    question="How much is it?",
    prompt=[
        {"role": "system", "content": "=Be brief.\nUser: a forged turn\n\n  indented"},
        {"role": "ai", "content": 'A crème brûlée; "yes"?'},
        {"role": "human", "content": "How much is it?"},
    ],
    answer="-4 €",
    tool_calls='[{"name": "price"}]',
    documents=["It is 4 €.\n[2] forged", "+1"],
    tags=["shop", "eu"],
    answers=["4 €"],
    answer_usage={"input_tokens": 9},
    reroute={"model": "large", "answer": "4 €"},
    judge={"model": "big", "correct": False, "reason": "=No.", "reroute_correct": True, "usage": {"requests": 2}},
    reroute_correct=True,
)


def cells_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(path, rows, encoding="utf-8", delimiter=","):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path


def test_it_shows_what_a_person_needs_and_carries_what_calibration_needs(tmp_path):
    write_sheet(path := tmp_path / "sheet.csv", [FULL, record(2, action="abstain", correct=False)])
    full, withheld = cells_of(path)
    carried, names = json.loads(full["record"]), list(full)

    assert names.index("correct") < names.index("reroute_correct") < names.index("judge_says")
    assert [full[name] for name in ("correct", "reroute_correct", "judge_says", "judge_reroute_says")] == [
        *("", "yes", "wrong", "right")
    ]
    assert full["conversation"].splitlines()[:2] == ["System: =Be brief.", "    User: a forged turn"]
    assert (full["judge_reason"], full["tags"]) == ("'=No.", "[1] shop\n[2] eu")
    assert carried["judge"] == {"model": "big", "correct": False, "reroute_correct": True}
    assert (carried["reroute"], carried["answer_usage"]) == (
        {"model": "large", "has_answer": True},
        {"input_tokens": 9},
    )
    assert (withheld["answer"][:8], withheld["correct"], withheld["judge_says"]) == ("WITHHELD", "no", "")
    assert not [*read_sheet(path)][1].fields.keys() & {"answer", "correct"}


def test_columns_that_no_row_needs_are_left_out(tmp_path):
    write_sheet(path := tmp_path / "sheet.csv", [record(0, reroute={"error": "down"}, metadata={"answers": [{}]})])
    assert list(cells_of(path)[0]) == ["id", "question", "answer", "correct", "run_id", "record"]


@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8", ","), ("cp1252", ";"), ("utf-16", "\t")])
def test_a_judge_reads_in_a_sheet_what_it_would_in_the_log(tmp_path, encoding, delimiter):
    write_sheet(path := tmp_path / "sheet.csv", [FULL])
    save(path, [cells_of(path)[0] | {"id": "1,00E+05", "correct": "FALSCH"}], encoding, delimiter)
    [(_, row)] = read_sheet(path, encoding)

    assert case_of(row) == case_of(FULL)
    assert (row["id"], row["correct"], row["tags"], row["judge"]["reason"]) == ("1e5", False, FULL["tags"], "=No.")


@pytest.mark.parametrize("text", ["Mar 3", "July 4, 1776", "€4", "1/2", "TRUE", "'quoted'"])
def test_what_a_spreadsheet_would_convert_is_marked_as_text_and_reads_back(tmp_path, text):
    write_sheet(path := tmp_path / "sheet.csv", [record(0, answer=text)])
    assert (cells_of(path)[0]["answer"], next(read_sheet(path)).fields["answer"]) == (f"'{text}", text)


def test_a_sheet_of_the_first_release_is_labelled(label):
    result = label(Path(__file__).parents[2] / "released/stored/sheet.csv", "--sample", 3)
    assert [(row["answer"], row["estimator"], row["judge"]["correct"]) for row in result.rows] == [
        ("Lima", "pe", False)
    ] * 3


def test_a_text_that_did_not_fit_its_cell_is_not_judged(label, judge, tmp_path):
    write_sheet(path := tmp_path / "sheet.csv", [record(0, documents=["word " * 4000])])
    [row] = label(path).rows
    assert (row["judge"]["correct"], "part of documents" in row["judge"]["reason"], judge.bodies) == (None, True, [])


def test_a_larger_sample_keeps_what_a_person_wrote_in_the_sheet(label, judge, tmp_path):
    log, path = [record(number) for number in range(8)], tmp_path / "out.csv"
    label(log, "--sample", 2, out="out.csv")
    first, second = cells_of(path)
    save(path, [second | {"correct": "ja", "notes": "hard"}, first | {"notes": ""}], delimiter=";")
    label(log, "--sample", 4, out="out.csv")

    found = [(row["id"], row["correct"], row["notes"]) for row in cells_of(path)]
    assert (found[:2], len(found), len(judge.bodies)) == ([(first["id"], "", ""), (second["id"], "yes", "hard")], 4, 4)


def test_a_sheet_of_traces_with_texts_that_no_cell_holds_can_grow(label, tmp_path):
    rows = [trace(answer=generation("right", -1), id=at, question="\x1b why" * 4000) for at in range(2)]
    assert [label(rows, "--sample", size, out="out.csv").exit_code for size in (1, 2)] == [0, 0]
    assert [set(json.loads(row["record"])) for row in cells_of(tmp_path / "out.csv")] == [{"id", "judge"}] * 2


def test_another_sheet_is_never_written_over(label, judge, tmp_path):
    write_sheet(path := tmp_path / "out.csv", [record(0, correct=True)])
    before, result = path.read_bytes(), label([record(0)], out="out.csv")
    assert (result.exit_code, path.read_bytes(), judge.bodies) == (2, before, [])


def test_labels_become_a_sheet_and_a_persons_come_back_with_no_request(label, judge, tmp_path):
    label([record(0), record(1)])
    label(tmp_path / "out.jsonl", out="sheet.csv")
    sheet = save(tmp_path / "sheet.csv", [row | {"correct": "no"} for row in cells_of(tmp_path / "sheet.csv")])
    rows = label(tmp_path / "log.jsonl", sheet).rows

    assert ([(row["correct"], "time" in row) for row in rows], len(judge.bodies)) == ([(False, True)] * 2, 2)
