"""One request to a LangChain chat model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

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
    plain_tools: Collection[str] = ()
    """But for a call to one of these."""
    reads_tool_calls: bool = False
    """A tool call is what is judged, so its reply's text is the call as the model wrote it."""

    def setting(self, *names: str) -> Any:
        """The first of these settings that the call gives, else the first that its model does."""
        fields = vars(self.model)
        for source in (self.kwargs, fields.get("model_kwargs") or {}, fields):
            for name in names:
                if (value := source.get(name)) is not None:
                    return value
        return None

    @property
    def model_name(self) -> str | None:
        name = self.setting("model", "model_name")
        return name if isinstance(name, str) else None

    @property
    def made_under(self) -> dict[str, Any]:
        return {"model": self.model_name, "answer_temperature": self._temperature()}

    def _temperature(self) -> float | Literal["default"] | None:
        """Where it is unset, it is the server's default. None is for a model that has no such setting."""
        nested = (source.get("temperature") for name in ("extra_body", "options") if (source := self.setting(name)))
        for value in (*nested, self.setting("temperature")):
            if isinstance(value, int | float):
                return float(value)
        return "default" if "temperature" in vars(self.model) else None
