"""One request to a LangChain chat model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from sar_guard.adapters.langchain.chain_parts import Guarded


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

    def setting(self, *names: str) -> Any:
        """The first of these settings that the call gives, else the first that its model does."""
        fields = vars(self.model)
        for source in (self.kwargs, fields.get("model_kwargs") or {}, fields):
            for name in names:
                if (value := source.get(name)) is not None:
                    return value
        return None


def unguarded(call: ModelCall) -> ModelCall:
    """The same call to the model behind any guards."""
    while isinstance(guarded := call.model, Guarded):
        kwargs = {**guarded.bound_kwargs, **call.kwargs}
        for_model = {name: value for name, value in kwargs.items() if name != "stop" and not name.startswith("sar_")}
        call = replace(call, model=guarded.model, stop=call.stop or kwargs.get("stop"), kwargs=for_model)
    return call
