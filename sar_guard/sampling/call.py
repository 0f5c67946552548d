"""One request to a LangChain chat model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage


@dataclass(frozen=True)
class ModelCall:
    model: BaseChatModel
    messages: list[BaseMessage]
    stop: list[str] | None = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    structured: bool = False
    """The caller parses the reply against a schema, so a tool call in it is the answer itself."""

    def setting(self, *names: str) -> Any:
        """The first of these settings that the call gives, else the first that its model does."""
        model_kwargs = getattr(self.model, "model_kwargs", None) or {}
        values = (source.get(name) for source in (self.kwargs, model_kwargs, vars(self.model)) for name in names)
        return next((value for value in values if value is not None), None)
