from collections.abc import Mapping
from typing import Any, ClassVar

from sar_guard.backends.servers.base import Server


class SGLang(Server):
    name = owner = "sglang"
    takes_n = False  # Under deterministic inference, releases before 1.0 give all choices of a request one seed.
    batches_requests = streams_logprobs_with_tools = scales = has_a_flag_for_scaling = masks = True
    defaults: ClassVar[Mapping[str, Any]] = {"repetition_penalty": 1.0}
    never_sent = ("frequency_penalty", "presence_penalty", "repetition_penalty")
    scaling_cure = "start SGLang with SGLANG_RETURN_ORIGINAL_LOGPROB=1, or answer at temperature 0 or 1 with no penalty"
    narrowing_cure = "start SGLang with --sampling-defaults openai"
