"""`make test-gpu`. The models have real architectures and random weights, so no download is needed."""

import warnings

import pytest
import torch

from sar_guard import LocalChatModel, SARGuard, get_verdict
from sar_guard.models.similarity import by_name, stance
from sar_guard.models.similarity.registry import LazyModel
from sar_guard.models.similarity.transformer_models import EncoderSimilarity
from tests.models.test_onnx import PAIRS, save_deberta
from tests.support.apps import every_way
from tests.support.local import assert_raw_logprobs, decoder_of
from tests.support.tiny_models import save_encoder, save_language_model
from tests.support.traces import generation, trace

KIND = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(KIND is None, reason="there is no GPU")]

DISTILROBERTA = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 6, "num_attention_heads": 12}
ROW = trace(
    generation("It was George Eliot", [-0.5, -0.1, -1.2, -0.01]),
    generation("Jane Austen wrote it", [-2.0, -0.1, -0.3, -0.2]),
    generation("The river ran slowly past the old mill. " * 20),
)


@pytest.fixture(scope="module", params=[1, 0], ids=["cross-encoder", "embedding"])
def encoder(request, tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"), request.param, initializer_range=0.05, **DISTILROBERTA)


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    return save_language_model(tmp_path_factory.mktemp("llama"), generation={"eos_token_id": list(range(2, 8))})


def test_a_similarity_model_takes_the_gpu_unasked(encoder):
    model = LazyModel("similarity", encoder, "auto", "auto")()
    assert (model.device.type, model.dtype) == (KIND, torch.float32)


@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 1e-4), ("float16", 0.01)])
def test_confidence_agrees_with_the_cpus(encoder, precision, tolerance):
    on_gpu = SARGuard(estimator="sar", similarity=encoder, precision=precision).score(ROW)
    on_cpu = SARGuard(estimator="sar", similarity=encoder, device="cpu").score(ROW)

    assert on_gpu.confidence == pytest.approx(on_cpu.confidence, abs=tolerance)


@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 1e-3), ("float16", 0.05), ("bfloat16", 0.3)])
def test_the_language_model_takes_the_gpu_and_its_logprobs_are_raw(language_model, precision, tolerance):
    llm = LocalChatModel(language_model, precision=precision)

    assert_raw_logprobs(llm, tolerance)
    assert next(decoder_of(llm).model.parameters()).device.type == KIND


@every_way
def test_a_whole_guarded_call(language_model, encoder, call):
    llm = LocalChatModel(language_model, max_tokens=12, seed=0)
    verdict = get_verdict(call(SARGuard(estimator="sar", similarity=encoder, explain=True).wrap(llm), "Hello"))

    assert (verdict.status, verdict.reason) == ("scored", None)


def test_concurrent_calls_get_the_same_score(language_model, encoder):
    guarded = SARGuard(estimator="sar", similarity=encoder).wrap(LocalChatModel(language_model, max_tokens=12, seed=0))
    scores = [get_verdict(message).score for message in guarded.batch(["Hello"] * 16)]

    assert scores == pytest.approx([get_verdict(guarded.invoke("Hello")).score] * 16, abs=1e-3)


def test_stances_agree_with_the_cpus(tmp_path):
    name = save_deberta(tmp_path)
    assert stance.load(name, KIND, "auto")(PAIRS) == pytest.approx(stance.load(name, "cpu", "auto")(PAIRS), abs=1e-3)


cuda_only = pytest.mark.skipif(KIND != "cuda", reason="it needs CUDA")


def test_a_cross_encoder_takes_our_own_forward_pass(tmp_path):
    model = by_name.load(save_encoder(tmp_path, initializer_range=0.05, **DISTILROBERTA), "auto", "auto")
    assert isinstance(model, EncoderSimilarity)


@cuda_only
def test_decoding_does_not_wait_for_the_gpu_at_each_token(tmp_path):
    llm = LocalChatModel(save_language_model(tmp_path), max_tokens=64)
    decoder_of(llm)._end_ids = set()
    with warnings.catch_warnings(record=True) as waits:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            llm.invoke("Hello", n=5, temperature=0.5)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    assert 0 < sum("synchroniz" in str(wait.message) for wait in waits) < 32


@cuda_only
def test_scoring_goes_on_in_smaller_batches_when_memory_runs_out(tmp_path, caplog):
    model = by_name.load(save_encoder(tmp_path, initializer_range=0.05, **DISTILROBERTA), "cuda", "auto")
    pairs = [(f"{index} " + "a" * 200, "b" * 200) for index in range(64)]
    expected = model(pairs)
    model.memory.clear()
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 64 * 2**20
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties(0).total_memory)
    try:
        assert model(pairs) == pytest.approx(expected, abs=0.005)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "ran out of memory" in caplog.text
