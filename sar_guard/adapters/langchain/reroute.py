"""Asks a reroute target in place of the guarded model or chain."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from pydantic_core import to_json

from sar_guard.adapters.langchain.call_log import CallLog
from sar_guard.adapters.langchain.chain_parts import find_models, replace_models, unbind
from sar_guard.adapters.langchain.clients.base import response_format_as_json
from sar_guard.adapters.langchain.clients.ollama import OllamaClient
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.isolation import isolated
from sar_guard.adapters.langchain.messages import reply_of
from sar_guard.adapters.langchain.model_call import ModelCall, unguarded
from sar_guard.backends.target import TargetCall
from sar_guard.core.records import Usage, Verdict
from sar_guard.core.verdict_of import get_verdict
from sar_guard.core.waiting import Deadline, Steps, Wait

STRUCTURED = "sar_structured"
PLAIN_TOOLS = "sar_plain_tools"

_TOOL_SETTINGS = ("tools", "tool_choice", "parallel_tool_calls")


class ReportsVerdict:
    """A Runnable that can be asked for its verdict beside its output."""

    def with_verdict(self) -> Runnable[Any, dict[str, Any]]:
        raise NotImplementedError


def ask_model(
    target: Runnable[Any, Any],
    call: ModelCall,
    config: RunnableConfig | None,
    log: CallLog,
    asked: TargetCall,
    deadline: Deadline | None = None,
) -> Steps[BaseMessage]:
    """Give a chat model the call's messages, stop strings, tools and schema. With no config, nothing sees it."""
    call = unguarded(call)
    bound = replace_models(target, lambda model: _with_tools_and_schema(model, call))
    stop: dict[str, Any] = {"stop": call.stop} if call.stop else {}
    try:
        reply = yield from _invoke(bound, call.messages, config, log, stop, deadline)
        asked.answer, asked.verdict = _text_of(reply), get_verdict(reply)
    finally:
        _note_cost(asked, log)
    return with_parsed(reply, call)


def ask_runnable(
    target: Runnable[Any, Any], value: Any, config: RunnableConfig | None, log: CallLog, asked: TargetCall
) -> Steps[Any]:
    try:
        output, asked.verdict = yield from _output_and_verdict(target, value, config, log)
        asked.answer = _text_of(output)
    finally:
        _note_cost(asked, log)
    return output


def own_handlers(target: Runnable[Any, Any]) -> list[object]:
    """The callbacks that a target was built with. They see its calls without the guard's help."""
    layers = [unbind(target)]
    with suppress(ValueError):  # A configurable model cannot be looked into.
        layers += find_models(target)
    given = [getattr(each.runnable, "callbacks", None) for each in layers]
    given += [binding.config.get("callbacks") for each in layers for binding in each.bindings]
    return [handler for each in given for handler in getattr(each, "handlers", each) or ()]


def _note_cost(asked: TargetCall, log: CallLog) -> None:
    """The answer is that of the last model call, unless a guard says that it came from further on."""
    last = {call.model for call in log.candidates(known_only=False)}
    if asked.verdict and asked.verdict.action == "reroute":
        asked.model = asked.verdict.target_model
    elif last:
        asked.model = last.pop() if len(last) == 1 else None
    usages = [usage for each in log.spent() if each.model == asked.model and (usage := reply_of(each.reply).usage)]
    totals = {name: sum(getattr(usage, name) for usage in usages) for name in Usage.model_fields}
    asked.usage, asked.ended = Usage(**totals) if usages else None, time.monotonic()


def _text_of(output: object) -> str | None:
    if isinstance(output, BaseMessage):
        return reply_of(output).with_its_calls
    if isinstance(output, str):
        return str(output)
    with suppress(ValueError):  # Of an unknown object only the class is named, since its text may hold a key.
        return to_json(output, fallback=lambda value: f"<{type(value).__name__}>").decode()
    return None


def _output_and_verdict(
    target: Runnable[Any, Any], value: Any, config: RunnableConfig | None, log: CallLog
) -> Steps[tuple[Any, Verdict | None]]:
    unbound = unbind(target)
    if isinstance(unbound.runnable, ReportsVerdict):
        reporting = unbound.configured(unbound.runnable.with_verdict())
        result = yield from _invoke(reporting, value, config, log, unbound.kwargs)
        return result["output"], result["verdict"]
    # A parser drops the verdict of a guarded model, so it is read from the call itself.
    output = yield from _invoke(target, value, config, log, {})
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


def _invoke(
    runnable: Runnable[Any, Any],
    value: Any,
    config: RunnableConfig | None,
    log: CallLog,
    kwargs: Mapping[str, Any],
    deadline: Deadline | None = None,
) -> Wait[Any]:
    wait = isolated if config is None else Wait
    logged: RunnableConfig = {"callbacks": [log]}
    if config is not None:  # That of a run, whose callbacks are a manager.
        manager = cast(BaseCallbackManager, config["callbacks"]).copy()
        manager.add_handler(log, inherit=True)
        logged = {**config, "callbacks": manager}
    return wait(
        lambda: runnable.invoke(value, logged, **kwargs), lambda: runnable.ainvoke(value, logged, **kwargs), deadline
    )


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
