"""The settings of one call to the in-process model."""

from pydantic import BaseModel, ConfigDict, Field


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    n: int = Field(default=1, ge=1, le=128)
    temperature: float = Field(ge=0)
    max_tokens: int = Field(ge=1)
    top_k: int | None = Field(ge=1)
    top_p: float = Field(gt=0, le=1)
    seed: int | None
    logprobs: bool
    top_logprobs: int = Field(ge=0, le=20)
    hidden_state: bool
    forced_reply: str | None = None
    """The reply is this text, with the log-probabilities that the model gives it."""
