"""How the confidences, kinds and lengths of replies fell when a profile was made. Drift is measured against it."""

import operator
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

_Share = Annotated[float, Field(ge=0, le=1, strict=True)]


class Histogram(BaseModel):
    """How many values lay below the first cut, between each two, and from the last on."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)

    cuts: list[float] = Field(max_length=100)
    counts: list[Annotated[int, Field(ge=0)]]

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if len(self.counts) != len(self.cuts) + 1 or self.cuts != sorted(self.cuts):
            raise ValueError("the cuts must rise, and there must be one count more")
        return self


class KindSpread(Histogram):
    """Of the confidences of one kind of reply. It has no cuts if there were too few."""

    cuts: list[_Share] = Field(max_length=100)
    lengths: Histogram | None = Field(default=None, exclude_if=operator.not_)


class Spread(Histogram):
    """Of all the confidences."""

    cuts: list[_Share] = Field(max_length=100)
    kinds: dict[str, KindSpread] = Field(default={}, max_length=100, exclude_if=operator.not_)


def length_of(sentences: Sequence[Any] | None) -> int | None:
    """Of a reply in characters, by the `sentences` of a verdict or a log's line, which needs no texts."""
    if not sentences:
        return None
    return int(last["end"] if isinstance(last := sentences[-1], dict) else last.end)
