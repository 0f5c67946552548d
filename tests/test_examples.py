"""Runs each example, and each code block of the README and the docs, on real models."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.models

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WITH_PROMETHEUS = ROOT / "examples/shadow_to_certified.py"  # test_grafana.py runs it.
SERVER = "http://localhost:8000/v1"

ANSWERS = {
    "wrap_chain.py": [r"Ottawa.*\n +confident", r".*\n +uncertain"],
    "abstain.py": [
        pattern
        for fact in ("Canberra", "Au", "Pacific")
        for pattern in (rf"{fact}.*\(confident", r"I don't know.*\(uncertain")
    ],
    "reroute.py": [
        r"Au.*small model: confident",
        r"Pacific.*large model: confident",
        r"I don't know.*large model: uncertain",
    ],
}


@pytest.mark.parametrize(
    "example", sorted(set(ROOT.glob("examples/*.py")) - {WITH_PROMETHEUS}), ids=lambda path: path.name
)
def test_example(example, capsys):
    runpy.run_path(str(example), run_name="__main__")

    answers = capsys.readouterr().out.split("\nA: ")[1:]
    for answer, pattern in zip(answers, ANSWERS[example.name], strict=True):
        assert re.search(pattern, answer)


def blocks_of(page):
    """Python blocks, and shell blocks that use the command. Those that run `make` or `pip` are what runs this test."""
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [(kind, code) for kind, code in blocks if kind == "python" or re.search("^sar-guard ", code, re.MULTILINE)]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda path: path.name)
def test_page(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    verdicts, namespace = [], {"__name__": "__main__"}
    monkeypatch.setattr("sar_guard.pipeline.Pipeline._decide", recording(verdicts))

    for kind, code in blocks_of(page):
        if SERVER in code:
            code = code.replace(SERVER, request.getfixturevalue("llama_cpp"))
        if kind == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            subprocess.run(["bash", "-euc", code], check=True)

    # A guard turns errors into verdicts, so a broken block would not always raise.
    assert [verdict.reason for verdict in verdicts if verdict.status == "failed"] == []


def recording(verdicts):
    from sar_guard.pipeline import Pipeline

    decide = Pipeline._decide

    def record(*arguments, **keywords):
        judgement = decide(*arguments, **keywords)
        verdicts.append(judgement.verdict)
        return judgement

    return record


@pytest.mark.servers
def test_the_app_of_the_compose_file(llama_cpp, monkeypatch, capsys):
    monkeypatch.setenv("BASE_URL", llama_cpp)
    monkeypatch.setenv("MODEL", "smol")
    monkeypatch.setattr(sys, "argv", ["app.py"])

    runpy.run_path(str(ROOT / "integrations/vllm/app.py"), run_name="__main__")

    assert re.search(r"Paris.*\(confident|don't know.*\(uncertain", capsys.readouterr().out)


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("integrations/*/README.md"))], ids=lambda path: path.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
