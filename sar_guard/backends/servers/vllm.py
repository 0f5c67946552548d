from collections.abc import Mapping
from typing import Any, ClassVar

from sar_guard.backends.servers.base import Server


class VLLM(Server):
    name = owner = "vllm"
    fingerprint = "vllm"
    batches_requests = streams_logprobs_with_tools = True
    # A server flag can replace each token by its id.
    unnarrowed: ClassVar[Mapping[str, Any]] = {**Server.unnarrowed, "return_tokens_as_token_ids": False}
    defaults: ClassVar[Mapping[str, Any]] = {"repetition_penalty": 1.0}
    never_sent = ("use_beam_search", "best_of")
    logprobs_cure = (
        "start vLLM with --logprobs-mode raw_logprobs and --max-logprobs 1 or more,"
        " and do not send include_reasoning=false"
    )
    narrowing_cure = "start vLLM with --generation-config vllm"
    scaling_cure = "start vLLM with --logprobs-mode raw_logprobs"
