"""A calibrated policy, with the conditions under which it holds."""

import json
import operator
import os
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from sar_guard.core.errors import describe_invalid
from sar_guard.core.records import Conditions, Trace
from sar_guard.policy.spread import Spread
from sar_guard.scoring.weights import Weights

VERSIONS = (1, 2)
"""Version 2 has keys that a reader of version 1 must not pass over, or lacks `p_correct`."""

_MOST_BYTES = 2**20

_Share = Annotated[float, Field(ge=0, le=1, strict=True)]


def _is_none(value: object) -> bool:
    return value is None


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)


class Curve(_Part):
    """Points from confidence to the probability of being right, joined by straight lines."""

    confidence: list[_Share] = Field(min_length=1)
    probability: list[_Share]

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if len(self.probability) != len(self.confidence) or any(a > b for a, b in pairwise(self.confidence)):
            raise ValueError("the confidences must rise, each with one probability")
        return self

    def __call__(self, confidence: Any) -> Any:
        return np.interp(confidence, self.confidence, self.probability)


class Profile(_Part):
    """A calibrated threshold, with its promise and the settings that it holds for.

    `calibrate` makes one, and `SARGuard(profile=...)` uses it. `docs/reference/formats.md` explains every field.

    Attributes:
        threshold: An answer whose confidence is below this is uncertain.
        estimator: The estimator that the threshold is for.
        promise: What was certified, in words.
        abstain_below: The threshold of the lower band, if the costs gave one.
        conditions: The model, the server and the settings that the promise holds for.
        measured: What was measured on the rows, such as the share that passed and their error.
    """

    version: int = VERSIONS[0]
    threshold: _Share
    estimator: str
    abstain_below: _Share | None = None
    promise: str = ""
    goal: dict[str, float] = {}
    conditions: Conditions
    measured: dict[str, int | float | None] = {}
    judge: str | None = Field(default=None, exclude_if=_is_none)
    """The model whose labels were used, alone or corrected by a person's."""
    p_correct: Curve | None = Field(default=None, exclude_if=_is_none)
    """None where there were no labels."""
    spread: Spread
    holds_for_structures: bool = Field(default=False, exclude_if=operator.not_)
    """Without it, the threshold may have been certified on the fields' score, under another estimator's name."""
    weights: Weights | None = Field(default=None, exclude_if=_is_none)
    """Those that `calibrate --learn` fitted, in place of the built-in ones."""

    @model_validator(mode="after")
    def _bands_rise(self) -> Self:
        if self.abstain_below is not None and self.abstain_below > self.threshold:
            raise ValueError("abstain_below is above the threshold")
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a profile from a JSON file.

        Raises:
            OSError: The file cannot be read.
            ValueError: It is not a profile that this release can use.
        """
        with Path(path).open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        try:
            if len(content) > _MOST_BYTES:
                raise ValueError("it is over 1 MB")
            fields = json.loads(content)
            if not isinstance(fields, dict) or "version" not in fields:
                raise ValueError("it has no version")
            if fields["version"] not in VERSIONS:
                raise ValueError(f"its version is {fields['version']!r:.20}, and this release reads 1 and 2")
            return cls.model_validate(fields)
        except (RecursionError, ValueError) as error:
            cause = describe_invalid(error) if isinstance(error, ValidationError) else error
            raise ValueError(f"{path} is not a profile that can be used: {cause}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the profile as JSON. The file is replaced in one step, so a reader never finds half of it."""
        lines = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in self.model_dump(mode="json").items())
        target = Path(path).resolve()
        copy = target.with_name(f".{target.name}.{os.getpid()}")
        if target.exists() and not target.is_file():
            copy = target
        copy.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        if copy != target:
            copy.replace(target)

    def mismatch(self, **found: object) -> str | None:
        """Names the first of these conditions that differs. One that either side does not know is not compared."""
        for name, value in found.items():
            wanted = self.estimator if name == "estimator" else getattr(self.conditions, name)
            if wanted is not None and value is not None and value != wanted:
                return f"{name} is {value!r:.100}, but the profile was calibrated with {wanted!r:.100}"
        return None


def made_under(trace: Trace) -> dict[str, Any]:
    """Those of the `Conditions` that a trace can state."""
    server, answered_at = trace.extra("server"), trace.extra("answer_temperature")
    return {
        "model": trace.model,
        "server": server if isinstance(server, str) else None,
        "answer_temperature": answered_at if answered_at == "default" else _as_float(answered_at),
        "temperature": trace.temperature,
    }


def _as_float(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) else None
