"""What the guard asks of a source of samples."""

from dataclasses import dataclass, field
from typing import Protocol

from sar_guard.records import Generation, Usage
from sar_guard.waiting import Deadline, Steps


@dataclass(frozen=True)
class SampleRequest:
    count: int
    temperature: float
    max_tokens: int | None
    """None means the answer's own limit, up to a default."""
    logprobs: bool
    deadline: Deadline


@dataclass
class Drawn:
    """Filled as replies arrive, so that a failed call still reports what it cost."""

    samples: list[Generation] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)


class Sampler(Protocol):
    """One finished model call, which can be asked again."""

    def answer(self, warnings: list[str], *, logprobs: bool) -> Generation: ...

    def draw(self, request: SampleRequest, into: Drawn) -> Steps[None]: ...
