import json
import tracemalloc
from collections import Counter

import pytest

from sar_guard.core.errors import ModelLoadError
from sar_guard.offline.labelling.sample import draw
from sar_guard.offline.labels import labels_in
from tests.support.evaluating import write
from tests.support.judging import record, refusal
from tests.support.labelled import run
from tests.support.traces import generation, trace

LOG = [record(number) for number in range(30)]


def ids(result):
    return [row["id"] for row in result.rows]


def test_each_line_is_the_whole_row_with_the_judges_label_beside_a_persons(label):
    rows = [record(0, correct="no", extra={"a": 1}), record(1), record(2, status="skipped", kind="tool_call")]
    result = label(rows)
    found = sorted(result.rows, key=lambda row: row["id"])

    assert [{key: value for key, value in row.items() if key != "judge"} for row in found] == rows[:2]
    assert [(each.correct, each.judge.correct, each.judge.reason) for each in map(labels_in, found)] == [
        (False, True, None),
        (None, False, "It is not so."),
    ]
    assert result.exit_code == 0
    assert "model-labelled by big" in result.stdout
    assert "2 requests, 200 tokens read and 4 written" in result.stdout


def test_a_reroutes_answer_has_its_own_request_and_a_withheld_draft_has_none(label, judge):
    rows = [
        record(1, reroute={"answer": "the right one"}),
        record(2, reroute={"answer": "the right answer"}),
        record(4, action="abstain"),
        record(6, action="reroute", answer=None, reroute={"answer": "a wrong one"}),
    ]
    found = {row["id"]: row["judge"] for row in label(rows).rows}

    assert {
        name: (each["correct"], each["reroute_correct"], each["usage"]["requests"]) for name, each in found.items()
    } == {"r1": (False, True, 2), "r2": (True, True, 1), "r4": (None, None, 0), "r6": (None, False, 1)}
    assert [prompt.count("Answer:") for prompt in judge.prompts] == [1] * 4


def test_a_killed_run_goes_on_and_a_larger_sample_adds_to_it(label, judge, tmp_path):
    whole = ids(label(LOG, "--sample", 12, out="whole.jsonl"))
    assert ids(label(LOG, "--sample", 5)) == whole[:5]
    (out := tmp_path / "out.jsonl").write_bytes(out.read_bytes()[:-40])
    judge.bodies.clear()

    assert ids(label(LOG[::-1], "--sample", 12)) == whole
    assert ids(label(LOG, "--sample", 3)) == whole
    assert len(judge.bodies) == 8


def test_the_sample_is_uniform_in_each_place():
    firsts, chosen = Counter(), Counter()
    for seed in range(2000):
        rows = draw(LOG[:10], 3, seed).rows
        firsts[rows[0]["id"]] += 1
        chosen.update(row["id"] for row in rows)
    assert all(150 < firsts[row["id"]] < 250 and 520 < chosen[row["id"]] < 680 for row in LOG[:10])


def test_a_large_log_is_not_held():
    tracemalloc.start()
    drawn = draw((record(number, answer=str(number) * 2000) for number in range(3000)), 5, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(drawn.rows), drawn.drawn_from, peak < 1e6) == (5, 3000, True)


def test_rows_that_a_log_has_gained_are_drawn_at_the_same_rate(label):
    grown = [record(number) for number in range(400)]
    label(LOG, "--sample", 10)
    more = ids(label(grown[:45], "--sample", 10))

    assert len(more) > 10
    assert set(more) == {row["id"] for row in draw(grown[:45], len(more), 0).rows}
    refused = label(grown, "--sample", 10)
    assert (refused.exit_code, "go on with --sample" in refused.stderr, ids(refused)) == (2, True, more)


@pytest.mark.parametrize(("flags", "cause"), [(["--model", "other"], "labels of big"), (["--seed", 1], "--seed 0")])
def test_one_file_holds_one_judge_and_one_draw(label, flags, cause):
    before, result = label(LOG, "--sample", 2), label(LOG, *flags)
    assert (result.exit_code, cause in result.stderr, result.rows) == (2, True, before.rows)


def test_a_file_of_something_else_is_left_as_it_is(label, tmp_path):
    write(tmp_path / "out.jsonl", LOG[:1])
    assert ((result := label(LOG)).exit_code, result.rows) == (2, LOG[:1])
    assert "would be overwritten" in label(LOG, out="log.jsonl").stderr


def test_a_failed_request_is_retried_and_an_unclear_reply_is_not(label, judge):
    replies = {"Question 1?": refusal(500, "down"), "Question 2?": "Hm"}
    judge.reply = lambda body: next((v for k, v in replies.items() if k in body["messages"][-1]["content"]), None)
    first = label(LOG[:4])
    assert (first.exit_code, sorted(ids(first))) == (1, ["r0", "r2", "r3"])
    assert "1 answers have no label: the judge's reply is unclear" in first.stderr

    replies.clear()
    again = label(LOG[:4])
    found = {row["id"]: row["judge"]["correct"] for row in again.rows}
    assert (again.exit_code, found) == (0, {"r0": True, "r1": False, "r2": None, "r3": False})


def test_a_server_that_refuses_everything_ends_the_run_and_keeps_the_key_secret(label, judge, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    judge.reply = lambda body: refusal(401, "bad key sk-very-secret")
    result = label(LOG, "--concurrency", 1)
    assert (result.exit_code, result.rows, len(judge.bodies) < 8) == (2, None, True)
    assert "HTTP 401: bad key ***" in result.stderr


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([record(0, question=None, prompt=None, answer=None)], "texts=True"),
        ([record(0, answer=None, action="abstain")], "shadow mode"),
        ([record(0, correct="perhaps")], "line 1: the label 'perhaps'"),
        ([record(0, answers=[{"a": 1}])], "line 1: `answers` must be"),
        ([{"level": "info"}], "no verdict"),
        (["[", "]"], "not JSON Lines"),
        ([], "no answers"),
    ],
)
def test_what_cannot_be_labelled_is_refused_before_any_request(label, judge, rows, cause):
    result = label(rows)
    assert (result.exit_code, cause in result.stderr, judge.bodies, result.rows) == (2, True, [], None)


def test_a_torn_line_of_a_log_is_left_out(label):
    result = label([LOG[0], json.dumps(LOG[1])[:50]])
    assert (ids(result), "line 2 is left out" in result.stderr) == (["r0"], True)


def test_accepted_answers_come_from_the_row_its_metadata_or_a_table(label, judge, tmp_path):
    (table := tmp_path / "a.csv").write_text("id,question,answer\nr2,,By id\n,question  3?,By question\nr4,Other?,No\n")
    rows = [record(0, answers=["In the row"]), record(1, metadata={"answers": "In metadata"}), *LOG[2:5]]
    label(rows, "--answers", table)

    shown = [prompt.splitlines()[1] for prompt in sorted(judge.prompts)]
    assert shown[:4] == [
        f'Accepted answers: "{each}"' for each in ("In the row", "In metadata", "By id", "By question")
    ]
    assert shown[4].startswith("Answer:")
    assert "2 rows were judged on other texts" in label(rows).stderr
    assert "of no row in the sample" in label(LOG[10:], "--answers", table, out="b.jsonl").stderr


def test_traces_of_two_files_may_share_ids_or_have_none(label, tmp_path):
    first, second = (
        [trace(answer=generation(text, -1), id=1), trace(answer=generation(text, -1))] for text in ("right", "wrong")
    )
    result = label(first, write(tmp_path / "more.jsonl", second))
    assert sorted((str(row["id"]), row["judge"]["correct"]) for row in result.rows) == [
        ("1", False),
        ("1", True),
        ("line 2", False),
        ("line 2", True),
    ]


def test_a_judge_that_cannot_be_loaded_is_named(tmp_path, monkeypatch):
    def fail(*_):
        raise ModelLoadError("there is no model in ./nowhere")

    monkeypatch.setattr("sar_guard.adapters.langchain.local_model._Decoders.get", fail)
    result = run("label", write(tmp_path / "log.jsonl", LOG), "-o", tmp_path / "out.jsonl", "--model", "./nowhere")
    assert (result.exit_code, "no model in ./nowhere" in result.stderr) == (2, True)


@pytest.mark.servers
def test_a_real_server_labels_a_log(llama_cpp, tmp_path):
    log = write(tmp_path / "log.jsonl", [record(0, question="Capital of Peru?", answer="Lima", answers=["Lima"])])
    result = run("label", log, "-o", tmp_path / "out.jsonl", "--base-url", llama_cpp, "--max-tokens", 24)
    found = labels_in(json.loads((tmp_path / "out.jsonl").read_text())).judge

    assert (result.exit_code, found.model, found.usage.requests) == (0, "smol", 1)
    assert found.correct is not None  # Which it is means little, from so small a model.
    assert found.usage.input_tokens > 200


@pytest.mark.parametrize(("identity", "lent"), [("r0", None), ("", ["4 euros"]), ("of another file", ["4 euros"])])
def test_the_accepted_answer_of_one_conversation_is_not_lent_to_another(label, tmp_path, identity, lent):
    def asking(number, *earlier):
        turns = [{"role": "human", "content": text} for text in (*earlier, "How much is it?")]
        return record(number, question="How much is it?", prompt=turns)

    (table := tmp_path / "answers.csv").write_text(f"id,question,answers\n{identity},How much is it?,4 euros\n")
    rows = label([asking(0, "A tea."), asking(1, "A car."), asking(2)], "--answers", table).rows

    assert {row["id"]: row["judge"].get("answers") for row in rows} == {
        "r0": ["4 euros"],
        "r1": lent,
        "r2": ["4 euros"],
    }
