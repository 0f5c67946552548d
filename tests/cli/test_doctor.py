import pytest
from typer.testing import CliRunner

from sar_guard import register_similarity
from sar_guard.cli import app
from sar_guard.testing import ScriptedSimilarity
from tests.support import simulated
from tests.support.servers import free_port


def doctor(*arguments, estimator="pe"):
    result = CliRunner().invoke(app, ["doctor", "--estimator", estimator, *arguments], env={"COLUMNS": "300"})
    return result.exit_code, " ".join(result.output.split())


class Greedy(simulated.VLLM):
    def narrows(self, body):
        return True


class TopK(simulated.VLLM):
    def word(self, index, body):
        word, logprob = super().word(index, body)
        return (word, logprob) if simulated.WORDS.index(word) < 40 else ("w0", simulated.RAW["w0"])


class NoLogprobs(simulated.Simulated):
    def choice(self, index, body):
        return super().choice(index, body) | {"logprobs": None}


class Logits(simulated.VLLM):
    def word(self, index, body):
        return super().word(index, body)[0], 12.5


class Processed(simulated.VLLM):
    scaled = True


class Hidden(simulated.Simulated):
    scaled = True


class Locked(simulated.VLLM):
    def refusal(self, body):
        return 401, {"error": "Unauthorized"}


@pytest.mark.parametrize(
    ("kind", "exit_code", "said"),
    [
        (simulated.VLLM, 0, ["ok Server vllm", "one request", "they are raw", "unguarded", "output tokens", "server."]),
        (simulated.SGLang, 0, ["after the temperature", "SGLANG_RETURN_ORIGINAL_LOGPROB=1", "mind the warnings"]),
        (simulated.TGI, 0, ["ok Server tgi", "several requests", "TGI has no flag"]),
        (simulated.LlamaCpp, 0, ["-np 6 --kv-unified"]),
        (Processed, 0, ["asks again for each text", "--logprobs-mode raw_logprobs"]),
        (Hidden, 1, ["after the temperature", "server="]),
        (TopK, 0, ["warning Variety", "--generation-config vllm"]),
        (Greedy, 1, ["every sample is the same", "cannot work"]),
        (NoLogprobs, 1, ["no log-probabilities", "the default estimator"]),
        (Logits, 1, ["positive", "--logprobs-mode raw_logprobs"]),
        (Locked, 1, ["HTTP 401", "OPENAI_API_KEY"]),
    ],
)
def test_it_names_what_distorts_the_score_and_the_cure(monkeypatch, kind, exit_code, said):
    monkeypatch.setattr("sar_guard.cli.chat_models.served_model", lambda *_: kind().model())

    code, output = doctor("--base-url", "http://127.0.0.1/v1")

    assert [text for text in said if text not in output] == []
    assert code == exit_code


@pytest.mark.parametrize("arguments", [[], ["--model", "smol"]])
def test_a_server_that_is_not_there(arguments):
    code, output = doctor("--base-url", f"http://127.0.0.1:{free_port()}/v1", *arguments)

    assert code == 1
    assert "the connection failed" in output


def test_a_mistake_exits_2():
    assert doctor("--base-url", "localhost")[0] == doctor("--base-url", "http://127.0.0.1", "--server", "x")[0] == 2


@pytest.mark.parametrize(
    ("kind", "flags", "exit_code", "said"),
    [
        (simulated.VLLM, [], 0, "they are raw"),
        (simulated.VLLM, ["--samples", "0"], 0, "they are raw"),
        (NoLogprobs, [], 0, "will judge from samples alone"),
        (Hidden, [], 1, "after the temperature"),
    ],
)
def test_under_the_default_logprobs_are_checked_and_may_be_missing(monkeypatch, kind, flags, exit_code, said):
    monkeypatch.setattr("sar_guard.cli.chat_models.served_model", lambda *_: kind().model())
    register_similarity("for-doctor", ScriptedSimilarity())

    code, output = doctor("--base-url", "http://127.0.0.1/v1", "--similarity=for-doctor", *flags, estimator="sar_auto")

    assert (code, said in output, "beside the answer" in output) == (exit_code, True, False), output
