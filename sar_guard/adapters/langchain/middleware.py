"""Agent middleware. It guards the model itself: by the time a result can be replaced, its draft has streamed."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.language_models import BaseChatModel

from sar_guard.adapters.langchain import _private
from sar_guard.adapters.langchain.chain_parts import unbind
from sar_guard.adapters.langchain.reroute import PLAIN_TOOLS, STRUCTURED
from sar_guard.adapters.langchain.wrap import guard_model
from sar_guard.engine.engine import Engine


class GuardMiddleware(AgentMiddleware[Any, Any]):
    def __init__(self, engine: Engine) -> None:
        self._engine = replace(engine, acts_in_outages=False)  # Or no retry or fallback would see one.
        self._number = 1

    @property
    def name(self) -> str:
        """An agent refuses two of one name. A checkpoint holds it, so it must be the same in every process."""
        self._join(_private.arguments_of_create_agent())
        return self._numbered(type(self).__name__)

    def _join(self, agent: Mapping[str, Any]) -> None:
        before = takewhile(lambda each: each is not self, agent.get("middleware") or ())
        taken = {each._number for each in before if type(each) is type(self)}
        self._number = next(number for number in count(self._number) if number not in taken)

    def _numbered(self, name: str) -> str:
        return name if self._number == 1 else f"{name}_{self._number}"

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        return handler(guarded(request, self._engine))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await handler(guarded(request, self._engine))


def guarded(request: ModelRequest[Any], engine: Engine) -> ModelRequest[Any]:
    unbound = unbind(request.model)
    if not isinstance(unbound.runnable, BaseChatModel):
        raise TypeError(
            f"the middleware guards a chat model, not a {type(unbound.runnable).__name__};"
            " for retries and fallbacks, list LangChain's own middleware before it"
        )
    if request.response_format is not None:
        # A sentence in place of the structure would fail to parse, or send the agent round for ever.
        names = [
            tool.get("function", tool).get("name") if isinstance(tool, dict) else tool.name for tool in request.tools
        ]
        unbound = replace(unbound, kwargs={**unbound.kwargs, STRUCTURED: True, PLAIN_TOOLS: names})
    model: Any = guard_model(engine, unbound)
    return request.override(model=model)
