"""Looks inside Runnables: their bindings, and the chat models that they hold."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding, RunnableLambda, RunnableWithFallbacks
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.runnables.retry import RunnableRetry
from pydantic import BaseModel, Field


class Guarded(BaseChatModel):
    """A chat model that stands in front of another."""

    model: BaseChatModel = Field(exclude=True, repr=False)
    bound_kwargs: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)


@dataclass(frozen=True)
class Unbound:
    """A Runnable without its `bind` and `with_config` layers, and the arguments that they bound."""

    runnable: Any
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    bindings: tuple[RunnableBinding[Any, Any], ...] = ()
    """Innermost first."""

    @property
    def is_chat_model(self) -> bool:
        return isinstance(self.runnable, BaseChatModel)

    def configured(self, runnable: Runnable[Any, Any]) -> Runnable[Any, Any]:
        """Put the layers' configs, but not their arguments, around another Runnable."""
        for binding in self.bindings:
            if binding.config or binding.config_factories:
                runnable = binding.model_copy(update={"bound": runnable, "kwargs": {}})
        return runnable


def unbind(runnable: Any) -> Unbound:
    if not isinstance(runnable, RunnableBinding):
        return Unbound(runnable)
    inner = unbind(runnable.bound)
    return Unbound(inner.runnable, {**inner.kwargs, **runnable.kwargs}, (*inner.bindings, runnable))


def acts_as_chat_model(runnable: Any) -> bool:
    """A chat model, perhaps behind bindings, retries and fallbacks."""
    bare = unbind(runnable).runnable
    if isinstance(bare, RunnableWithFallbacks):
        return all(map(acts_as_chat_model, bare.runnables))
    return acts_as_chat_model(bare.bound) if isinstance(bare, RunnableRetry) else isinstance(bare, BaseChatModel)


def find_models(runnable: Any) -> list[Unbound]:
    """Every chat model in a chain or graph, and those that its functions refer to."""
    return list(_find(runnable, {}))


def _find(value: Any, seen: dict[int, Any]) -> Iterator[Unbound]:
    if id(value) in seen:
        return
    seen[id(value)] = value  # Kept alive, or its id could be given to another.
    unbound = unbind(value)
    if unbound.is_chat_model:
        yield unbound
        return
    if isinstance(value, DynamicRunnable) and unbind(value.default).is_chat_model:
        raise ValueError(
            "a model made with configurable_fields or configurable_alternatives cannot be guarded, as its samples"
            " would lose the call's settings; guard each model, or bind the settings"
        )
    for part in _parts(value):
        yield from _find(part, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, RunnableLambda):
        return list(value.deps)
    if not isinstance(value, Runnable):
        return []
    if isinstance(nodes := vars(value).get("nodes"), Mapping):  # A compiled LangGraph graph.
        steps = [getattr(node, "bound", None) for node in nodes.values()]
        functions = [getattr(step, name, None) for step in steps for name in ("func", "afunc")]
        return [*steps, *(RunnableLambda(function) for function in functions if callable(function))]
    # Other attributes may be a store's documents, which would take long to walk.
    return [part for part in vars(value).values() if _leads_to_runnable(part)]


def _leads_to_runnable(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return bool(value) and _leads_to_runnable(next(iter(value.values() if isinstance(value, Mapping) else value)))
    return isinstance(value, Runnable)


def replace_models(value: Any, change: Callable[[BaseChatModel], Runnable[Any, Any]]) -> Any:
    """A copy of a chain with `change` applied to each chat model. One that a function refers to is out of reach."""
    if isinstance(value, BaseChatModel):
        return change(value)
    if not _leads_to_runnable(value):
        return value
    if isinstance(value, Mapping):
        return {key: replace_models(part, change) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(replace_models(part, change) for part in value)
    # A class from elsewhere may rely on its model being a bare one.
    if isinstance(value, BaseModel) and type(value).__module__.startswith("langchain_core."):
        names = [name for name in type(value).model_fields if _leads_to_runnable(getattr(value, name))]
        return value.model_copy(update={name: replace_models(getattr(value, name), change) for name in names})
    return value
