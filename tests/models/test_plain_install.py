"""An install without the `local` extra."""

import json
import os
import subprocess
import sys

import pytest

import sar_guard
from sar_guard import LocalChatModel, SARGuard, get_verdict
from sar_guard.cli import main
from sar_guard.testing import ScriptedChatModel
from tests.support.evaluating import write
from tests.support.tiny_models import save_encoder
from tests.support.traces import trace
from tests.support.wire import entries

ABSENT = ("torch", "transformers", "sentence_transformers")
BUILDERS = ("Ada Holm", "Bo Lind", "Cy Berg")
STATISTICS = ("scipy", "sklearn")
ADVICE = "pip install 'sar-guard[local]'"
APP = """
from langchain_openai import ChatOpenAI
from sar_guard import *
import sar_guard.cli, sar_guard.telemetry.drift

def judged(url):
    guard = SARGuard(threshold=0.5, timeout=300)
    guard.warm_up()
    llm = guard.wrap(ChatOpenAI(base_url=url, api_key="none", model="small"))
    verdicts = [get_verdict(llm.invoke(question)) for question in ("Who built it?", "Who built it, at a guess?")]
    stored = {"question": "When does it open?", "samples": [], "documents": ["The museum opens at nine."]}
    verdicts.append(guard.score(stored | {"answer": {"text": "The museum is open from nine."}}))
    return [verdict.status for verdict in verdicts], [verdict.confidence for verdict in verdicts]
"""


@pytest.fixture
def embedding(tmp_path):
    return save_encoder(tmp_path / "embedding", labels=0)


@pytest.fixture
def plain(embedding, monkeypatch):
    """After the model is saved, which takes torch."""
    for name in ABSENT:
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.models
def test_it_guards_a_remote_model_at_its_defaults_with_the_same_scores(upstream, tmp_path):
    def choice(body, index):
        guesses = "guess" in body["messages"][-1]["content"]
        text = f"It was built by {BUILDERS[1 + index % 2 if guesses and 'n' in body else 0]}."
        logprobs = {"content": entries(text, -2.0 if guesses else -0.01)}
        message = {"role": "assistant", "content": text}
        return {"index": index, "message": message, "logprobs": logprobs, "finish_reason": "stop"}

    upstream.choice = choice
    absent = ABSENT + STATISTICS
    program = f"import json, sys; sys.modules |= dict.fromkeys({absent}){APP}print(json.dumps(judged(sys.argv[1])))"
    output = subprocess.check_output([sys.executable, "-c", program, upstream.url], cwd=tmp_path)
    statuses, found = json.loads(output)
    exec(APP, with_the_extra := {})

    assert statuses == ["confident", "uncertain", "confident"]
    assert found == pytest.approx(with_the_extra["judged"](upstream.url)[1], abs=1e-4)


def test_onnx_runtime_is_told_to_report_nothing():
    program = "import os, sar_guard.models.similarity.onnx; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", program], env=env, text=True).strip() == "1"


def test_a_model_in_process_names_the_extra_at_once(plain):
    with pytest.raises(ImportError, match=r"sar-guard\[local\]"):
        LocalChatModel("someone/small")


@pytest.mark.parametrize("estimator", ["sar_auto", "sar"])
@pytest.mark.parametrize("prefix", ["", "hidden-states:"])
def test_a_model_that_needs_torch_fails_warm_up_and_the_verdict(plain, embedding, estimator, prefix):
    name = prefix + embedding
    guard = SARGuard(estimator=estimator, similarity=name, entailment=name, threshold=0.0)
    verdict = get_verdict(guard.wrap(ScriptedChatModel(answer="Lyon", samples=["Nice", "Metz"])).invoke("Where?"))

    assert (verdict.status, ADVICE in verdict.reason) == ("failed", True)
    with pytest.raises(OSError, match=r"the model .* needs the local extra"):
        guard.warm_up()


@pytest.mark.parametrize("keyword", ["similarity", "entailment", "device"])
def test_an_answer_that_is_too_easy_to_reach_that_model_fails_too(plain, embedding, keyword):
    guard = SARGuard(threshold=0.5, **{keyword: "cuda" if keyword == "device" else embedding})
    verdict = get_verdict(guard.wrap(ScriptedChatModel(answer="Paris", logprob=-0.001)).invoke("Capital of France?"))

    assert (verdict.status, ADVICE in verdict.reason) == ("failed", True)


def test_calibration_names_its_own_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    with pytest.raises(ImportError, match=r"sar-guard\[evaluation\]"):
        sar_guard.__getattr__("calibrate")


@pytest.mark.parametrize(
    "setting", [{"device": "cuda"}, {"device": "mps"}, {"precision": "int8"}, {"precision": "float16"}], ids=str
)
def test_a_gpu_and_a_lower_precision_name_the_extra(plain, embedding, setting):
    with pytest.raises(OSError, match=f"{next(iter(setting))}=.* needs the local extra"):
        SARGuard(estimator="sar", similarity=embedding, **setting).warm_up()


@pytest.mark.parametrize(
    "command",
    [
        "ask Who?",
        "score {traces} --estimator sar --similarity {embedding}",
        "enrich {traces} -o {out} --model someone/small",
        "label {traces} -o {out} --model someone/small",
    ],
)
def test_a_command_exits_2_and_names_the_extra(plain, embedding, tmp_path, monkeypatch, capsys, command):
    paths = {"traces": write(tmp_path / "traces.jsonl", [trace()]), "out": tmp_path / "out.jsonl"}
    monkeypatch.setattr(sys, "argv", ["sar-guard", *command.format(embedding=embedding, **paths).split()])
    monkeypatch.setattr(os, "environ", dict(os.environ))

    with pytest.raises(SystemExit) as ending:
        main()
    assert (ending.value.code, ADVICE in capsys.readouterr().err) == (2, True)
