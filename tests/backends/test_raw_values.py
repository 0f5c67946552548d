"""Log-probabilities that a server scales or masks are asked for again, or are no evidence."""

import json

import pytest

from sar_guard import JsonLinesSink, get_verdict
from tests.support import simulated
from tests.support.apps import make_guard, sync_and_async
from tests.support.simulated import RAW
from tests.support.ways_in import through_model


class ProcessedVLLM(simulated.VLLM):
    scaled = True


class RawSGLang(simulated.SGLang):
    scaled = False


@sync_and_async
@pytest.mark.parametrize(
    ("kind", "drawn_at"),
    [(simulated.VLLM, 0.5), (ProcessedVLLM, 0.5), (RawSGLang, 0.5), (simulated.SGLang, 1), (simulated.TGI, 1)],
)
def test_the_samples_values_are_raw_and_the_record_has_their_temperature(call, kind, drawn_at, tmp_path):
    server, log = kind(), tmp_path / "log.jsonl"
    guard = make_guard(estimator="pe", explain=True, sinks=[JsonLinesSink(log)])

    with guard:
        verdict = get_verdict(call(guard.wrap(server.model(seed=1)), "Word?"))

    assert verdict.score == pytest.approx(-sum(RAW[each.text] * each.count for each in verdict.explanation.samples) / 5)
    assert json.loads(log.read_text())["conditions"]["temperature"] == drawn_at
    assert ("temperature 1" in "".join(verdict.warnings)) == (drawn_at == 1)


@pytest.mark.parametrize("kind", [ProcessedVLLM, simulated.SGLang, simulated.TGI])
@pytest.mark.parametrize("settings", [{"temperature": 0.1}, {"temperature": 0.5, "top_p": 0.5}])
def test_an_answers_scaled_values_are_replaced_by_raw_ones(kind, settings):
    verdict = get_verdict(through_model(kind().model(**settings), estimator="answer_nll").invoke("Word?"))
    assert verdict.score == pytest.approx(-RAW["w0"])


def test_an_answer_that_cannot_be_had_again_fails_with_the_cure():
    class Wandering(simulated.SGLang):
        def narrows(self, body):
            return False

    app = through_model(Wandering().model(temperature=1.9, seed=0), estimator="answer_nll", threshold=0.0)
    message = app.invoke("Word?")

    assert (message.text != "w0", get_verdict(message).status) == (True, "failed")
    assert "SGLANG_RETURN_ORIGINAL_LOGPROB=1" in get_verdict(message).reason


@pytest.mark.parametrize("status", [400, 429, 500])
def test_values_are_raw_even_if_the_probe_is_refused(status):
    class Shy(ProcessedVLLM):
        def refusal(self, body):
            return body.get("top_logprobs", 0) > (status == 400) and body["temperature"] == 0.01 and (status, {})

    verdict = get_verdict(through_model(Shy().model(temperature=0.1), estimator="answer_nll").invoke("Word?"))
    assert verdict.score == pytest.approx(-RAW["w0"])


def test_the_server_is_asked_once_how_it_was_started():
    server = simulated.VLLM()
    through_model(server.model(), estimator="sar").batch(["Word?"] * 8)
    assert sum(body["temperature"] == 0.01 for body in server.requests) == 1


@pytest.mark.parametrize("estimator", ["pe", "answer_nll"])
@pytest.mark.parametrize(
    ("kind", "is_scored"), [(simulated.VLLM, True), (simulated.SGLang, False), (simulated.TGI, False)]
)
def test_masked_values_are_never_used(kind, is_scored, estimator):
    llm = kind().model(extra_body={"response_format": {"type": "json_object"}})
    verdict = get_verdict(through_model(llm, estimator=estimator, temperature=0.05).invoke("Word?"))

    assert verdict.score == (pytest.approx(-RAW["w0"]) if is_scored else None)
    assert is_scored or "after a grammar" in verdict.reason
