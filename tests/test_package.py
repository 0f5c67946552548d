import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import sar_guard
from sar_guard.models.loading import loading

ROOT = Path(__file__).parents[1]
SCRIPTED_GUARD = (
    "from sar_guard import *; from sar_guard.testing import *; guard = SARGuard(similarity=ScriptedSimilarity());"
    "guard.warm_up(); llm = ScriptedChatModel(answer='Ada built 3 old stone ships', samples=['Bo did'], logprob=-2);"
    "assert 'relevance' in get_verdict(guard.wrap(llm).invoke('Who?')).evidence"
)


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        ("import sar_guard", {"torch", "numpy", "pydantic", "langchain_core"}),
        ("from sar_guard import SARGuard; SARGuard()", {"torch", "transformers", "openai"}),
        ("import sar_guard.cli", {"torch", "transformers", "openai", "langchain_core"}),
        ("from sar_guard import *; SARGuard().wrap(LocalChatModel('a/b')); import sar_guard.testing", {"torch"}),
        (SCRIPTED_GUARD, {"torch", "transformers", "sentence_transformers"}),
    ],
)
def test_nothing_heavy_is_imported_before_it_is_used(code, heavy):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not heavy & set(loaded.split())


def test_at_most_six_modules_lie_at_the_top():
    assert len(list(ROOT.glob("sar_guard/*.py"))) <= 6


def test_an_install_cannot_take_an_untested_major_version_of_what_runs_the_models():
    """A user's install does not read constraints.txt."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    local = list(map(Requirement, project["optional-dependencies"]["local"]))
    allowed = {each.name: each.specifier for each in [*map(Requirement, project["dependencies"]), *local]}
    names = ["huggingface-hub", "onnx", "onnxruntime", "safetensors", "tokenizers", *(each.name for each in local)]

    assert [name for name in names if str(Version(version(name)).major + 1) in allowed[name]] == []


def test_every_public_name_loads():
    assert [getattr(sar_guard, name).__name__ for name in sar_guard.__all__] == sar_guard.__all__ != []
    assert not hasattr(sar_guard, "Engine")


def test_the_first_use_of_a_model_announces_its_download(caplog, tmp_path):
    with loading(str(tmp_path)):
        assert caplog.text == ""
    with loading("someone/not-yet-cached"):
        assert "downloading the model someone/not-yet-cached" in caplog.text


def test_the_wheel_holds_the_whole_package(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT], check=True)

    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())

    assert {path.relative_to(ROOT).as_posix() for path in ROOT.glob("sar_guard/**/*.py")} <= names
    assert {
        "sar_guard/py.typed",
        "sar_guard/__init__.pyi",
        "sar_guard/offline/reports/templates/evaluation.html",
    } <= names
    assert any(name.endswith("LICENSE") for name in names)
