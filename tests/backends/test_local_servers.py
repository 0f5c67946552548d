"""Real vLLM, llama.cpp and Ollama beside the same model in process, and the traps of the last two."""

import json
import threading
import time

import pytest
import torch
from langchain_core.messages import convert_to_messages
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from typer.testing import CliRunner

from sar_guard import Abstain, LocalChatModel, SARGuard, get_verdict
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.cli import app
from sar_guard.cli.diagnosis import _TO_COPY
from sar_guard.core.waiting import run
from sar_guard.engine.live_call import LiveCall
from sar_guard.guard import engine_of
from tests.backends.test_live_server import EASY, asking
from tests.support import servers
from tests.support.apps import ABSTENTION, total
from tests.support.local import assert_raw_logprobs, decoder_of

pytestmark = pytest.mark.models

TOLERANCE = 0.05
REPEAT = [("user", "Repeat: 東京 🦜"), ("assistant", "東京 🦜"), ("user", "Repeat: 鱻 🦜 café")]


def served(url, max_tokens=12, **settings):
    limit = {"max_tokens": max_tokens}
    return ChatOpenAI(base_url=url, model="smol", api_key="none", temperature=0, seed=0, extra_body=limit, **settings)


@pytest.fixture(scope="module")
def local():
    return LocalChatModel("HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=12, device="cpu")


def rescored(local, turns, sample):
    """The same tokens, with the log-probabilities that the model in process gives them."""
    engine = decoder_of(local)
    prompt = engine.encode([{"role": role, "content": text} for role, text in turns])
    tokens = [token for text in sample.tokens for token in engine.tokenizer.encode(text)]
    with torch.inference_mode():
        table = engine.model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    return sample.model_copy(update={"logprobs": table[range(len(tokens)), tokens].tolist()})


@pytest.mark.servers
@pytest.mark.parametrize(("server", "route"), [("vllm", ""), ("llama_cpp", ""), ("ollama", "/v1")])
def test_for_the_same_texts_logprobs_and_scores_agree_with_the_model_in_process(request, local, server, route):
    question = "Who painted the Mona Lisa?"
    guard, turns = SARGuard(timeout=300, estimator=["sar", "sent_sar", "token_sar", "ln_pe"]), asking(question)
    call = ModelCall(served(request.getfixturevalue(server) + route), convert_to_messages(turns))
    with LiveCall(engine_of(guard), client_of(call)) as live:
        theirs = run(live.backend.generate(live.engine.text_plan.request))
    ours = [rescored(local, turns, sample) for sample in theirs]

    gaps = [abs(a - b) for x, y in zip(theirs, ours, strict=True) for a, b in zip(x.logprobs, y.logprobs, strict=True)]
    remote, here = (guard.score({"question": question, "answer": side[0], "samples": side}) for side in (theirs, ours))

    print(f"{server}: {len(gaps)} tokens, {max(gaps)=:.4f}, confidence {abs(remote.confidence - here.confidence):.4f}")
    assert max(gaps) < TOLERANCE
    assert remote.scores == pytest.approx(here.scores, abs=TOLERANCE)
    assert remote.confidence == pytest.approx(here.confidence, abs=0.01)


@pytest.mark.servers
@pytest.mark.parametrize("server", ["vllm", "llama_cpp", "ollama"])
@pytest.mark.parametrize(("turns", "stop"), [([("system", "Repeat the text."), *REPEAT], None), (EASY, ["ance"])])
def test_split_characters_and_a_cut_token_keep_their_logprob_whole_and_streamed(request, local, server, turns, stop):
    url, guard = request.getfixturevalue(server), SARGuard(estimator="answer_nll")
    native = ChatOllama(base_url=url, model="smol", temperature=0, repeat_penalty=1, num_predict=12)
    guarded, here = (
        guard.wrap(native if server == "ollama" else served(url)),
        guard.wrap(local).invoke(turns, stop=stop),
    )

    for message in (guarded.invoke(turns, stop=stop), total(guarded.stream(turns, stop=stop))):
        verdict = get_verdict(message)
        assert (message.text, verdict.status) == (here.text, "scored"), verdict.reason
        assert verdict.score == pytest.approx(get_verdict(here).score, abs=TOLERANCE)


def test_a_real_tokenizers_split_characters_keep_their_logprob(local):
    assert_raw_logprobs(
        local, tolerance=0.01, question="Repeat exactly, and say nothing else: 鱻 🦜 café", max_tokens=8
    )


@pytest.mark.servers
def test_a_prompt_that_ollama_cuts_silently_fails(ollama):
    llm = ChatOllama(base_url=ollama, model="smol", num_ctx=128, num_predict=2)
    verdict = get_verdict(SARGuard(estimator="pe").wrap(llm).invoke("a b " * 100))

    assert verdict.status == "failed"
    assert "context length" in verdict.reason


@pytest.mark.servers
def test_speculative_decoding_fails(tmp_path):
    with servers.llama_cpp(tmp_path, "--spec-type", "ngram-simple") as server:
        guarded = SARGuard(estimator="answer_nll").wrap(served(server.url, max_tokens=48))
        verdict = get_verdict(guarded.invoke(asking(_TO_COPY)))

    assert "speculative decoding" in verdict.reason


@pytest.mark.servers
def test_the_app_outlives_a_kill_and_restart_of_llama_cpp(tmp_path):
    port = servers.free_port()
    with servers.llama_cpp(tmp_path, port=port) as server:

        def kill_while_sampling(messages):  # The guard asks for the question between the answer and the samples.
            if server.process.poll() is None:
                threading.Timer(0.02, server.process.kill).start()
            return "Capital?"

        guard = SARGuard(estimator="ln_pe", threshold=0.1, on_uncertain=Abstain(), question=kill_while_sampling)
        guarded = guard.wrap(served(server.url, max_retries=0))
        during = [guarded.invoke(EASY) for _ in range(8)]

    assert {(message.text, get_verdict(message).status) for message in during} == {(ABSTENTION, "failed")}
    assert "sampling failed" in get_verdict(during[0]).reason
    assert "the server is down" in get_verdict(during[-1]).reason
    with servers.llama_cpp(tmp_path, port=port):
        for _ in range(50):
            if get_verdict(after := guarded.invoke(EASY)).status != "failed":
                break
            time.sleep(0.1)

    assert "Paris" in after.text


@pytest.mark.servers
def test_ask_finds_the_servers_model(llama_cpp):
    arguments = ["--base-url", llama_cpp, "--json", "--max-tokens", "10", "--estimator", "sar"]
    result = CliRunner().invoke(app, ["ask", "What is the capital of France?", *arguments])

    printed = json.loads(result.stdout)
    assert (result.exit_code, printed["verdict"]["samples"], printed["verdict"]["server"]) == (0, 5, "llama.cpp")
    assert "Paris" in printed["output"]
