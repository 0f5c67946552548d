"""A Runnable as a reroute target: its name, and how shadow mode asks it unseen."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableWithFallbacks

from sar_guard.adapters.langchain import _private
from sar_guard.adapters.langchain.call_log import CallLog
from sar_guard.adapters.langchain.chain_parts import Unbound, acts_as_chat_model, find_models
from sar_guard.adapters.langchain.clients.base import ModelClient
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.guarded_model import GuardedChatModel
from sar_guard.adapters.langchain.isolation import quiet_copy
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.adapters.langchain.reroute import ask_model, ask_runnable
from sar_guard.adapters.langchain.wire_format import as_completion, as_model_call, messages_of
from sar_guard.backends.chat_completions import Json
from sar_guard.backends.client import Client
from sar_guard.backends.target import Target, TargetCall
from sar_guard.core.errors import ScoringError
from sar_guard.core.waiting import Deadline, Steps
from sar_guard.engine.engine import Engine
from sar_guard.policy.actions import Action, Raise, Reroute, Rewrite
from sar_guard.telemetry.reporter import Reporter
from sar_guard.telemetry.sinks import Sinks

_TOOLS_THAT_THE_APP_RUNS = (None, "function", "custom")


@dataclass(frozen=True)
class RunnableTarget(Target):
    runnable: Any

    @property
    def name(self) -> str | None:
        if not acts_as_chat_model(self.runnable):
            return None
        first = self._models()[0]
        named = _private.tracing_params(first.runnable, **first.kwargs).get("ls_model_name")
        return named or type(first.runnable).__name__

    def check_unseen(self) -> None:
        if not acts_as_chat_model(self.runnable):
            raise ValueError(
                f"in_shadow needs a chat model as the target, not a {type(self.runnable).__name__}: the steps of a"
                " chain may run tools or store things; give Reroute the chain's model"
            )
        if kind := _run_by_the_server(tool for client in self._clients() for tool in client.tools()):
            raise ValueError(f"in_shadow cannot ask a target with a tool that its server runs ({kind})")

    def ask_unseen(self, client: Client, call: TargetCall, deadline: Deadline) -> Steps[None]:
        if kind := _run_by_the_server(client.tools()):
            raise ScoringError(f"the target was not asked, as its server would run a tool of the call ({kind})")
        asked = client.call if isinstance(client, ModelClient) else as_model_call(client, self._models()[0].runnable)
        yield from ask_model(_quiet(self.runnable), asked, None, CallLog(), call, deadline)

    def complete(self, client: Client, call: TargetCall, deadline: Deadline | None = None) -> Steps[Json]:
        if acts_as_chat_model(self.runnable):
            asked = as_model_call(client, self._models()[0].runnable)
            reply = yield from ask_model(self.runnable, asked, None, CallLog(), call, deadline)
        else:
            reply = yield from ask_runnable(self.runnable, messages_of(client), None, CallLog(), call)
        return as_completion(reply, call)

    def secrets(self) -> list[str]:
        return [secret for client in self._clients() for secret in client.secrets()]

    def _clients(self) -> list[ModelClient]:
        return [client_of(ModelCall(each.runnable, [], kwargs=each.kwargs)) for each in self._models()]

    def _models(self) -> list[Unbound]:
        with suppress(ValueError):  # A configurable model cannot be guarded, but it can be a target.
            return find_models(self.runnable)
        return []


def _run_by_the_server(tools: Iterable[Any]) -> str | None:
    kinds = (tool.get("type") for tool in tools if isinstance(tool, Mapping))
    return next((f"{kind!s:.40}" for kind in kinds if kind not in _TOOLS_THAT_THE_APP_RUNS), None)


def _quiet(model: Any) -> Runnable[Any, Any]:
    """A chat model without the callbacks, listeners and cache that it or its layers were given."""
    if isinstance(model, GuardedChatModel):
        inner = _quiet(model.model)
        if model.engine.shadow:
            return inner.bind(**model.bound_kwargs)
        return quiet_copy(model, model=inner, engine=_quiet_engine(model.engine))
    if isinstance(model, BaseChatModel):
        return quiet_copy(model)
    if isinstance(model, RunnableWithFallbacks):
        first, *others = map(_quiet, model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": others})
    config = {"configurable": model.config.get("configurable", {})}
    layer: Runnable[Any, Any] = model.model_copy(
        update={"bound": _quiet(model.bound), "config": config, "config_factories": []}
    )
    return layer


def _quiet_engine(engine: Engine) -> Engine:
    """It withholds what it would in a live call, but reports to no sink and runs no action of the user's."""
    settings = replace(engine.settings, policy=engine.settings.policy.swapping(_quiet_action))
    return replace(engine, settings=settings, reporter=Reporter(Sinks(None), None, in_shadow=False))


def _quiet_action(action: Action) -> Action:
    if isinstance(action, Rewrite):
        return replace(action, otherwise=_quiet_action(action.otherwise))
    if not isinstance(action, Reroute):
        return Raise() if callable(action) else action
    try:
        RunnableTarget(action.runnable).check_unseen()
    except ValueError:
        return Raise()
    return Reroute(_quiet(action.runnable))
