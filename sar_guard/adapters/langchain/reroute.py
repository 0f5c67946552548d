"""Asks a reroute target in place of the guarded model or chain."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from sar_guard.adapters.langchain.call_log import CallLog
from sar_guard.adapters.langchain.chain_parts import replace_models, unbind
from sar_guard.adapters.langchain.clients.base import response_format_as_json
from sar_guard.adapters.langchain.clients.ollama import OllamaClient
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.isolation import isolated
from sar_guard.adapters.langchain.messages import get_verdict
from sar_guard.adapters.langchain.model_call import ModelCall, unguarded
from sar_guard.core.records import Verdict
from sar_guard.core.waiting import Steps, Wait

STRUCTURED = "sar_structured"
PLAIN_TOOLS = "sar_plain_tools"

_TOOL_SETTINGS = ("tools", "tool_choice", "parallel_tool_calls")


class ReportsVerdict:
    """A Runnable that can be asked for its verdict beside its output."""

    def with_verdict(self) -> Runnable[Any, dict[str, Any]]:
        raise NotImplementedError


def ask_model(target: Runnable[Any, Any], call: ModelCall, config: RunnableConfig | None) -> Steps[BaseMessage]:
    """Give a chat model the call's messages, stop strings, tools and schema. With no config, nothing sees it."""
    call = unguarded(call)
    bound = replace_models(target, lambda model: _with_tools_and_schema(model, call))
    stop: dict[str, Any] = {"stop": call.stop} if call.stop else {}
    reply = yield from _invoke(bound, call.messages, config, **stop)
    return with_parsed(reply, call)


def ask_runnable(
    target: Runnable[Any, Any], value: Any, config: RunnableConfig | None
) -> Steps[tuple[Any, Verdict | None]]:
    unbound = unbind(target)
    if isinstance(unbound.runnable, ReportsVerdict):
        reporting = unbound.configured(unbound.runnable.with_verdict())
        result = yield from _invoke(reporting, value, config, **unbound.kwargs)
        return result["output"], result["verdict"]
    # A parser drops the verdict of a guarded model, so it is read from the call itself.
    log = CallLog()
    output = yield from _invoke(target.with_config(callbacks=[log]), value, config)
    if isinstance(output, Mapping) and (verdict := get_verdict(output)):
        return output["output"], verdict
    last = log.candidates(known_only=False)
    return output, get_verdict(output) or (get_verdict(last[0].reply) if len(last) == 1 else None)


def with_parsed(reply: BaseMessage, call: ModelCall) -> BaseMessage:
    """`ChatOpenAI`'s parser reads a field that only its own client fills in."""
    if isinstance(reply, AIMessage) and call.structured and reply.additional_kwargs.get("parsed") is None:
        with suppress(ValueError):
            fields = {**reply.additional_kwargs, "parsed": json.loads(reply.text)}
            return reply.model_copy(update={"additional_kwargs": fields})
    return reply


def _invoke(runnable: Runnable[Any, Any], value: Any, config: RunnableConfig | None, **kwargs: Any) -> Wait[Any]:
    wait = isolated if config is None else Wait
    return wait(lambda: runnable.invoke(value, config, **kwargs), lambda: runnable.ainvoke(value, config, **kwargs))


def _with_tools_and_schema(model: BaseChatModel, call: ModelCall) -> Runnable[Any, Any]:
    client = client_of(ModelCall(model, []))
    bare = client.call.model
    kwargs = {name: call.kwargs[name] for name in _TOOL_SETTINGS if call.kwargs.get(name) is not None}
    if kwargs.get("tools") and type(bare) is not type(call.model):
        kwargs = dict(unbind(model.bind_tools(kwargs.pop("tools"), **kwargs)).kwargs)
    if (response_format := client_of(call).response_format()) is not None:
        is_ollama = isinstance(client, OllamaClient)
        kwargs["response_format"] = response_format_as_json(response_format) if is_ollama else response_format
    if call.structured and bare is not model:
        kwargs |= {STRUCTURED: True, PLAIN_TOOLS: call.plain_tools}
    return model.bind(**kwargs) if kwargs else model
