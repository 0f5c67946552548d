"""What holds for a server that speaks OpenAI's chat completions. Each known server overrides what differs."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from sar_guard.backends.faults import Fault


class Server:
    name: ClassVar[str] = "other"
    fingerprint: ClassVar[str | None] = None
    """A pattern for the `system_fingerprint` of its replies."""
    owner: ClassVar[str | None] = None
    """The `owned_by` of the models that it lists."""

    takes_n: ClassVar[bool] = True
    batches_requests: ClassVar[bool] = False
    """Requests sent together finish sooner than requests sent in turn."""
    streams_logprobs_with_tools: ClassVar[bool] = False
    token_limit: ClassVar[str] = "max_completion_tokens"

    unnarrowed: ClassVar[Mapping[str, Any]] = {"top_p": 1.0, "top_k": -1, "min_p": 0}
    """Always sent. Defaults narrow the samples, which hides doubt."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Sent unless the app sets them."""
    never_sent: ClassVar[tuple[str, ...]] = ()
    may_refuse: ClassVar[tuple[str, ...]] = ()
    """Settings that are left out once a 400 names them."""

    loses_pieces: ClassVar[bool] = False
    notes: ClassVar[tuple[str, ...]] = ()
    """What `sar-guard doctor` says of it, beside the cures below."""
    scaled_logprobs: ClassVar[str | None] = None
    """A warning, if by default its log-probabilities are taken after the temperature."""
    logprobs_cure: ClassVar[str] = "use a server that returns them, such as vLLM, llama.cpp or Ollama"
    narrowing_cure: ClassVar[str] = "turn off the server's own top-k, top-p and min-p"
    scaling_cure: ClassVar[str] = "have the server report raw log-probabilities"
    choices_cure: ClassVar[str | None] = None

    def scales(self, temperature: object) -> bool:
        """Whether the log-probabilities of a reply at this temperature are other than the model's own."""
        return self.scaled_logprobs is not None and temperature not in (0, 1)

    def lists(self, model: Mapping[str, Any]) -> bool:
        """Whether an item of `GET /models` comes from this kind of server."""
        return self.owner is not None and model.get("owned_by") == self.owner

    def refuses_so_many_choices(self, fault: Fault) -> bool:
        # llama.cpp's words count for any server, since it may stand behind a gateway.
        return fault.status in (400, 422) and bool(re.search(r"n_cmpl|['\"`]n['\"`]|\bn must\b", fault.said[:200]))

    def has_no_room_now(self, fault: Fault) -> bool:
        """Whether this prompt would fit with fewer choices."""
        return False

    def choked_on_a_sample(self, fault: Fault) -> bool:
        """Whether the same request would succeed with other seeds."""
        return False


class Other(Server):
    """Not recognised. It may be a gateway in front of any of the others, so their defaults are turned off too."""

    may_refuse = ("top_k", "min_p", "top_p", "seed", "top_logprobs")
