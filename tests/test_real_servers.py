"""The guard in front of real llama.cpp and Ollama, and of the same model in process."""

import json

import pytest
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from typer.testing import CliRunner

from sar_guard import Abstain, LocalChatModel, SARGuard, get_verdict
from sar_guard.cli import app
from tests.support.apps import ABSTENTION, every_way
from tests.support.local import assert_raw_logprobs

pytestmark = pytest.mark.models

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EASY = [("system", "Answer in one short sentence."), ("user", "What is the capital of France?")]
HARD = [("system", "Answer in one short sentence."), ("user", "Who was the first mayor of Tromsø?")]
SETTINGS = {"temperature": 0, "seed": 0}


def served(base_url):
    return ChatOpenAI(base_url=base_url, model="smol", api_key="none", max_tokens=20, **SETTINGS)


@pytest.fixture(scope="module")
def local():
    return LocalChatModel(SMALL, max_tokens=20, device="cpu", **SETTINGS)


@pytest.fixture(
    params=[
        "local",
        pytest.param("llama_cpp", marks=pytest.mark.servers),
        pytest.param("ollama", marks=pytest.mark.servers),
    ]
)
def llm(request):
    found = request.getfixturevalue(request.param)
    if request.param == "ollama":
        return ChatOllama(base_url=found, model="smol", num_predict=20, repeat_penalty=1, **SETTINGS)
    return served(found) if request.param == "llama_cpp" else found


def test_an_easy_question_is_answered_and_a_guess_is_withheld(llm):
    guarded = SARGuard(threshold=0.5, on_uncertain=Abstain(), timeout=300).wrap(llm)

    easy, hard = guarded.invoke(EASY), guarded.invoke(HARD)

    assert "Paris" in easy.text
    assert hard.text == ABSTENTION
    assert [(get_verdict(m).status, get_verdict(m).samples) for m in (easy, hard)] == [
        ("confident", 5),
        ("uncertain", 5),
    ]


@pytest.mark.servers
@every_way
def test_a_servers_logprobs_agree_with_the_in_process_models(llama_cpp, local, call):
    guard = SARGuard(estimator="answer_nll")

    remote, here = call(guard.wrap(served(llama_cpp)), EASY), guard.wrap(local).invoke(EASY)

    assert remote.text == here.text
    assert get_verdict(remote).score == pytest.approx(get_verdict(here).score, abs=0.05)


def test_a_real_tokenizers_split_characters_keep_their_logprob(local):
    assert_raw_logprobs(
        local, tolerance=0.01, question="Repeat exactly, and say nothing else: 鱻 🦜 café", max_tokens=8
    )


@pytest.mark.servers
def test_ask_finds_the_servers_model(llama_cpp):
    result = CliRunner().invoke(app, ["ask", "What is the capital of France?", "--base-url", llama_cpp, "--json"])

    printed = json.loads(result.stdout)
    assert (result.exit_code, printed["verdict"]["samples"]) == (0, 5)
    assert "Paris" in printed["output"]
