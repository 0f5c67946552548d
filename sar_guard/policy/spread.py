"""How the confidences fell when a profile was made. Drift is measured against it."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

_Share = Annotated[float, Field(ge=0, le=1, strict=True)]


class Spread(BaseModel):
    """How many of the labelled confidences lay below the first cut, between each two, and from the last on."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)

    cuts: list[_Share] = Field(max_length=100)
    counts: list[Annotated[int, Field(ge=0)]]

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if len(self.counts) != len(self.cuts) + 1 or self.cuts != sorted(self.cuts):
            raise ValueError("the cuts must rise, and there must be one count more")
        return self
