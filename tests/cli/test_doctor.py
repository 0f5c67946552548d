import ast
import shlex

import pytest
import typer.main
from typer.testing import CliRunner

from sar_guard import register_similarity
from sar_guard.cli import app
from sar_guard.cli.set_up import IN_PYTHON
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
    assert (code, IN_PYTHON in output) == (exit_code, exit_code == 0)


@pytest.mark.parametrize("arguments", [[], ["--model", "smol"]])
def test_a_server_that_is_not_there(arguments):
    code, output = doctor("--base-url", f"http://127.0.0.1:{free_port()}/v1", *arguments)

    assert code == 1
    assert "the connection failed" in output


def test_a_scoring_model_that_does_not_load_is_not_blamed_on_the_server(monkeypatch, tmp_path):
    monkeypatch.setattr("sar_guard.cli.chat_models.served_model", lambda *_: simulated.LlamaCpp().model())

    code, output = doctor("--base-url", "http://127.0.0.1/v1", "--similarity", str(tmp_path), estimator="sar")

    ending = output.partition("The guard cannot work until its own models load. The server is fine.")[2]
    assert (code, "mend the install" in ending, "-np 6" in output, "-np 6" in ending) == (1, True, True, False)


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


@pytest.fixture
def ending(monkeypatch):
    """What follows the findings, on a narrow terminal."""

    def ending(kind, *flags, url="http://127.0.0.1/v1", name="smol", key=None):
        monkeypatch.setattr("sar_guard.cli.chat_models.served_model", lambda *_: kind().model(model=name))
        arguments = ["doctor", "--estimator", "pe", "--base-url", url, *flags]
        result = CliRunner().invoke(app, arguments, env={"COLUMNS": "40", "OPENAI_API_KEY": key})
        assert result.exit_code == 0, result.output
        return result.stdout.partition("The guard can work")[2]

    return ending


def keywords(ending):
    """Of the pasted code, as source text."""
    nodes = ast.walk(ast.parse(ending.partition(IN_PYTHON)[2]))
    return {node.arg: ast.unparse(node.value) for node in nodes if isinstance(node, ast.keyword)}


def proxy_flags(ending):
    line = ending.partition("\nsar-guard serve ")[2].partition("\n\n")[0].replace("\\\n", "")
    return typer.main.get_command(app).commands["serve"].make_context("serve", shlex.split(line)).params


def test_the_set_up_has_the_server_and_only_the_settings_that_were_changed(ending):
    text = ending(simulated.VLLM, "--samples", "3", "--estimator", "ln_pe", url="http://127.0.0.1:8080/v1")

    assert keywords(text) == {
        "base_url": "'http://127.0.0.1:8080/v1'",
        "model": "'smol'",
        "api_key": "'none'",
        "temperature": "0",
        "extra_body": "{'max_tokens': 256}",
        "threshold": "0.5",
        "on_uncertain": 'Abstain("I don\'t know.")',
        "estimator": "['pe', 'ln_pe']",
        "samples": "3",
    }
    flags = proxy_flags(text)
    assert (flags["base_url"], flags["port"], flags["samples"]) == ("http://127.0.0.1:8080/v1", 8081, 3)
    assert list(flags["estimator"]) == ["pe", "ln_pe"]
    assert "mend this" not in text


@pytest.mark.parametrize(
    ("kind", "named", "needed"),
    [(simulated.VLLM, "vllm", None), (simulated.SGLang, "sglang", None), (Hidden, "sglang", "sglang")],
)
def test_the_set_up_names_the_kind_of_server_only_if_a_guard_cannot_tell(ending, kind, named, needed):
    text = ending(kind, "--server", named)

    assert (keywords(text).get("server"), proxy_flags(text)["server"]) == (needed and repr(needed), needed)


def test_the_set_up_lists_the_cures_unbroken_and_none_that_is_a_guess(ending):
    assert "\n- start llama-server with -np 6 --kv-unified\n" in ending(simulated.LlamaCpp)
    assert "server=" not in ending(simulated.Simulated)


def test_the_set_up_holds_no_key(ending):
    key = "sk-top-secret"

    text = ending(simulated.VLLM, url="http://me:top-secret@127.0.0.1/v1?key=top-secret", name=f"of-{key}", key=key)

    assert "top-secret" not in text
    assert "password and query are left out" in text
    assert keywords(text)["api_key"] == "os.environ['OPENAI_API_KEY']"
    assert proxy_flags(text)["base_url"] == "http://127.0.0.1/v1"


@pytest.mark.parametrize("name", ['a",\nprint(1),"', "it's [bold]\x1b[2J\u202e\\", "it's", "模型🦜"])
def test_a_models_name_stays_text_in_the_set_up(ending, name):
    text = ending(simulated.VLLM, name=name)

    assert ast.literal_eval(keywords(text)["model"]) == name
    assert text.replace("\n", "").isprintable()
