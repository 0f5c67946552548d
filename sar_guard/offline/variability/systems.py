"""Calls a Runnable or a function past any cache, and reads its output as text."""

import operator
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any

from langchain_core.caches import BaseCache
from langchain_core.globals import get_llm_cache, set_llm_cache
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableLambda
from pydantic import BaseModel

from sar_guard.adapters.langchain.chain_parts import Unbound, find_models, replace_models
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.messages import tool_calls_of
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.core.errors import logger
from sar_guard.core.verdict_of import get_verdict
from sar_guard.offline.variability.responses import written


class System:
    def __init__(self, name: str, given: object) -> None:
        if isinstance(given, RunnableLambda) and hasattr(getattr(given, "func", None), "cache_info"):
            given = given.func
        while hasattr(given, "cache_info") and hasattr(given, "__wrapped__"):  # functools' caches.
            given = given.__wrapped__
        if not isinstance(name, str) or not name.strip() or not (isinstance(given, Runnable) or callable(given)):
            raise TypeError(f"a system needs a name, and must be a Runnable or a function; {name!r} is not")
        uncached = replace_models(given, lambda model: model.model_copy(update={"cache": False}))
        self.call: Callable[[Any], Any] = uncached.invoke if isinstance(uncached, Runnable) else uncached
        models = _models(uncached)
        if any(isinstance(model.runnable.cache, BaseCache) for model in models):
            raise ValueError(f"{name!r} calls a model with a cache of its own, so no run would vary; set cache=False")
        clients = [client_of(ModelCall(model.runnable, [], kwargs=model.kwargs)) for model in models]
        if any(client.seed() is not None for client in clients):
            logger.warning("sar-guard: %r calls a model with a fixed seed, so its runs may all be the same", name)
        self.setup = "; ".join(
            sorted({"{model} at temperature {answer_temperature}".format(**each.made_under()) for each in clients})
        )
        """What can be seen of its settings. Responses are resumed only under the same."""


def stored_form(output: object) -> dict[str, Any]:
    if isinstance(output, Iterator):  # A stream.
        output = reduce(operator.add, output)
    verdict = get_verdict(output)
    if isinstance(output, Mapping) and verdict:
        output = output["output"]
    if isinstance(output, Mapping) and (messages := output.get("messages")) and isinstance(messages[-1], BaseMessage):
        output, verdict = output.get("structured_response") or messages[-1], verdict or get_verdict(messages[-1])
    return {"response": written(_what_was_said(output))} | ({"confidence": verdict.confidence} if verdict else {})


def _what_was_said(output: object) -> object:
    """A message's id and metadata differ in every run."""
    if isinstance(output, BaseMessage):
        return [{"name": call["name"], "args": call["args"]} for call in tool_calls_of(output)] or str(output.text)
    if isinstance(output, Mapping):
        return {key: _what_was_said(value) for key, value in output.items()}
    if isinstance(output, list | tuple):
        return list(map(_what_was_said, output))
    return output.model_dump(mode="json") if isinstance(output, BaseModel) else output


def _models(system: Any) -> list[Unbound]:
    of_its_object = getattr(getattr(system, "__self__", system), "__dict__", {}).values()
    parts = [system] if isinstance(system, Runnable) else [RunnableLambda(system), *of_its_object]
    try:
        return [model for part in parts if isinstance(part, Runnable) for model in find_models(part)]
    except ValueError:  # A configurable model, which only a guard cannot use.
        return []


class _NoCache(BaseCache):
    """Not None, at which a model with `cache=True` raises."""

    def lookup(self, prompt: str, llm_string: str) -> None:
        return None

    def update(self, prompt: str, llm_string: str, return_val: Any) -> None:
        return None

    def clear(self, **kwargs: Any) -> None:
        return None


_set_aside: list[BaseCache | None] = []
_lock = threading.Lock()


@contextmanager
def without_the_global_cache() -> Iterator[None]:
    """Collections may overlap, and the last to end puts the first one's cache back."""
    with _lock:
        _set_aside.append(cache := get_llm_cache())
        set_llm_cache(None if cache is None else _NoCache())
    try:
        yield
    finally:
        with _lock:
            set_llm_cache(_set_aside.pop())
