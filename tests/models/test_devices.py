"""What may go wrong on a GPU, with the faults faked on a CPU."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification

from sar_guard import LocalChatModel, SARGuard
from sar_guard.models import loading
from sar_guard.models.generation import decoder
from sar_guard.models.similarity import by_name, torch_loading
from sar_guard.models.similarity.pair_classifier import PairClassifier
from sar_guard.models.similarity.torch_batcher import TorchBatcher
from sar_guard.models.torch_passes import torch_pass
from sar_guard.server import ray_serve
from tests.support.local import decoder_of
from tests.support.tiny_models import save_encoder, save_language_model
from tests.support.traces import trace

FULL = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
]
cudnn_attention = torch.backends.cuda.cudnn_sdp_enabled


@pytest.fixture
def gpu_that_raises(monkeypatch):
    """The machine seems to have a GPU, and whatever is moved there raises the given error."""

    def install(error):
        move = torch.nn.Module.to

        def to(module, *places, **settings):
            if any(str(place).startswith("cuda") for place in (*places, settings.get("device"))):
                raise error
            return move(module, *places, **settings)

        monkeypatch.setattr(loading, "pick_device", lambda device: "cuda" if device == "auto" else device)
        monkeypatch.setattr(torch.nn.Module, "to", to)

    return install


@pytest.mark.parametrize("error", FULL)
def test_under_auto_a_full_gpu_gives_way_to_the_cpu(tmp_path, gpu_that_raises, error, caplog):
    encoder, language_model = save_encoder(tmp_path / "encoder"), save_language_model(tmp_path / "llama")
    gpu_that_raises(error)

    assert isinstance(by_name.load(encoder, "auto", "auto"), PairClassifier)
    assert decoder.Decoder(language_model, "auto", "auto").device == "cpu"
    assert caplog.text.count("the GPU has no room") == 2


@pytest.mark.parametrize(("device", "error"), [("cuda", FULL[0]), ("auto", RuntimeError("no kernel image"))])
def test_a_gpu_that_was_named_or_is_broken_is_an_error(tmp_path, gpu_that_raises, device, error):
    encoder = save_encoder(tmp_path)
    gpu_that_raises(error)

    with pytest.raises(OSError, match=f"could not load the model .*{error}"):
        by_name.load(encoder, device, "auto")


@pytest.mark.parametrize("error", FULL)
def test_batches_shrink_whichever_library_ran_out_of_memory(error):
    def forward(items):
        if len(items) > 2:
            raise error
        return torch.tensor(items)

    assert TorchBatcher(80, pads=True).run(forward, range(8), [10] * 8).tolist() == list(range(8))


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_cudnn_attention_is_off_in_our_passes_and_on_for_the_app(tmp_path, kind):
    llm, seen = LocalChatModel(save_language_model(tmp_path, kind), max_tokens=2, device="cpu"), []
    decoder_of(llm).model.register_forward_pre_hook(lambda *_: seen.append(cudnn_attention()))

    llm.invoke("Hello")
    TorchBatcher(80, pads=True).run(lambda items: seen.append(cudnn_attention()) or torch.tensor(items), [1], [1])

    assert (len(seen) > 1, any(seen), cudnn_attention()) == (True, False, True)


def test_a_pass_that_ends_does_not_turn_cudnn_attention_on_for_another():
    began, first_ended = threading.Event(), threading.Event()

    def second():
        with torch_pass():
            began.set()
            assert first_ended.wait(30)
            return cudnn_attention()

    with ThreadPoolExecutor(1) as pool:
        with torch_pass():
            during = pool.submit(second)
            assert began.wait(30)
        first_ended.set()

    assert (during.result(), cudnn_attention()) == (False, True)


@pytest.mark.parametrize(("prefix", "labels"), [("", 1), ("", 0), ("hidden-states:", 0)])
@pytest.mark.parametrize("saved_in", [torch.float16, torch.bfloat16])
def test_a_checkpoint_in_half_precision_computes_in_float32(tmp_path, prefix, labels, saved_in):
    kind = AutoModelForSequenceClassification if labels else AutoModel
    kind.from_pretrained(save_encoder(tmp_path / "full", labels), dtype=saved_in).save_pretrained(tmp_path / "half")
    for file in (tmp_path / "full").glob("tokenizer*"):
        file.rename(tmp_path / "half" / file.name)

    assert torch_loading.load(f"{prefix}{tmp_path / 'half'}", "cpu", "auto").dtype == torch.float32


@pytest.mark.parametrize("overflow", [torch.inf, torch.nan])
def test_an_overflow_in_float16_fails_the_verdict_and_names_the_cure(tmp_path, overflow):
    model = by_name.load(save_encoder(tmp_path), "cpu", "float16")
    model._forward = lambda items: torch.full((len(items), 1), overflow)

    assert (
        "overflows in float16; try precision='float32'"
        in SARGuard(estimator="sar", similarity=model).score(trace()).reason
    )


@pytest.mark.parametrize(
    ("gpus", "settings", "variable", "device"),
    [
        ([], {}, "", "cpu"),
        ([], {"device": "auto"}, "", "cpu"),
        ([0], {}, "", "auto"),
        ([], {"device": "cuda:1"}, "", "cuda:1"),
        ([], {}, "cuda:1", "cuda:1"),
    ],
)
def test_a_ray_replica_keeps_off_a_gpu_that_it_was_not_given(monkeypatch, gpus, settings, variable, device):
    monkeypatch.setattr("ray.get_gpu_ids", lambda: gpus)
    monkeypatch.setattr(ray_serve, "build_app", lambda options, *_, **__: options)
    monkeypatch.setenv("SAR_GUARD_DEVICE", variable)

    assert ray_serve.replica_app(settings).device == device
