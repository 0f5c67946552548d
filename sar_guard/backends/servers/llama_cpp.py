from collections.abc import Mapping
from typing import Any, ClassVar

from sar_guard.backends.faults import Fault
from sar_guard.backends.servers.base import Server


class LlamaCpp(Server):
    # Requests sent together each compute the prompt again, so they go in turn.
    name = "llama.cpp"
    owner = "llamacpp"
    fingerprint = r"b\d+-\w+$"
    unnarrowed: ClassVar[Mapping[str, Any]] = {
        **Server.unnarrowed,
        "typical_p": 1.0,
        "top_n_sigma": -1,
        "xtc_probability": 0,
        "dynatemp_range": 0,
        "mirostat": 0,
    }
    defaults: ClassVar[Mapping[str, Any]] = {"repeat_penalty": 1.0}
    never_sent = ("post_sampling_probs", "n_cmpl", "n_predict")
    loses_pieces = True
    narrowing_cure = "start llama-server with no --samplers list, or one that includes temperature"
    choices_cure = "start llama-server with -np {slots} --kv-unified"

    def has_no_room_now(self, fault: Fault) -> bool:
        return fault.status == 500 and "Context size has been exceeded" in fault.said

    def choked_on_a_sample(self, fault: Fault) -> bool:
        # One choice that is not valid UTF-8 loses them all.
        return fault.status == 500 and fault.said.startswith("Failed to parse input")
