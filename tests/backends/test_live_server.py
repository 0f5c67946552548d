"""What must hold on any live server: the installed vLLM, llama.cpp and Ollama, or the one in SAR_GUARD_TEST_BASE_URL.

Its model is SAR_GUARD_TEST_MODEL, or its only one; its key is OPENAI_API_KEY.
"""

import asyncio
import os

import pytest
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from typer.testing import CliRunner

from sar_guard import Abstain, SARGuard, get_verdict
from sar_guard.cli import app
from sar_guard.cli.chat_models import served_model
from sar_guard.cli.set_up import IN_PYTHON
from tests.support.apps import ABSTENTION, total

pytestmark = [pytest.mark.models, pytest.mark.servers]

URL = os.environ.get("SAR_GUARD_TEST_BASE_URL")
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LIMIT = 16


def asking(question):
    return [("system", "Answer in one short sentence."), ("user", question)]


EASY, HARD = asking("What is the capital of France?"), asking("Who was the first mayor of Tromsø?")


@pytest.fixture(params=["given"] if URL else ["vllm", "llama.cpp", "ollama", "ollama-native"])
def llm(request):
    if request.param == "ollama-native":
        url = request.getfixturevalue("ollama")
        return ChatOllama(base_url=url, model="smol", num_predict=LIMIT, temperature=0, seed=0)
    url = URL or request.getfixturevalue(request.param.replace(".", "_")).removesuffix("/v1") + "/v1"
    name = served_model(url, os.environ.get("SAR_GUARD_TEST_MODEL") if URL else "smol", LIMIT, 60).model_name
    key = os.environ.get("OPENAI_API_KEY", "none")
    return ChatOpenAI(base_url=url, model=name, api_key=key, temperature=0, seed=0, extra_body={"max_tokens": LIMIT})


def guard(**settings):
    return SARGuard(timeout=300, **{"estimator": "sar"} | settings)


def test_an_easy_question_is_answered_and_a_guess_scores_lower(llm, request):
    easy = guard(threshold=0.3, on_uncertain=Abstain()).wrap(llm).invoke(EASY, stop=[",", "."])
    sure = get_verdict(easy)
    hard = asyncio.run(
        guard(threshold=sure.confidence - 0.1, on_uncertain=Abstain()).wrap(llm).ainvoke(HARD, stop=[",", "."])
    )

    assert ("Paris" in easy.text, hard.text) == (True, ABSTENTION)
    assert [(v.status, v.samples) for v in (sure, get_verdict(hard))] == [("confident", 5), ("uncertain", 5)]
    assert get_verdict(hard).confidence < sure.confidence - 0.1
    assert URL or request.node.callspec.id.startswith(sure.server)


def test_samples_are_not_narrowed_or_seeded_alike(llm):
    hot = guard(estimator="lexical_similarity", temperature=2, samples=8, max_sample_tokens=3, explain=True)
    assert len(get_verdict(hot.wrap(llm).invoke(asking("Say any one word."))).explanation.samples) >= 6


def test_a_streamed_answer_has_the_same_logprobs(llm):
    guarded = guard(estimator="answer_nll").wrap(llm)
    whole, streamed = get_verdict(guarded.invoke(EASY)), get_verdict(total(guarded.stream(EASY)))

    assert streamed.score == pytest.approx(whole.score, abs=0.05)


@pytest.mark.parametrize("stop", [" is", "ance"])
def test_a_stop_string_ends_the_answer_and_the_samples(llm, stop):
    message = guard(estimator="pe", samples=2, explain=True).wrap(llm).invoke(EASY, stop=[stop])
    explanation = get_verdict(message).explanation

    assert "".join(token.text for token in explanation.tokens).strip() == message.text.strip()
    assert not any(stop in sample.text for sample in explanation.samples)


@pytest.mark.parametrize("text", ["北京是中国的首都", "Viele Grüße aus Köln"])
def test_chinese_and_german_answers(llm, text):
    turns = [("user", "Repeat: 東京"), ("assistant", "東京"), ("user", f"Repeat: {text}")]

    message = guard(similarity=MULTILINGUAL, samples=2, explain=True).wrap(llm).invoke(turns)

    verdict = get_verdict(message)
    assert (verdict.status, verdict.reason, message.text.isascii()) == ("scored", None, False)
    assert "".join(token.text for token in verdict.explanation.tokens).strip() == message.text.strip()


def test_doctor_finds_that_the_guard_can_work_and_its_set_up_runs(llm, request):
    if isinstance(llm, ChatOllama):
        arguments = ["--base-url", f"{llm.base_url}/v1", "--estimator", "lexical_similarity"]
    else:
        arguments = ["--base-url", llm.openai_api_base, "--model", llm.model_name, "--estimator", "pe"]

    result = CliRunner().invoke(app, ["doctor", *arguments, "--max-tokens", str(LIMIT)])

    assert result.exit_code == 0, result.output
    assert "no hidden top-k" in " ".join(result.output.split())
    if request.node.callspec.id in ("llama.cpp", "given"):
        exec(result.stdout.partition(IN_PYTHON)[2], pasted := {})
        verdict = get_verdict(pasted["reply"])
        assert (verdict.estimator, verdict.samples, verdict.confidence is None) == ("pe", 5, False)
