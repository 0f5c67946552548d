"""Runs the code blocks of the README and the docs, in order. `localhost:8000` becomes a real llama.cpp."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from sar_guard import Verdict
from tests.docs.stand_ins import StandIns
from tests.support.labelled import run
from tests.telemetry.conftest import collector, langfuse, tracers  # noqa: F401

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

COMMAND = re.compile(r"^sar-guard ((?:.*\\\n)*.*?)(?: > (\S+))?$", re.MULTILINE)
JUDGING_COMMAND = re.compile(r"^sar-guard (ask|score|eval|doctor) ", re.MULTILINE)


def blocks_of(page):
    """Python blocks, and `sh` blocks that use the command. Those that run `make` or `pip` are what runs this test."""
    fences = [each for each in MarkdownIt().parse(page.read_text(encoding="utf-8")) if each.type == "fence"]
    return [
        (each.info, each.content)
        for each in fences
        if each.info == "python" or (each.info == "sh" and COMMAND.search(each.content))
    ]


def bash(code):
    return subprocess.run(["bash", "-euc", code], check=True, stdout=subprocess.PIPE, text=True).stdout


def run_shell(code):
    """The command runs in this process, where its verdicts can be seen. Bash does the rest."""
    *parts, rest = COMMAND.split(code)
    for before, arguments, output in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        bash(before)
        result = run(*bash(f"printf '%s\\0' {arguments}").split("\0")[:-1])
        assert result.exit_code == 0, result.output
        if output:
            Path(output).write_text(result.stdout)
    bash(rest)


@pytest.fixture
def run_page(request, tmp_path, monkeypatch):
    verdicts = []

    def recorded(**fields):
        verdicts.append(Verdict(**fields))
        return verdicts[-1]

    def scored():
        return sum(verdict.confidence is not None for verdict in verdicts)

    def run_page(page):
        namespace, scored_by_python, stand_ins = {"__name__": "__main__"}, 0, StandIns(page.name, request)
        for kind, code in blocks_of(page):
            before = scored()
            code = stand_ins.before(code)
            if kind == "python":
                exec(compile(code, page.name, "exec"), namespace)
                scored_by_python += scored() - before
            else:
                run_shell(code)
                assert scored() > before or not JUDGING_COMMAND.search(code), "the command scored nothing"
        # A guard turns errors into verdicts, so a broken block would not always raise.
        assert [verdict.reason for verdict in verdicts if verdict.status == "failed"] == [], "a verdict failed"
        builds_a_guard = any(kind == "python" and "SARGuard(" in code for kind, code in blocks_of(page))
        assert scored_by_python or not builds_a_guard, "the page builds a guard, and scores nothing"

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sar_guard.cli.shared.user_cache", lambda: tmp_path)
    monkeypatch.setattr("sar_guard.engine.judgement.Verdict", recorded)
    return run_page


@pytest.mark.models
@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda path: path.name)
def test_page(page, run_page, replayed):
    run_page(page)


CALLS_A_TOOL = '{"question": "?", "answer": {"text": "f()", "tool_calls": [{"name": "f", "args": {}}]}, "samples": []}'


@pytest.mark.parametrize(
    ("kind", "code", "complaint"),
    [
        ("python", "from sar_guard import SARGuard; SARGuard()", "scores nothing"),
        ("python", "from sar_guard import SARGuard; SARGuard().score({})", "a verdict failed"),
        ("sh", "echo {} > t.jsonl\nsar-guard score t.jsonl --estimator pe", "could not be scored"),
        ("sh", f"echo '{CALLS_A_TOOL}' > t.jsonl\nsar-guard score t.jsonl --estimator pe", "scored nothing"),
    ],
)
def test_a_page_that_shows_no_working_guard_fails(kind, code, complaint, run_page, tmp_path):
    (page := tmp_path / "page.md").write_text(f"```{kind}\n{code}\n```\n")
    with pytest.raises(AssertionError, match=complaint):
        run_page(page)


def test_the_installed_command_runs_in_a_real_shell(tmp_path, monkeypatch):
    [code] = (code for _, code in blocks_of(ROOT / "docs/reference/formats.md") if "sar-guard score" in code)
    monkeypatch.chdir(tmp_path)

    bash(f'PATH="{Path(sys.executable).parent}:$PATH"\n{code}')

    assert Verdict.model_validate_json(Path("verdicts.jsonl").read_text()).status == "uncertain"


def test_the_recipe_for_a_signal_takes_one_file_and_one_line(tmp_path):
    blocks = [each.content for each in MarkdownIt().parse((ROOT / "CONTRIBUTING.md").read_text()) if each.info]
    file, line, use = blocks[-3:]
    signals = shutil.copytree(ROOT / "sar_guard", tmp_path / "sar_guard") / "signals"

    (signals / "hedges.py").write_text(file)
    registry = signals / "registry.py"
    registry.write_text(registry.read_text().replace("_FILES = (\n", f"_FILES = (\n{line}"))

    assert subprocess.run([sys.executable, "-c", use], cwd=tmp_path, check=False).returncode == 0
