"""Runs each example. The demo generates on a real model every time, as do those that use a server."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.support import servers

pytestmark = pytest.mark.models

ROOT = Path(__file__).parents[2]
WITH_PROMETHEUS = ROOT / "examples/shadow_to_certified.py"  # test_grafana.py runs it.

ANSWERS = {
    "wrap_chain.py": [r"Ottawa.*\n +confident", r".*\n +uncertain"],
    "abstain.py": [
        pattern
        for fact in ("Canberra", "Au", "Pacific")
        for pattern in (rf"{fact}.*\(confident", r"I don't know.*\(uncertain")
    ],
    "rag.py": [
        r'Hello!.*Pier 4.*\(confident\)\n +supported ferry.md: "The ferry to Skarv leaves from Pier 4."',
        r'at the desk.*\n +contradicted shop.md: "Gift cards cannot be refunded."',
        r"(?s)at the desk.*not_found",
    ],
    "support_chat.py": [
        r"Good morning.*\n.*small_talk, skipped",
        r"\$5.*\n.*, confident",
        r"colleague.*\n.*fact, uncertain",
        r"(?s)Visa.*PayPal.*prose, confident",
        r"(?s)def add_shipping.*code, confident",
        r"(?s)\$60.*solution, confident",
        r"Hauptstadt.*Berlin.*\n.*fact, confident",
        r"open_ended, skipped",
        r"small_talk, skipped",
    ],
    "reroute.py": [
        r"Au.*small model: confident",
        r"Pacific.*large model: confident",
        r"I don't know.*large model: uncertain",
    ],
}


def run_example(name, patterns, capsys):
    found = runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")

    for answer, pattern in zip(capsys.readouterr().out.split("\nA: ")[1:], patterns, strict=True):
        assert re.search(pattern, answer)
    return found


def test_every_example_is_run():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert [path.name for path in ROOT.glob("examples/*.py") if not re.search(rf'["/]{path.name}"', tests)] == []


@pytest.mark.parametrize("name", ANSWERS)
def test_example(name, capsys, request):
    if name != "abstain.py":
        request.getfixturevalue("replayed")
    run_example(name, ANSWERS[name], capsys)


@pytest.mark.servers
@pytest.mark.parametrize(
    ("name", "patterns"),
    [
        ("openai_client.py", [r"Paris.*\(confident", r"I don't know.*\(uncertain"]),
        ("pydantic_ai_agent.py", ["years=34", "withheld"]),
    ],
)
def test_an_example_on_the_openai_client(name, patterns, llama_cpp, monkeypatch, capsys):
    monkeypatch.setenv("BASE_URL", llama_cpp)
    run_example(name, patterns, capsys)


@pytest.mark.servers
def test_the_extraction_example_sends_a_guessed_field_to_review(llama_cpp, monkeypatch, capsys):
    monkeypatch.setenv("BASE_URL", llama_cpp)
    found = run_example("extraction.py", [r"Maria.*Lisbon.*34.*review \[\]", r"Tom.*Dublin.*review \['age'\]"], capsys)
    assert [item["field"] for item in found["review_queue"]] == ["age"]


@pytest.mark.servers
def test_the_agent_example_holds_a_guessed_payment(tmp_path, monkeypatch, capsys):
    with servers.llama_cpp(tmp_path, "--chat-template-file", ROOT / "integrations/llama.cpp/tools.jinja") as server:
        monkeypatch.setenv("BASE_URL", server.url)
        found = run_example("agent.py", ["ran at once", r"No payment.*held.*pay\.euros"], capsys)
    assert found["payments"] == [("Anna", 20)]


def test_the_comparing_example_tells_hot_from_cool_and_not_cool_from_itself(tmp_path, monkeypatch, capsys, replayed):
    monkeypatch.chdir(tmp_path)
    systems = run_example("compare_temperatures.py", [], capsys)["comparison"].systems
    assert (systems["hot"].conclusion, systems["hot"].is_more_variable) == ("different", True)
    assert systems["cool again"].conclusion != "different"


@pytest.mark.servers
def test_the_app_of_the_compose_file(llama_cpp, monkeypatch, capsys):
    monkeypatch.setenv("BASE_URL", llama_cpp)
    monkeypatch.setenv("MODEL", "smol")
    monkeypatch.setattr(sys, "argv", ["app.py"])

    runpy.run_path(str(ROOT / "integrations/vllm/app.py"), run_name="__main__")

    assert re.search(r"Paris.*\(confident|don't know.*\(uncertain", capsys.readouterr().out)
