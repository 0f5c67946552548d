from collections.abc import Mapping
from typing import Any, ClassVar

from sar_guard.backends.servers.base import Server


class SGLang(Server):
    name = owner = "sglang"
    batches_requests = streams_logprobs_with_tools = True
    defaults: ClassVar[Mapping[str, Any]] = {"repetition_penalty": 1.0}
    scaling_cure = "start SGLang with SGLANG_RETURN_ORIGINAL_LOGPROB=1"
    scaled_logprobs = (
        "unless it was started with SGLANG_RETURN_ORIGINAL_LOGPROB=1, SGLang reports log-probabilities after"
        " the temperature, so a threshold from another server or temperature does not hold"
    )
    narrowing_cure = "start SGLang with --sampling-defaults openai"
