"""Our own forward pass must give what the model's does."""

import pytest
import torch
from sentence_transformers import CrossEncoder
from torch.profiler import profile
from transformers import AutoConfig, AutoModelForSequenceClassification

from sar_guard import SARGuard
from sar_guard.models.similarity import by_name, int8, torch_loading
from sar_guard.models.similarity.transformer_models import EncoderSimilarity, adapt
from sar_guard.models.strassen import StrassenLinear
from tests.support.tiny_models import SIZES, byte_tokenizer, save_encoder

PAIRS = [
    ("Who? A cat sits.", "Who? A cat"),
    ("Who? A dog sits.", "Who? A cow"),
    (" spaces ", ""),
    ("a <pad> b </s> c", "Köln 鱻"),
    ("too long " * 80, "also long " * 40),
]


def saved(folder, kind, labels=1):
    shape = SIZES | {
        "vocab_size": 259,
        "max_position_embeddings": 514,
        "initializer_range": 0.2,
        "num_hidden_layers": 3,
    }
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, num_labels=labels, **shape)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    byte_tokenizer(model_max_length=512).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("pads", [False, True], ids=["as on a cpu", "as on a gpu"])
@pytest.mark.parametrize(("kind", "labels"), [("bert", 1), ("roberta", 1), ("xlm-roberta", 2)])
def test_it_gives_the_models_own_scores(tmp_path, kind, labels, pads):
    model = CrossEncoder(saved(tmp_path, kind, labels), device="cpu")

    assert EncoderSimilarity(model, pads=pads)(PAIRS) == pytest.approx(adapt(model)(PAIRS), abs=1e-5)
    assert isinstance(torch_loading.load(str(tmp_path), "cpu", "float32"), EncoderSimilarity)


def test_a_model_that_it_cannot_follow_keeps_its_own_pass(tmp_path):
    CrossEncoder(save_encoder(tmp_path / "base"), prompts={"p": "Judge: "}, default_prompt_name="p").save(
        prompted := str(tmp_path / "prompted")
    )
    for name in (prompted, save_encoder(tmp_path / "relu", hidden_act="relu"), saved(tmp_path / "other", "electra")):
        model = by_name.load(name, "cpu", "auto")
        assert not isinstance(model, EncoderSimilarity)
        assert model(PAIRS) == pytest.approx(adapt(CrossEncoder(name, device="cpu"))(PAIRS), abs=1e-5)


def test_int8_is_refused_where_the_cpu_cannot_do_it(tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "has_int8", lambda: False)
    with pytest.raises(OSError, match="needs device='cpu', on an x86 processor with AVX2"):
        SARGuard(similarity=save_encoder(tmp_path), precision="int8").warm_up()


@pytest.mark.skipif(not int8.has_int8(), reason="this CPU has no kernel for int8")
def test_int8_errs_in_proportion_to_how_far_like_rows_differ_not_to_their_size():
    torch.manual_seed(0)
    linear, kinds = torch.nn.Linear(256, 64).requires_grad_(False), torch.arange(700) % 7
    multiply = int8.in_int8([linear])(kinds)
    large, differences = 10 * torch.randn(7, 256)[kinds], torch.randn(700, 256)

    for spread in (0, 0.1, 1):
        rows = large + spread * differences
        assert (multiply(linear, rows) - linear(rows)).abs().max() < 1e-3 + 0.05 * spread


@pytest.mark.parametrize(("count", "share"), [(1, 1), (383, 1), (384, 7 / 8), (385, 7 / 8), (1001, 7 / 8)])
def test_strassens_layer_gives_the_plain_product_from_seven_eighths_of_the_multiplications(count, share):
    torch.manual_seed(0)
    plain, rows = torch.nn.Linear(64, 96).requires_grad_(False), torch.randn(count, 64)

    with profile(record_shapes=True) as noted:
        found = StrassenLinear(plain.weight, plain.bias)(rows)

    shapes = [event.input_shapes for event in noted.events() if event.name in ("aten::addmm", "aten::addmm_")]
    multiplications = sum(left[0] * left[1] * right[1] for _, left, right, *_ in shapes)
    assert torch.allclose(found, plain(rows), atol=1e-5)
    assert multiplications == pytest.approx(share * count * 64 * 96, rel=0.01)
