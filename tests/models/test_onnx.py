"""The graphs that we write must give what the library's models do."""

import json

import pytest
import torch
from sentence_transformers import CrossEncoder
from transformers import AutoConfig, AutoModelForSequenceClassification

from sar_guard.core.errors import ScoringError
from sar_guard.models.similarity import by_name, stance
from sar_guard.models.similarity.checkpoint import checkpoint_of, read_config
from sar_guard.models.similarity.logits import stance_reading
from sar_guard.models.similarity.onnx.roberta import Roberta
from sar_guard.models.similarity.pair_classifier import PairClassifier
from sar_guard.models.similarity.torch_classifier import TorchClassifier
from sar_guard.models.similarity.transformer_models import adapt
from tests.support.tiny_models import SIZES, byte_tokenizer, save_encoder

PAIRS = [
    ("Who? A cat sits.", "Who? A cat"),
    ("too long " * 80, "also long " * 40),
    (" spaces ", ""),
    ("a <pad> b </s> c", "Köln 鱻"),
    ("Who? A dog sits.", "Who? A cow"),
    ("far apart " * 15, "near"),
]
LABELS = {"contradiction": 0, "entailment": 1, "neutral": 2}


def save_deberta(folder, dtype=torch.float32):
    v3 = {"relative_attention": True, "share_att_key": True, "position_biased_input": False, "position_buckets": 256}
    v3 |= {"norm_rel_ebd": "layer_norm", "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": SIZES["hidden_size"]}
    own = {"vocab_size": 259, "initializer_range": 0.2, "num_hidden_layers": 3, "id2label": dict(enumerate(LABELS))}
    return save(AutoConfig.for_model("deberta-v2", **SIZES | v3 | own), folder, dtype)


def save_roberta(folder, dtype=torch.float32, labels=1, positions=514):
    own = {"vocab_size": 259, "initializer_range": 0.2, "num_hidden_layers": 3, "max_position_embeddings": positions}
    return save(AutoConfig.for_model("roberta", num_labels=labels, **SIZES | own), folder, dtype, positions - 2)


def save(config, folder, dtype, most_tokens=512):
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_config(config)
    with torch.no_grad():  # Biases start at 0 and norms at 1, which would hide one that is left out.
        for weight in model.parameters():
            weight += 0.05 * torch.randn_like(weight)
    model.to(dtype).save_pretrained(folder)
    byte_tokenizer(model_max_length=most_tokens).save_pretrained(folder)
    return str(folder)


def assert_is_the_librarys(name):
    ours = by_name.load(name, "cpu", "auto")
    theirs = adapt(CrossEncoder(name, device="cpu", model_kwargs={"dtype": torch.float32}))

    assert isinstance(ours, PairClassifier)
    assert ours(PAIRS) == pytest.approx(theirs(PAIRS), abs=1e-5)
    assert (ours.max_tokens, ours.has_one_logit) == (theirs.max_tokens, theirs.has_one_logit)
    assert ours.token_starts(PAIRS[1][0]) == theirs.token_starts(PAIRS[1][0])


@pytest.mark.parametrize("saved_in", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("save_model", [save_roberta, save_deberta])
def test_it_gives_the_librarys_scores_in_float32(tmp_path, save_model, saved_in):
    assert_is_the_librarys(save_model(tmp_path, saved_in))


def test_a_model_with_two_labels_and_few_positions(tmp_path):
    assert_is_the_librarys(save_roberta(tmp_path, labels=2, positions=66))


def test_a_stance_is_the_same_alone_in_company_and_by_the_pass_that_a_gpu_takes(tmp_path):
    model = stance.load(name := save_deberta(tmp_path), "cpu", "auto")
    alone = [model([pair])[0] for pair in PAIRS]
    model.memory.clear()
    logits = TorchClassifier(name, "cpu", "float32")(model._tokenizer.encode_batch(PAIRS))

    assert model(PAIRS) == pytest.approx(alone, abs=1e-5)
    assert stance_reading(LABELS)(logits.numpy()) == pytest.approx(alone, abs=1e-5)


def test_half_precision_is_near_and_its_overflow_names_the_cure(tmp_path):
    exact, half = (stance.load(save_deberta(tmp_path / each), "cpu", each) for each in ("float32", "float16"))
    assert half(PAIRS) == pytest.approx(exact(PAIRS), abs=0.02)
    assert half(PAIRS) != pytest.approx(exact(PAIRS), abs=1e-6)

    half._forward = lambda texts: torch.full((len(texts), 3), torch.inf)
    with pytest.raises(ScoringError, match="overflows in float16; try precision='float32'"):
        half([("a", "b")])


def test_weights_in_another_format_are_left_to_torch(tmp_path):
    expected = by_name.load(name := save_encoder(tmp_path), "cpu", "auto")(PAIRS)
    torch.save(AutoModelForSequenceClassification.from_pretrained(name).state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").rename(tmp_path / "unused")

    assert by_name.load(name, "cpu", "auto")(PAIRS) == pytest.approx(expected, abs=1e-5)


def test_weights_that_do_not_fit_the_configuration_are_an_error(tmp_path):
    config = read_config(name := save_encoder(tmp_path)) | {"num_hidden_layers": 3}
    (tmp_path / "config.json").write_text(json.dumps(config))

    with pytest.raises(OSError, match=r"could not load the model .*layer\.2"):
        by_name.load(name, "cpu", "auto")


def test_running_out_of_memory_is_told_from_other_faults(tmp_path, monkeypatch):
    checkpoint = checkpoint_of(name := save_encoder(tmp_path), read_config(name))
    model, texts = Roberta(checkpoint), checkpoint.new_tokenizer().encode_batch(PAIRS[:1])

    def fail(*_):
        raise Exception("[ONNXRuntimeError] : 1 : FAIL : Failed to allocate memory for requested buffer of size 9")

    monkeypatch.setattr(model._session._session, "run", fail)
    with pytest.raises(MemoryError):
        model(texts)
