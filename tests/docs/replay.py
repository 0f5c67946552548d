"""Replays what `LocalChatModel` said to the docs and the examples, since generating it takes minutes on two cores.

A call that is not in `replies.jsonl` runs on the real model. `make test-docs` writes that file anew.
`python -m tests.docs.replay [--store] PROGRAM ...` runs a program so.
"""

import json
import runpy
import sys
import threading
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from unittest.mock import patch

from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from sar_guard import LocalChatModel

REPLIES = Path(__file__).with_name("replies.jsonl")


@contextmanager
def replaying(*, store=False):
    known = dict(map(json.loads, REPLIES.read_text().splitlines())) if REPLIES.exists() else {}
    generate, lock = LocalChatModel._generate, threading.Lock()

    def replay(llm, messages, stop=None, run_manager=None, **kwargs):
        # A setting that only reports more is no part of the key. No hidden state is stored.
        options = llm._options(kwargs).model_dump(exclude={"top_logprobs", "hidden_state", "forced_reply"})
        if kwargs.get("forced_reply"):
            return generate(llm, messages, stop, run_manager, **kwargs)
        call = [llm.model, [(each.type, each.text) for each in messages], stop or llm.stop, options]
        key = blake2b(json.dumps(call).encode(), digest_size=8).hexdigest()
        if key not in known:
            result = generate(llm, messages, stop, run_manager, **kwargs)
            if not store:
                return result
            with lock, REPLIES.open("a") as file:
                known[key] = [_packed(each.message, len(result.generations) == 1) for each in result.generations]
                print(json.dumps([key, known[key]], separators=(",", ":")), file=file)
        return ChatResult(generations=[ChatGeneration(message=_unpacked(llm, *each)) for each in known[key]])

    with patch.object(LocalChatModel, "_generate", replay):
        yield


def _entry(entry, with_alternatives):
    listed = entry.get("top_logprobs", ()) if with_alternatives else ()
    return [entry["token"], round(entry["logprob"], 3), *(_entry(each, False) for each in listed)]


def _unpacked_entry(token, logprob, *listed):
    alternatives = {"top_logprobs": [_unpacked_entry(*each) for each in listed]} if listed else {}
    return {"token": token, "logprob": logprob, **alternatives}


def _packed(message, is_alone):
    """A sample that was drawn without log-probabilities is its text alone."""
    said = message.response_metadata.get("logprobs")
    entries = [_entry(each, is_alone) for each in said["content"]] if said else message.text
    return [entries, message.response_metadata["finish_reason"], message.usage_metadata["input_tokens"]]


def _unpacked(llm, entries, finish_reason, read):
    metadata, text = {"finish_reason": finish_reason, "model_name": llm.model}, entries
    if isinstance(entries, list):
        metadata["logprobs"] = {"content": [_unpacked_entry(*each) for each in entries]}
        text = "".join(token for token, *_ in entries)
    usage = {"input_tokens": read, "output_tokens": len(entries), "total_tokens": read + len(entries)}
    return AIMessage(text, response_metadata=metadata, usage_metadata=usage)


if __name__ == "__main__":
    stores = sys.argv[1] == "--store"
    sys.argv = sys.argv[1 + stores :]
    with replaying(store=stores):
        runpy.run_path(sys.argv[0], run_name="__main__")
