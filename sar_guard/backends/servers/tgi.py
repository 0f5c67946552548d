from collections.abc import Mapping
from typing import Any, ClassVar

from sar_guard.backends.servers.base import Server


class TGI(Server):
    name = "tgi"
    fingerprint = r"\d+\.\d+\.\d+\S*-(native|sha-)"
    takes_n = False
    batches_requests = scales = masks = True
    streams_logprobs_with_tools = False  # Its streams drop a call's first tokens.
    token_limit = "max_tokens"
    unnarrowed: ClassVar[Mapping[str, Any]] = {}
    # It refuses top_p=1, and turns a presence_penalty of 0 into a repetition penalty of 2.
    never_sent = ("top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty")
    scaling_cure = "TGI has no flag for it; answer at temperature 0 or 1, with no top_p and no penalty"

    def lists(self, model: Mapping[str, Any]) -> bool:
        return model.get("created") == 0 and model.get("owned_by", "") == model.get("id")
