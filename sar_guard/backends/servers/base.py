"""What holds for a server that speaks OpenAI's chat completions. Each known server overrides what differs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from sar_guard.backends.faults import Fault
from sar_guard.backends.reply import RawEntry
from sar_guard.core.waiting import Steps

Post = Callable[[str, dict[str, Any]], Steps[Any]]
"""Sends JSON to a path under the base URL, or with a leading slash beside it."""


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
    for_answers: ClassVar[Mapping[str, Any]] = {}
    """Added to the app's own request, with `logprobs`."""
    keeps_streamed_pieces: ClassVar[Mapping[str, Any]] = {}
    """Added too. Without them, a stream may lose a split character's first entries and leave no sign."""
    counts_every_token: ClassVar[bool] = True
    """Its usage counts no token but the end token that has no entry, so a shortfall shows a loss."""
    notes: ClassVar[tuple[str, ...]] = ()
    """What `sar-guard doctor` says of it, beside the cures below."""
    scales: ClassVar[bool] = False
    """By default its log-probabilities are taken after the temperature and the penalties."""
    has_a_flag_for_scaling: ClassVar[bool] = False
    """So a probe asks which way it was started."""
    masks: ClassVar[bool] = False
    """Its log-probabilities are taken after a grammar has ruled the other tokens out."""
    rescores: ClassVar[bool] = False
    logprobs_cure: ClassVar[str] = "use a server that returns them, such as vLLM, llama.cpp or Ollama"
    narrowing_cure: ClassVar[str] = "turn off the server's own top-k, top-p and min-p"
    scaling_cure: ClassVar[str] = "have the server report raw log-probabilities"
    choices_cure: ClassVar[str | None] = None

    def lists(self, model: Mapping[str, Any]) -> bool:
        """Whether an item of `GET /models` comes from this kind of server."""
        return self.owner is not None and model.get("owned_by") == self.owner

    def has_no_room_now(self, fault: Fault) -> bool:
        """Whether an error of the server's own only says that the prompt is long."""
        return False

    def rescore(self, request: Mapping[str, Any], written: str, listed: Sequence[RawEntry], post: Post) -> Steps[Any]:
        """Entries with the raw log-probabilities of `written`, as the reply to `request`. `listed` are the reply's."""
        raise NotImplementedError


class Other(Server):
    """Not recognised. It may be a gateway in front of any of the others, so their defaults are turned off too."""
