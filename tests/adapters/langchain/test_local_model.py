"""`LocalChatModel`, on real architectures with random weights."""

import math
import pickle
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage

from sar_guard import BackgroundSink, LocalChatModel, Reroute, get_verdict
from sar_guard.core.waiting import Deadline, OutOfTimeError, current_deadline
from sar_guard.models.generation.growing_reply import GrowingReply
from tests.support.apps import every_way, make_guard, total
from tests.support.local import assert_raw_logprobs, decoder_of, entries_of, forward_shapes
from tests.support.tiny_models import byte_tokenizer, save_language_model

HELLO = [HumanMessage("Hello")]
BYTES = byte_tokenizer()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    narrow = {"do_sample": True, "top_k": 1, "top_p": 0.1, "temperature": 0.01, "repetition_penalty": 5.0}
    return save_language_model(tmp_path_factory.mktemp("llama"), generation=narrow)


@pytest.fixture(scope="module")
def llm(folder):
    return LocalChatModel(folder, max_tokens=12, device="cpu")


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("llama", {}),
        ("qwen2", {"num_key_value_heads": 2}),
        ("qwen2", {"num_key_value_heads": 2, "use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
        ("qwen3", {"num_key_value_heads": 2, "head_dim": 8}),
        ("gpt2", {}),
        ("mistral", {"sliding_window": 4, "num_key_value_heads": 2}),
        ("mamba", {}),
    ],
)
def test_logprobs_are_raw_while_rows_finish_at_different_steps(tmp_path, kind, sizes):
    name = save_language_model(tmp_path, kind, generation={"eos_token_id": list(range(2, 14))}, **sizes)
    lengths = assert_raw_logprobs(LocalChatModel(name, device="cpu"), tolerance=1e-3)
    assert len(set(lengths)) > 2


def test_k_samples_take_one_pass_over_the_prompt_on_the_plain_path(tmp_path):
    llm = LocalChatModel(save_language_model(tmp_path, "gpt2"), max_tokens=12, device="cpu")
    with forward_shapes(llm) as shapes:
        result = llm.generate([HELLO], n=5, temperature=1.0, seed=0)

    prompt_tokens = result.generations[0][0].message.usage_metadata["input_tokens"]
    assert shapes[:2] == [(1, prompt_tokens), (5, 1)]
    assert {width for _, width in shapes[1:]} == {1}


def first_tokens(llm, **settings):
    decoder, counts = decoder_of(llm), Counter()
    prompt = decoder.encode([{"role": "user", "content": "Hello"}])
    for seed in range(20):
        result = llm.generate([HELLO], n=100, max_tokens=1, seed=seed, **settings)
        # A prompt that is read from the cache rounds otherwise than on its first pass.
        counts.update(round(entry["logprob"], 4) for g in result.generations[0] for entry in entries_of(g.message))
    with torch.inference_mode():
        return counts, decoder.model(torch.tensor([prompt])).logits[0, -1]


def test_generation_config_does_not_narrow_the_samples(llm):
    counts, logits = first_tokens(llm, temperature=0.5)

    assert len(counts) > 50  # transformers' own default keeps 50.
    assert counts[max(counts)] / 2000 == pytest.approx((logits / 0.5).softmax(0).max().item(), abs=0.03)


def test_top_k_and_top_p_narrow_when_asked(llm):
    assert len(first_tokens(llm, temperature=1.0, top_k=3)[0]) == 3
    assert len(first_tokens(llm, temperature=1.0, top_p=1e-6)[0]) == 1


def test_a_guards_samples_are_not_narrowed_by_the_answers_settings(folder):
    narrow = LocalChatModel(folder, max_tokens=6, top_k=1, top_p=0.01, temperature=0.7, seed=3, device="cpu")

    first, again = (get_verdict(make_guard(explain=True).wrap(narrow).invoke(HELLO)) for _ in range(2))

    assert len(first.explanation.samples) == 5
    assert first.score == pytest.approx(again.score)


@given(st.text("ab é鱻🦜", min_size=1))
def test_a_split_character_keeps_its_whole_logprob(text):
    reply = GrowingReply(BYTES.decode, stops=[])
    for token in BYTES.encode(text, add_special_tokens=False):
        reply.add(token, -1.0)

    assert reply.entries == [(char, -len(char.encode())) for char in text]


@given(st.text("ab鱻", max_size=12), st.lists(st.text("ab鱻", min_size=1, max_size=3), max_size=2))
def test_no_part_of_a_stop_string_is_released(text, stops):
    reply, released = GrowingReply(BYTES.decode, stops), []
    for token in BYTES.encode(text, add_special_tokens=False):
        if reply.finish_reason is None:
            reply.add(token, -1.0)
            released += reply.release()
    reply.finish("length")

    spelled = "".join(reply.entries[at].token for at in [*released, *reply.release()])
    assert spelled == "".join(entry.token for entry in reply.entries)
    assert text.startswith(spelled)
    assert not any(stop in spelled for stop in stops)
    assert spelled == text or text[len(spelled) :].startswith(tuple(stops))


@every_way
def test_every_way_gives_the_same_greedy_answer(llm, call):
    expected, message = llm.invoke(HELLO), call(llm, HELLO)

    # The first call computes the prompt, and later ones reuse it, which rounds otherwise.
    assert message.text == expected.text
    for own, other in zip(entries_of(message), entries_of(expected), strict=True):
        assert own | {"top_logprobs": 5} == pytest.approx(other | {"top_logprobs": len(own["top_logprobs"])}, abs=1e-4)
    assert "".join(entry["token"] for entry in entries_of(message)) == message.text
    assert (message.response_metadata["finish_reason"], message.usage_metadata["output_tokens"]) == ("length", 12)


def test_a_stop_string_ends_the_reply(llm):
    text = llm.invoke(HELLO).text
    stop = next(char for char in text[3:] if char not in text[:3])

    for message in (llm.invoke(HELLO, stop=[stop]), total(llm.stream(HELLO, stop=[stop]))):
        assert (message.text, message.response_metadata["finish_reason"]) == (text[: text.index(stop)], "stop")


def test_a_model_with_no_chat_template_answers_until_its_context_is_full(tmp_path):
    llm = LocalChatModel(save_language_model(tmp_path, "gpt2", template=None, n_positions=32), device="cpu")

    assert llm.invoke("Hello").usage_metadata["total_tokens"] == 32
    with pytest.raises(ValueError, match="context holds 32"):
        llm.invoke("Hello " * 20)


def test_decoding_ends_when_nobody_waits_for_it(llm):
    deadline = Deadline(math.inf, "decoding")
    token = current_deadline.set(deadline)
    stream = llm.stream(HELLO)
    next(stream)
    deadline.expire()
    try:
        with pytest.raises(OutOfTimeError):
            list(stream)
    finally:
        current_deadline.reset(token)


def test_copies_share_the_weights_and_a_pickle_leaves_them_out(llm):
    assert decoder_of(llm.model_copy(update={"temperature": 1.0})) is decoder_of(llm)
    assert pickle.loads(pickle.dumps(llm)).invoke(HELLO).text == llm.invoke(HELLO).text


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda llm: llm.invoke(HELLO, response_format={}), "does not take response_format="),
        (lambda llm: llm.invoke([HumanMessage([{"type": "image", "url": "a.png"}])]), "reads text only"),
        (lambda llm: LocalChatModel(llm.model, temperature=-1), "temperature"),
        (lambda llm: LocalChatModel(llm.model, max_token=5), "max_token"),
        (lambda llm: LocalChatModel("./no-such-folder").invoke(HELLO), "no such folder"),
        (lambda llm: LocalChatModel(llm.model, device="cuda:99").invoke(HELLO), "not available"),
    ],
)
def test_a_mistake_is_named(llm, use, message):
    with pytest.raises((ValueError, OSError), match=message):
        use(llm)


def test_in_shadow_mode_a_local_target_answers_for_the_log(llm, folder):
    records, target = [], LocalChatModel(folder, max_tokens=5, device="cpu")
    sinks = [BackgroundSink(records.append, texts=True)]
    with make_guard(estimator="pe", shadow=1.0, on_uncertain=Reroute(target, in_shadow=1.0), sinks=sinks) as guard:
        guard.wrap(llm).invoke("Hello")

    [record] = records
    assert (record.answer_usage.output_tokens, record.reroute.usage.output_tokens) == (12, 5)
    assert (record.reroute.model, record.reroute.answer) == (record.model, target.invoke("Hello").text)


def test_two_models_of_one_hub_name_share_their_weights(monkeypatch):
    monkeypatch.setattr("sar_guard.models.generation.decoder.Decoder.__init__", lambda *given: None)
    first, same, other = (
        LocalChatModel(name, max_tokens=limit) for name, limit in [("a/b", 1), ("a/b", 2), ("a/c", 1)]
    )

    assert decoder_of(first) is decoder_of(same) is not decoder_of(other)
