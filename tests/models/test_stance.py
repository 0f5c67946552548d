import os
import subprocess
import sys

import pytest

from sar_guard import SARGuard
from sar_guard.guard import engine_of
from sar_guard.models.cpu_kernels import _rounded_up
from sar_guard.models.loading import DEFAULT_SIMILARITY, DEFAULT_STANCE, file_of, revision_of

PAIRS = [
    ("The museum opens at 9 a.m. every day.", "The museum opens in the morning."),
    ("Die Hauptstadt ist nicht Sydney.", "Die Hauptstadt ist Sydney."),
    ("\u9996\u90fd\u662f\u5317\u4eac\u3002", "\u9996\u90fd\u662f\u4e0a\u6d77\u3002"),
    ("She was born in Leeds, " + "and moved many times, " * 30 + "and died in York.", "She wrote three novels."),
]


@pytest.fixture(scope="module")
def stance():
    return engine_of(SARGuard()).models.stance()


@pytest.mark.models
def test_our_forward_pass_gives_the_scores_of_the_library(stance):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    pinned = {"revision": revision_of(DEFAULT_STANCE)}
    model = AutoModelForSequenceClassification.from_pretrained(DEFAULT_STANCE, dtype=torch.float32, **pinned)
    tokens = AutoTokenizer.from_pretrained(DEFAULT_STANCE, **pinned)(PAIRS, padding=True, return_tensors="pt")
    with torch.inference_mode():
        chances = model(**tokens).logits.softmax(dim=1)
    labels = model.config.label2id
    expected = chances[:, labels["entailment"]] - chances[:, labels["contradiction"]]

    assert stance(PAIRS) == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.models
def test_it_tells_agreement_and_denial_from_silence(stance):
    assert [round(score) for score in stance(PAIRS)] == [1, -1, -1, 0]


@pytest.mark.models
def test_the_default_models_take_under_a_gigabyte_and_then_need_no_network():
    SARGuard().warm_up()
    needed = [
        file_of(name, file)
        for name in (DEFAULT_SIMILARITY, DEFAULT_STANCE)
        for file in ("model.safetensors", "tokenizer.json")
    ]
    assert sum(path.stat().st_size for path in needed) < 10**9

    program = "from sar_guard import SARGuard; SARGuard().warm_up()"
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    assert subprocess.run([sys.executable, "-c", program], env=offline, check=False).returncode == 0


def test_rows_are_rounded_up_to_few_shapes_at_little_cost():
    counts = range(1, 1025)
    assert len(set(map(_rounded_up, counts))) <= 64
    assert all(count <= _rounded_up(count) <= 1.125 * count for count in counts)
