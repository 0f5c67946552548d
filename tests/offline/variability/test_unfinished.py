"""A collection that names no file loses nothing when it is cut short, and leaves nothing when it is not."""

import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from sar_guard import collect
from tests.offline.variability.test_compare import run
from tests.support.service import until


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    return folder


def ending_after(calls, error):
    numbers = count()

    def system(prompt):
        if next(numbers) >= calls:
            raise error
        return "earlier"

    return system


def path_in(advice):
    return Path(re.search("path='(.+?)'", advice)[1])


@pytest.mark.parametrize(("error", "raised"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, RuntimeError)])
def test_the_error_says_how_to_go_on(error, raised, folder):
    with pytest.raises(raised) as caught:
        collect({"a": ending_after(3, error)}, ["p"], runs=20, concurrency=1)
    path = path_in(caught.value.__notes__[0])
    assert list(folder.iterdir()) == [path]

    found = collect({"a": lambda prompt: "later"}, ["p"], runs=5, path=path)

    assert [each["response"] for each in found] == ["earlier"] * 3 + ["later"] * 2


def test_a_run_that_ends_or_gets_nothing_leaves_nothing(folder):
    assert len(collect({"a": str.upper}, ["p"], runs=2)) == 2
    with pytest.raises(KeyboardInterrupt):
        collect({"a": ending_after(0, KeyboardInterrupt)}, ["p"])
    with pytest.raises(ValueError, match="runs"):
        collect({"a": str.upper}, ["p"], runs=0)
    assert list(folder.iterdir()) == []


def test_calls_that_are_under_way_are_kept_too(caplog):
    is_waited_for = threading.Event()
    logger = logging.getLogger("sar_guard")

    def notice(record):
        is_waited_for.set()
        return True

    logger.addFilter(notice)
    try:
        with pytest.raises(KeyboardInterrupt):
            collect(
                {"slow": lambda _: is_waited_for.wait(60), "a": ending_after(0, KeyboardInterrupt)},
                ["p"],
                concurrency=2,
            )
    finally:
        logger.removeFilter(notice)

    assert '"system": "slow", "prompt": "p", "response": "true"' in path_in(caplog.text).read_text()


KILLED = """
import os, sar_guard
answers = ["earlier"] * 3
sar_guard.collect({"a": lambda prompt: answers.pop() if answers else os._exit(9)}, ["p"], concurrency=1)
"""


def test_a_killed_runs_responses_are_pointed_out_and_not_reused(caplog):
    assert subprocess.run([sys.executable, "-c", KILLED], check=False).returncode == 9

    found = collect({"a": lambda prompt: "later"}, ["p"], runs=3)

    assert [each["response"] for each in found] == ["later"] * 3
    assert path_in(caplog.text).read_text().count("earlier") == 3


def test_where_the_working_folder_takes_no_file_the_temporary_one_does(folder, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    folder.rmdir()
    with pytest.raises(KeyboardInterrupt):
        collect({"a": ending_after(1, KeyboardInterrupt)}, ["p"], concurrency=1)
    assert path_in(caplog.text).parent == tmp_path


@pytest.fixture
def words(upstream, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("Paris\nLyon\n")
    systems = [word for name in "ab" for word in ("--system", f"{name} base-url={upstream.url} model=small")]
    return [str(prompts), "--baseline", "a", "--runs", "2", "--concurrency", "1", *systems]


def test_the_same_command_goes_on_after_ctrl_c_and_then_tidies_up(words, upstream, folder, caplog):
    upstream.holds = lambda body: len(upstream.bodies) > 3
    command = [sys.executable, "-m", "sar_guard", "compare", *words]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # The children of a background job ignore Ctrl-C.
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        try:
            until(lambda: upstream.held)
            os.kill(process.pid, signal.SIGINT)
            assert any("calls under way" in line for line in process.stderr)
            upstream.holds = lambda body: False
            said = process.stderr.read()
            assert process.wait(60) == 130
        finally:
            process.kill()
    [kept] = folder.iterdir()
    assert (kept.name in said, "the same command resumes" in said) == (True, True)

    assert run(*words).exit_code == 0
    assert (len(upstream.bodies), list(folder.iterdir())) == (8, [])
    assert "4 responses are from" in caplog.text
    assert (run(*words).exit_code, len(upstream.bodies)) == (0, 16)


def test_a_comparison_that_is_refused_keeps_its_responses_for_that_experiment_alone(words, upstream, folder):
    refused = run(*words, "--terms", "Rome")
    [kept] = folder.iterdir()
    assert (refused.exit_code, kept.name in refused.stderr) == (2, True)

    assert run(*words[:-1], f"{words[-1]} temperature=0.5").exit_code == 0
    assert (len(upstream.bodies), list(folder.iterdir())) == (16, [kept])
    assert run(*words, "--terms", "Paris,Lyon").exit_code == 0
    assert (len(upstream.bodies), list(folder.iterdir())) == (16, [])
