"""Recognises a model's calls and rebuilds them, though a handler is given only descriptions."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.load import dumpd
from langchain_core.messages import BaseMessage

from sar_guard.adapters.langchain import _private
from sar_guard.adapters.langchain.chain_parts import Unbound
from sar_guard.adapters.langchain.model_call import ModelCall

_NOT_REPLAYED = ("_type", "stream", "stop")


class KnownModels:
    def __init__(self, models: Sequence[Unbound]) -> None:
        _forget_inherited_descriptions([found.runnable for found in models])
        self._models = [(found, _comparable(dumpd(found.runnable))) for found in models]

    def __contains__(self, model: BaseChatModel) -> bool:
        return any(found.runnable is model for found, _ in self._models)

    def rebuild(self, serialized: dict[str, Any], messages: list[BaseMessage], **event: Any) -> ModelCall | None:
        """The call behind an `on_chat_model_start` event; None if another model made it."""
        options, name = event.get("options") or {}, (event.get("metadata") or {}).get("ls_model_name")
        for found in self._described_by(serialized):
            model = found.runnable
            kwargs = _arguments(model, event.get("invocation_params") or {})
            # A copy under another name still carries its original's description.
            named = {**kwargs, **found.kwargs}
            if "model_name" not in kwargs and _private.tracing_params(model, **named).get("ls_model_name") == name:
                structured = bool(options.get("ls_structured_output_format"))
                return ModelCall(model, messages, options.get("stop"), kwargs, structured)
        return None

    def _described_by(self, serialized: dict[str, Any]) -> list[Unbound]:
        """The very model if it is known, else its twins."""
        if same := [found for found, _ in self._models if _private.cached_description(found.runnable) is serialized]:
            return same
        description = _comparable(serialized)
        return [found for found, own in self._models if own == description]


def _arguments(model: BaseChatModel, params: Mapping[str, Any]) -> dict[str, Any]:
    """A handler gets the call's arguments mixed with the model's settings, so those are taken out."""
    own = model.asdict()
    return {
        name: value
        for name, value in params.items()
        if name not in _NOT_REPLAYED and (name not in own or own[name] != value)
    }


def _comparable(serialized: Mapping[str, Any]) -> Any:
    # A model that carries the guard's callback is a twin of the one that the callback was given.
    text = re.sub(r"callbacks=\[[^\]]*\](, )?", "", serialized.get("repr") or "").replace(", )", ")")
    return serialized.get("id"), serialized.get("kwargs"), text


def _forget_inherited_descriptions(models: list[BaseChatModel]) -> None:
    """`model_copy` copies that cache too, which makes two models look like one. Each computes its own anew."""
    cached = [(model, description) for model in models if (description := _private.cached_description(model))]
    for model, description in cached:
        if any(other is not model and its is description for other, its in cached):
            _private.forget_description(model)
