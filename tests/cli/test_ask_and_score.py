import json
import math
import re

import pytest
from typer.testing import CliRunner

from sar_guard import register_similarity
from sar_guard.cli import app
from sar_guard.core.limits import MAX_ROW_CHARACTERS
from sar_guard.testing import ScriptedSimilarity
from tests.support.apps import ABSTENTION, DRAFT, guessing, leaks, sure
from tests.support.servers import free_port
from tests.support.traces import generation, trace

register_similarity("scripted", ScriptedSimilarity())

ROWS = [trace("in Köln", "in Köln", "鱻\u2028", id="a"), trace(*[generation(city, -3.0) for city in "xyz"], id="b")]
CLEAN = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def run(command, *arguments, **options):
    return CliRunner().invoke(app, [command, "--similarity", "scripted", *map(str, arguments)], **options)


@pytest.fixture
def score(tmp_path):
    def score(content, *arguments):
        path = tmp_path / "traces.jsonl"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        result = run("score", path, *arguments)
        return result, [json.loads(line) for line in result.stdout.splitlines()]

    return score


@pytest.fixture
def ask(monkeypatch):
    def ask(llm, *arguments, **options):
        monkeypatch.setattr("sar_guard.cli.chat_models.chat_model", lambda *_: llm)
        return run("ask", "Capital?", *arguments, **options)

    return ask


def test_score_prints_one_verdict_a_line_in_order(score):
    result, verdicts = score(CLEAN, "--estimator", "pe", "--estimator", "sar", "--samples", 2, "--threshold", 0.5)

    assert result.exit_code == 0
    assert [(v["id"], v["status"], v["estimator"], v["samples"]) for v in verdicts] == [
        ("a", "confident", "pe", 2),
        ("b", "uncertain", "pe", 2),
    ]
    assert list(verdicts[0]["scores"]) == ["pe", "sar"]
    assert "100% 2 rows" in result.stderr


def test_score_reads_standard_input():
    assert [json.loads(line)["id"] for line in run("score", "-", input=CLEAN).stdout.splitlines()] == ["a", "b"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\ufeff"),
        "\n \n" + CLEAN.replace("\n", " \n\n"),
        CLEAN.rstrip(),
    ],
    ids=["bom", "utf-16", "crlf", "cr", "joined", "blank lines", "no last newline"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(score, content):
    result, verdicts = score(content)

    assert result.exit_code == 0
    assert [v["score"] for v in verdicts] == [v["score"] for v in score(CLEAN)[1]]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (json.dumps(trace(generation("a", math.nan), "b", answer="a")).encode(), "samples[0].logprobs[0]"),
        (b'{"question": "a"}', "answer: Field required"),
        (b'{"question": ', "the row is not JSON"),
        (b"[1, 2]", "not a list"),
        (b"null", "a trace is an object"),
        ('{"question": "Köln"}'.encode("cp1252"), "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * 3 * MAX_ROW_CHARACTERS + b"{}", "over the limit"),
    ],
    ids=range(8),
)
def test_a_bad_row_names_its_line_and_the_rest_are_scored(score, row, reason):
    first, second = CLEAN.encode().splitlines()

    result, verdicts = score(b"\n".join([first, b"", row, second]), "--threshold", 0)

    assert result.exit_code == 1
    assert [v["status"] for v in verdicts] == ["confident", "failed", "confident"]
    assert verdicts[1]["reason"].startswith("line 3: ")
    assert reason in verdicts[1]["reason"]


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("", [], "holds no traces"),
        (json.dumps(ROWS, indent=1), [], "not JSON Lines"),
        (CLEAN, ["--estimator", "best"], "unknown estimator 'best'"),
        (CLEAN, ["--samples", 1], "samples must be from 2 to 32"),
        (CLEAN, ["--threshold", "nan"], "threshold must be"),
        (CLEAN, ["--precision", "int4"], "precision must be"),
        (CLEAN, ["--similarity", "./nowhere"], "no such folder"),
    ],
    ids=range(7),
)
def test_a_mistake_in_score_exits_2(score, content, arguments, message):
    result, verdicts = score(content, *arguments)

    assert (result.exit_code, verdicts) == (2, [])
    assert message in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["score", "nowhere.jsonl"], "cannot read nowhere.jsonl: No such file"),
        (["score", "."], "cannot read ."),
        (["ask", " "], "the question is empty"),
        (["ask", "Why?", "--on-uncertain", "abstain"], "needs a --threshold"),
        (["ask", "Why?", "--base-url", "localhost:8000"], "must be an http or https URL"),
        (["ask", "Why?", "--model", "./nowhere"], "no such folder"),
        (["ask", "Why?", "--base-url", f"http://127.0.0.1:{free_port()}/v1"], "the server did not answer"),
    ],
    ids=range(7),
)
def test_other_mistakes_exit_2(arguments, message):
    result = run(*arguments)

    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_ask_prints_json_with_no_text_in_the_verdict(ask):
    llm = guessing()
    printed = json.loads(ask(llm, "--json", "--threshold", 0.5, "--system", "Be terse.").stdout)

    assert (list(printed), printed["output"], printed["verdict"]["action"]) == (["output", "verdict"], DRAFT, "flag")
    assert not leaks(printed["verdict"])
    assert llm.calls[0]["messages"][0].text == "Be terse."


def test_ask_colours_the_doubtful_words_and_shows_the_samples(ask):
    llm = sure("It is Lyon", samples=["Lyon", "Nice"], logprob=lambda token: -2.0 if "Lyon" in token else -0.01)

    shown = ask(llm, env={"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": None}).stdout

    assert re.search(r"It is \x1b\[[\d;]*31mLyon", shown)
    plain = re.sub(r"\x1b\[[\d;]*m", "", shown)
    assert all(text in plain for text in ("3x Lyon", "2x Nice", "scored: confidence 0."))


@pytest.mark.parametrize("arguments", [[], ["--json", "--explain"]])
def test_ask_shows_nothing_of_a_withheld_answer(ask, arguments):
    result = ask(guessing(), "--threshold", 0.5, "--on-uncertain", "abstain", *arguments)

    assert ABSTENTION in result.stdout
    assert not leaks(result.output)


def test_a_models_text_stays_text_on_the_terminal(ask):
    shown = ask(sure("[bold]a[/] \x1b[2J :smile: \u202e")).stdout
    assert shown.count(r"[bold]a[/] \x1b[2J :smile: \u202e") == 2


def test_ask_exits_1_when_the_answer_could_not_be_scored(ask):
    result = ask(sure(samples=[""]))

    assert result.exit_code == 1
    assert "failed: samples: 2 usable samples" in result.stdout
