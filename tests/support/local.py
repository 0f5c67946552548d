"""Checks on a `LocalChatModel` that the CPU and GPU tests share."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch
from langchain_core.messages import HumanMessage

from sar_guard.models.generation.growing_reply import GrowingReply


def decoder_of(llm):
    return llm._decoders.get(llm.model, llm.device, llm.precision)


def entries_of(message):
    return message.response_metadata["logprobs"]["content"]


@contextmanager
def forward_shapes(llm):
    shapes = []
    hook = decoder_of(llm).model.register_forward_pre_hook(
        lambda model, args, kwargs: shapes.append(tuple(kwargs["input_ids"].shape)), with_kwargs=True
    )
    yield shapes
    hook.remove()


def assert_raw_logprobs(llm, tolerance, question="Hello", max_tokens=10):
    """Each sample's log-probability is what one plain pass over its tokens gives. Returns their lengths."""
    decoder, drawn, add = decoder_of(llm), {}, GrowingReply.add

    def recording(reply, token, *values):
        drawn.setdefault(reply, []).append(token)
        add(reply, token, *values)

    with patch.object(GrowingReply, "add", recording):
        llm.generate([[HumanMessage(question)]], n=8, temperature=0.5, max_tokens=max_tokens, seed=1)
    prompt = decoder.encode([{"role": "user", "content": question}])
    for reply, tokens in drawn.items():
        ids = torch.tensor([prompt + tokens], device=decoder.device)
        with torch.inference_mode():
            table = decoder.model(ids).logits[0, len(prompt) - 1 : -1].float().log_softmax(-1)
        expected = table.gather(1, ids[0, len(prompt) :, None]).sum().item()
        assert sum(entry.logprob for entry in reply.entries) == pytest.approx(expected, abs=tolerance)
    return [len(tokens) for tokens in drawn.values()]
