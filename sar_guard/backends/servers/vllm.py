from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from sar_guard.backends.reply import RawEntry
from sar_guard.backends.servers.base import Post, Server
from sar_guard.core.waiting import Steps

_OF_THE_PROMPT = (
    "model",
    "tools",
    "documents",
    "chat_template",
    "chat_template_kwargs",
    "reasoning_effort",
    "cache_salt",
)


class VLLM(Server):
    name = owner = "vllm"
    fingerprint = "vllm"
    batches_requests = streams_logprobs_with_tools = has_a_flag_for_scaling = masks = rescores = True
    for_answers: ClassVar[Mapping[str, Any]] = {"return_tokens_as_token_ids": False}  # A server flag can turn it on.
    keeps_streamed_pieces: ClassVar[Mapping[str, Any]] = {"return_token_ids": True}  # Needed before 0.31.
    unnarrowed: ClassVar[Mapping[str, Any]] = {**Server.unnarrowed, **for_answers}
    defaults: ClassVar[Mapping[str, Any]] = {"repetition_penalty": 1.0}
    never_sent = ("use_beam_search", "best_of", "include_reasoning", "echo", "prompt_logprobs")
    logprobs_cure = (
        "start vLLM with --logprobs-mode raw_logprobs and --max-logprobs 1 or more,"
        " and do not send include_reasoning=false"
    )
    narrowing_cure = "start vLLM with --generation-config vllm"
    scaling_cure = "start vLLM with --logprobs-mode raw_logprobs"

    def rescore(self, request: Mapping[str, Any], written: str, listed: Sequence[RawEntry], post: Post) -> Steps[Any]:
        """As part of the prompt, a text meets no grammar and no temperature."""
        turns = list(request["messages"])
        begun = turns.pop()["content"] if request.get("continue_final_message") else ""
        body = {name: request[name] for name in _OF_THE_PROMPT if name in request}
        body |= {"tool_choice": "none"} if "tools" in body else {}
        body["messages"] = [*turns, {"role": "assistant", "content": begun + written.rstrip()}]
        body |= {"continue_final_message": True, "add_generation_prompt": False, "max_tokens": 1}
        body["prompt_logprobs"] = most = request["top_logprobs"] if request.get("top_logprobs", 0) > 1 else 0
        _, *places = (yield from post("chat/completions", body))["prompt_logprobs"]
        entries = []
        for place in places[-len(written.encode()) - 1 :]:  # Its own token comes first.
            tokens = [{"token": each["decoded_token"], "logprob": each["logprob"]} for each in place.values()]
            entries.append(tokens[0] | ({"top_logprobs": tokens} if most else {}))
        return entries
