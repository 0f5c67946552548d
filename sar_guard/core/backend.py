"""What the guard asks of a source of samples."""

from dataclasses import dataclass, field
from typing import Protocol

from sar_guard.core.records import Generation, Usage
from sar_guard.core.waiting import Deadline, Steps


@dataclass(frozen=True)
class SampleRequest:
    count: int
    temperature: float
    max_tokens: int | None
    """None means the answer's own limit, up to a default."""
    logprobs: bool
    deadline: Deadline
    in_stages: bool = False
    """Not all may be wanted, so none is drawn before it is asked for."""
    default_tokens: int = 512


@dataclass
class Drawn:
    """Filled as replies arrive, so that a failed call still reports what it cost. Threads only append to it."""

    samples: list[Generation] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    costs: list[Usage] = field(default_factory=list)
    server: str | None = None

    @property
    def usage(self) -> Usage:
        return Usage(**{name: sum(getattr(cost, name) for cost in self.costs) for name in Usage.model_fields})


class Sampler(Protocol):
    """One finished model call, which can be asked again."""

    request: SampleRequest
    drawn: Drawn

    def answer(self, *, logprobs: bool) -> Generation: ...

    def scales_the_answer(self) -> Steps[bool]:
        """Whether the answer's log-probabilities were taken after its temperature. This finds out the server too."""

    def draw(self, count: int) -> Steps[None]:
        """Go on until `count` samples have been asked for in all."""
