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
        fields = vars(self.model)
        for source in (self.kwargs, fields.get("model_kwargs") or {}, fields):
            for name in names:
                if (value := source.get(name)) is not None:
                    return value
        return None
