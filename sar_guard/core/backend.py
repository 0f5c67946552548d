"""What the engine asks of a source of samples and further evidence."""

from dataclasses import dataclass, field
from typing import Protocol

from sar_guard.core.records import Generation, Inquiry, Usage
from sar_guard.core.waiting import Steps

SAMPLE_TOKENS = 512


@dataclass(frozen=True)
class Request:
    """For further answers to the call that is being judged."""

    count: int
    temperature: float
    max_tokens: int | None
    """None means the answer's own limit, up to `default_tokens`."""
    logprobs: bool
    default_tokens: int = SAMPLE_TOKENS
    reads_tool_calls: bool = False
    """The text of a sample that calls a tool is then the call, as the model wrote it."""
    more_may_follow: bool = field(default=False, compare=False)
    """A later request with a higher count can make up for samples that are missed now."""


@dataclass
class Receipt:
    """Filled as replies arrive, so that a failed call still reports what it cost. Threads only append to it."""

    warnings: list[str] = field(default_factory=list)
    costs: list[Usage] = field(default_factory=list)
    server: str | None = None
    temperature: float | None = None
    """That at which the samples were drawn, if it is not the one that was asked for."""
    seconds: float | None = None
    """Spent waiting for samples. None if none were waited for."""

    @property
    def usage(self) -> Usage:
        return Usage(**{name: sum(getattr(cost, name) for cost in self.costs) for name in Usage.model_fields})


class Backend(Protocol):
    """A live model, or a stored trace."""

    @property
    def receipt(self) -> Receipt | None:
        """None where samples cost nothing."""

    def generate(self, request: Request) -> Steps[list[Generation]]:
        """The first `count` samples. Those that an earlier request with the same settings drew are among them."""

    def offers(self, name: str) -> bool:
        """Whether an inquiry of this name can be made."""

    def inquire(self, name: str, claim: str | None) -> Steps[Inquiry]:
        """`claim` is what the model is to check, if anything. It raises `ScoringError` if there is no reply."""
