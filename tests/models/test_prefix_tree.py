"""The CPU's fast path must give what the plain one gives."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from langchain_core.messages import HumanMessage

from sar_guard import LocalChatModel, SARGuard, get_verdict
from sar_guard.models.cpu_kernels import pack_linears
from sar_guard.models.generation import prefix_tree
from tests.support.local import assert_raw_logprobs, decoder_of, entries_of, forward_shapes
from tests.support.tiny_models import save_language_model

QUESTIONS = ["Hello", "Hello there", "Help", "Hello", "x" * 600]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    ends = {"eos_token_id": [2, 3, 4]}
    return save_language_model(tmp_path_factory.mktemp("llama"), generation=ends, num_key_value_heads=2)


@pytest.fixture
def llm(folder):
    return LocalChatModel(folder, device="cpu")


def on_the_plain_path(folder):
    llm = LocalChatModel(folder, device="cpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sar_guard.models.generation.decoder.can_share_passes", lambda model: False)
        decoder_of(llm)
    return llm


@pytest.fixture(scope="module")
def plain(folder):
    llm = on_the_plain_path(folder)
    return {question: draw(llm, question) for question in QUESTIONS}


def draw(llm, question, temperature=0.2, max_tokens=80):
    result = llm.generate([[HumanMessage(question)]], n=5, temperature=temperature, max_tokens=max_tokens, seed=3)
    return [(each.text, [entry["logprob"] for entry in entries_of(each.message)]) for each in result.generations[0]]


def close_to(replies):
    return [(text, pytest.approx(logprobs, abs=1e-3)) for text, logprobs in replies]


def test_one_seed_gives_the_plain_paths_samples_whatever_was_asked_before(llm, plain):
    assert len({text for text, _ in plain["Hello"]}) > 1
    for question in QUESTIONS:
        assert draw(llm, question) == close_to(plain[question])


def test_calls_at_the_same_time_share_passes_and_do_not_mix(llm, plain):
    together = []
    decoder_of(llm).model.register_forward_pre_hook(
        lambda _, __, kw: together.append(len(kw["steps"])), with_kwargs=True
    )
    with ThreadPoolExecutor(len(QUESTIONS)) as pool:
        drawn = list(pool.map(lambda question: draw(llm, question), QUESTIONS))

    assert drawn == [close_to(plain[question]) for question in QUESTIONS]
    assert max(together) > 1


def test_a_known_prompt_and_equal_samples_are_computed_once(llm):
    llm.invoke("Hello", max_tokens=1)
    with forward_shapes(llm) as shapes:
        draw(llm, "Hello", temperature=0, max_tokens=4)
    assert shapes == [(1, 1)] * 4


def test_remembered_prompts_are_bounded(llm, monkeypatch):
    monkeypatch.setattr(prefix_tree, "_REMEMBERED_BYTES", 100)
    tokens = llm.invoke("Hello", max_tokens=1).usage_metadata["input_tokens"]
    with forward_shapes(llm) as shapes:
        llm.invoke("Hello", max_tokens=1)
    assert shapes == [(1, tokens)]


def test_a_failed_pass_fails_its_calls_and_no_later_one(llm, plain):
    broken = threading.Event()

    def fail(*_):
        if broken.is_set():
            raise MemoryError("no room")

    decoder_of(llm).model.model.layers[1].register_forward_pre_hook(fail)
    broken.set()
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(draw, llm, question) for question in QUESTIONS]
        assert {type(call.exception()) for call in calls} == {MemoryError}
    broken.clear()
    assert draw(llm, "Hello") == close_to(plain["Hello"])


def test_one_calls_fault_is_not_shared(llm, plain):
    decoder = decoder_of(llm)
    decoder.tokenizer.add_tokens(["<unembedded>"])
    with ThreadPoolExecutor(8) as pool:
        with decoder._model_lock:  # So that the steps pile up, and meet in a pass.
            calls = [pool.submit(draw, llm, question) for question in ["Hello", "<unembedded>", "Help"] * 2]
            time.sleep(0.2)
        assert [type(call.exception()) for call in calls] == [type(None), IndexError, type(None)] * 2
    assert calls[0].result() == close_to(plain["Hello"])


def test_a_packed_layer_gives_the_same_product_and_still_shows_its_weight():
    model, inputs = torch.nn.Sequential(torch.nn.Linear(70, 33)), torch.randn(2, 5, 70)
    with torch.inference_mode():
        weight, expected = model[0].weight, model(inputs)
        pack_linears(model)
        torch.testing.assert_close(model(inputs), expected)
        torch.testing.assert_close(model[0].weight, weight)


@pytest.mark.parametrize("path", ["tree", "plain"])
def test_samples_follow_the_models_own_distribution(folder, llm, path):
    llm = llm if path == "tree" else on_the_plain_path(folder)
    decoder, texts = decoder_of(llm), Counter()
    for seed in range(16):
        result = llm.generate([[HumanMessage("Hello")]], n=128, temperature=0.5, max_tokens=2, seed=seed)
        texts.update(each.text for each in result.generations[0])
    prompt = decoder.encode([{"role": "user", "content": "Hello"}])

    for text, count in [item for item in texts.most_common(8) if len(item[0]) == 2]:
        tokens = decoder.tokenizer.encode(text, add_special_tokens=False)
        with torch.inference_mode():
            table = (decoder.model(torch.tensor([prompt + tokens])).logits[0, -3:-1] / 0.5).softmax(-1)
        expected = texts.total() * float(table[0, tokens[0]] * table[1, tokens[1]])
        assert abs(count - expected) < 4.5 * expected**0.5


def test_a_guarded_call_reads_its_prompt_once(llm):
    with forward_shapes(llm) as shapes:
        verdict = get_verdict(SARGuard(estimator="pe").wrap(llm.bind(max_tokens=4)).invoke("y" * 300))

    assert verdict.samples + verdict.empty_samples == 5
    assert 300 < sum(tokens for _, tokens in shapes) < 360


def test_reading_tokens_back_in_eights_as_on_a_gpu_changes_no_reply(folder, monkeypatch):
    llm, reads = on_the_plain_path(folder), []
    decoder = decoder_of(llm)
    expected = draw(llm, "Hello", temperature=0, max_tokens=40)
    read = decoder._read
    monkeypatch.setattr(decoder, "_read", lambda drawn, *rest: reads.append(len(drawn[0])) or read(drawn, *rest))
    decoder._most_unread = 8

    assert draw(llm, "Hello", temperature=0, max_tokens=40) == close_to(expected)
    assert reads[:5] == [1, 1, 2, 4, 8]
    assert len(set(assert_raw_logprobs(llm, 1e-3, max_tokens=60))) > 1


def test_samples_are_drawn_in_smaller_batches_when_memory_runs_out(folder, caplog):
    llm = on_the_plain_path(folder)

    def allocate(model, args, kwargs):
        if len(kwargs["input_ids"]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")

    expected = draw(llm, "Hello", temperature=0, max_tokens=6)
    decoder_of(llm).model.register_forward_pre_hook(allocate, with_kwargs=True)

    assert draw(llm, "Hello", temperature=0, max_tokens=6) == close_to(expected)
    assert "drawing 2 at a time" in caplog.text


def test_a_plain_batch_is_capped(folder, monkeypatch):
    llm = on_the_plain_path(folder)
    monkeypatch.setattr("sar_guard.models.generation.decoder._MOST_BATCH_TOKENS", 70)
    with forward_shapes(llm) as shapes:
        assert len(draw(llm, "Hello", max_tokens=6)) == 5
    assert max(rows for rows, _ in shapes) == 2
