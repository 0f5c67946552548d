"""Lets a LangChain model answer a call that was made in OpenAI's wire format."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages, convert_to_openai_messages

from sar_guard.adapters.langchain.chain_parts import unbind
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.backends.chat_completions import Json
from sar_guard.backends.client import Client
from sar_guard.backends.target import TargetCall
from sar_guard.wire.completions import in_place_of

_CUT_OFF = ("length", "content_filter")


def messages_of(client: Client) -> list[BaseMessage]:
    return convert_to_messages([turn | {"content": turn.get("content") or ""} for turn in client.setting("messages")])


def as_model_call(client: Client, model: Any) -> ModelCall:
    kwargs: Json = {"response_format": client.setting("response_format")}
    if tools := client.tools():
        given = {name: client.setting(name) for name in ("tool_choice", "parallel_tool_calls")}
        kwargs |= unbind(
            model.bind_tools(tools, **{name: each for name, each in given.items() if each is not None})
        ).kwargs
    return ModelCall(model, messages_of(client), list(client.stops()) or None, kwargs)


def as_completion(reply: object, call: TargetCall) -> Json:
    if not isinstance(reply, str | AIMessage):
        raise TypeError(f"the reroute target returned a {type(reply).__name__}, not a string or an AIMessage")
    message = AIMessage(reply) if isinstance(reply, str) else reply
    calls = convert_to_openai_messages(message).get("tool_calls")
    said = {"content": str(message.text) or None, "tool_calls": calls} if calls else {"content": str(message.text)}
    reason = message.response_metadata.get("finish_reason") or message.response_metadata.get("done_reason")
    read, written = (call.usage.input_tokens, call.usage.output_tokens) if call.usage else (0, 0)
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    finish_reason = reason if reason in _CUT_OFF else "tool_calls" if calls else "stop"
    return in_place_of({"usage": usage if call.usage else None}, call.model or "", said, finish_reason)
