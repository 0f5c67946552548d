import json
import subprocess
import sys
import threading
import time

import pytest
from filelock import FileLock
from typer.testing import CliRunner

from sar_guard import SARGuard
from sar_guard.cli import app
from sar_guard.testing import ScriptedChatModel
from tests.support.servers import free_port
from tests.support.tiny_models import save_language_model


def echo(messages):
    return f"About {messages[-1].text}"


@pytest.fixture
def data(tmp_path):
    path = tmp_path / "questions.csv"
    path.write_text("id,question,answer\n" + "".join(f"q{n},What is {n} + 1?,{n + 1}\n" for n in range(12)))
    return path


@pytest.fixture
def output(tmp_path):
    return tmp_path / "new" / "traces.jsonl"


@pytest.fixture
def record(data, output, monkeypatch):
    def record(*flags, llm=None):
        if "--base-url" not in flags and "--model" not in flags:
            monkeypatch.setattr(
                "sar_guard.cli.chat_models.chat_model", lambda *_: llm or ScriptedChatModel(answer=echo)
            )
            flags = ("--model", "scripted", *flags)
        return CliRunner().invoke(app, ["record", str(data), "-o", str(output), *map(str, flags)])

    return record


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def ids_of(path):
    return [row["id"] for row in rows_of(path)]


ALL_IDS = [f"q{n}" for n in range(12)]


def test_a_trace_holds_the_answer_the_samples_and_how_they_were_made(record, output):
    llm = ScriptedChatModel(answer=echo, samples=["one", "two"])
    result = record("--samples", 3, "--temperature", 0.7, "--prompt", "Q: {question}", "--system", "Hi", llm=llm)

    assert (result.exit_code, ids_of(output)) == (0, ALL_IDS)
    assert "100%" in result.stderr
    row = rows_of(output)[4]
    assert (row["question"], row["answers"], row["answer"]["text"]) == (
        "What is 4 + 1?",
        ["5"],
        "About Q: What is 4 + 1?",
    )
    assert [sample["text"] for sample in row["samples"]] == ["one", "two", "one"]
    assert (row["model"], row["temperature"], row["answer_temperature"]) == ("scripted", 0.7, 0)
    assert row["messages"] == [{"role": "system", "content": "Hi"}, {"role": "user", "content": "Q: What is 4 + 1?"}]
    assert {call["temperature"] for call in llm.calls if "n" in call} == {0.7}
    assert SARGuard(estimator="sar_plus", samples=3).score(row).status == "scored"


def test_questions_are_asked_together(record, output):
    all_there = threading.Barrier(3, timeout=30)

    def answer(messages):
        all_there.wait()
        return echo(messages)

    assert record("--concurrency", 3, llm=ScriptedChatModel(answer=answer, samples=["x"])).exit_code == 0
    assert ids_of(output) == ALL_IDS


@pytest.mark.parametrize("kept_of_last_row", [0, 1, 7, 200, -1])
def test_a_torn_file_is_resumed_with_no_row_lost_or_doubled(record, output, kept_of_last_row):
    record()
    whole = output.read_bytes()
    lines = whole.splitlines(keepends=True)
    output.write_bytes(b"".join(lines[:5]) + lines[5][:kept_of_last_row])
    llm = ScriptedChatModel(answer=echo)

    assert record(llm=llm).exit_code == 0
    assert output.read_bytes() == whole
    assert sum("n" in call for call in llm.calls) == (6 if kept_of_last_row == -1 else 7)


def test_skip_and_limit_add_to_one_file(record, output):
    record("--skip", 8, "--limit", 2)
    record("--limit", 9)
    assert ids_of(output) == ["q8", "q9", *ALL_IDS[:8]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--temperature", 1), "temperature 0.5, not 1.0"),
        (("--samples", 3), "samples 5, not 3"),
        (("--max-tokens", 3), "max_tokens 64, not 3"),
        (("--prompt", "sentence"), "another question or prompt"),
        (("--prompt", "sentence", "--skip", 2), "another question or prompt"),
        (("--id-column", "answer"), "under another id"),
    ],
)
def test_one_file_never_mixes_two_experiments(record, output, flags, message):
    record("--limit", 2)
    before = output.read_bytes()
    result = record(*flags)

    assert (result.exit_code, output.read_bytes()) == (2, before)
    assert message in result.stderr


@pytest.mark.parametrize("content", ["notes with no line end", '{"id": 1, "question": "Who?"}\n', "a,b\n1,2\n"])
def test_a_file_that_is_not_a_recording_is_left_alone(record, output, content):
    output.parent.mkdir()
    output.write_text(content)
    assert (record().exit_code, output.read_text()) == (2, content)


def test_a_resumed_run_adds_missing_answers_and_names_those_that_differ(record, data, output):
    answered = data.read_text()
    data.write_text(answered.replace(",answer", ",gold"))
    assert "no accepted answer" in record("--limit", 3).stderr

    record("--answer-column", "gold", "--limit", 4)
    assert [row["answers"] for row in rows_of(output)] == [["1"], ["2"], ["3"], ["4"]]

    data.write_text(answered.replace("?,2\n", "?,two\n"))
    assert "1 traces, from line 2, keep accepted answers that differ" in record().stderr


def test_bad_first_questions_do_not_block_the_rest(record, output):
    def answer(messages):
        if int(messages[-1].text.split()[2]) < 6:
            raise ValueError("too long")
        return "x"

    assert (record(llm=ScriptedChatModel(answer=answer)).exit_code, ids_of(output)) == (1, ALL_IDS[6:])


def test_a_second_writer_is_refused(record, output):
    output.parent.mkdir()
    with FileLock(f"{output}.lock"):
        assert "another recording" in record().stderr


def test_a_failed_question_is_named_and_asked_again_next_time(record, output):
    def flaky(messages):
        if "3 +" in messages[-1].text:
            raise RuntimeError("out of luck")
        return echo(messages)

    result = record(llm=ScriptedChatModel(answer=flaky))
    assert (result.exit_code, len(ids_of(output))) == (1, 11)
    assert "question q3" in result.stderr

    assert record().exit_code == 0
    assert ids_of(output)[-1] == "q3"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--samples", 1), "samples must be from 2"),
        (("--temperature", 0), "temperature must be above 0"),
        (("--answer-temperature", "inf"), "finite"),
        (("--prompt", "short"), "closed-book, passage"),
        (("--question-column", "Frage"), "no column 'Frage'"),
        (("--skip", 12), "leaves none"),
        (("--model", "./nowhere"), "no such folder"),
    ],
)
def test_a_mistake_exits_2(record, flags, message):
    result = record(*flags)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_dead_server_stops_the_run(record):
    result = record("--base-url", f"http://127.0.0.1:{free_port()}/v1", "--model", "m", "--concurrency", 8)
    assert result.exit_code == 2
    assert "stopped after 5 failures" in result.stderr


def test_a_seed_repeats_a_local_models_traces_and_the_answer_takes_its_own_temperature(record, output, tmp_path):
    folder = save_language_model(tmp_path / "model")

    def texts(*flags):
        output.unlink(missing_ok=True)
        record("--model", folder, "--limit", 3, "--max-tokens", 6, "--prompt", "{question}", "--seed", 1, *flags)
        return [(row["answer"]["text"], [sample["text"] for sample in row["samples"]]) for row in rows_of(output)]

    greedy, hot = texts(), texts("--answer-temperature", 3)
    assert len(greedy) == 3
    assert texts("--concurrency", 1) == greedy
    assert [samples for _, samples in hot] == [samples for _, samples in greedy]
    assert [answer for answer, _ in hot] != [answer for answer, _ in greedy]


@pytest.mark.models
@pytest.mark.servers
def test_a_killed_recording_on_a_real_server_resumes(llama_cpp, data, output):
    command = [sys.executable, "-m", "sar_guard", "record", data, "-o", output, "--base-url", llama_cpp]
    command += ["--samples", "2", "--max-tokens", "3", "--prompt", "{question}", "--system", "Be brief."]
    command += ["--concurrency", "1", "--limit", "6"]
    with subprocess.Popen(command) as first:
        while first.poll() is None and not (output.exists() and output.stat().st_size):
            time.sleep(0.01)
        first.kill()
    before = output.read_bytes()

    subprocess.run(command, check=True)

    assert 0 < before.count(b"\n") < 6
    assert output.read_bytes().startswith(before)
    assert ids_of(output) == ALL_IDS[:6]
    assert {(row["model"], row["server"]) for row in rows_of(output)} == {("smol", "llama.cpp")}
    assert {SARGuard(estimator="sar_plus", samples=2).score(row).status for row in rows_of(output)} == {"scored"}
