"""The numbers of `sar_auto`: the built-in ones, or those that `calibrate --learn` stores in a profile."""

from importlib.resources import files
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import Floats
from sar_guard.core.limits import MAX_STATE

Table = dict[str, float]


class _Numbers(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Probe(_Numbers):
    """A linear function of a hidden state."""

    direction: list[float] = Field(min_length=1, max_length=MAX_STATE, repr=False)
    offset: float

    def __call__(self, state: Floats) -> float:
        if len(state) != len(self.direction):
            raise ScoringError(f"answer.hidden_state: it has {len(state)} numbers, and the probe {len(self.direction)}")
        return float(state @ self.direction + self.offset)


class Weights(_Numbers):
    """In log odds, by the name of a feature. A feature that is missing adds nothing."""

    with_samples: Table
    alone: Table
    stopping: dict[str, Annotated[float, Field(ge=0)]]
    """For each stage, how far the evidence that follows may still move the log odds."""
    probe: Probe | None = Field(default=None, exclude_if=lambda probe: probe is None)

    def __hash__(self) -> int:
        return hash(tuple(self.with_samples.items()))


BUILT_IN = Weights.model_validate_json(files(__package__).joinpath("blend.json").read_bytes())
"""`benchmarks/conversation/fit.py` writes those of the samples, and `benchmarks/evidence/fit.py` the others."""
