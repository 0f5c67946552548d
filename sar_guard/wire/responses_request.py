"""Rewrites a request of the Responses API as one for a chat completion. What needs a server's memory is refused."""

from typing import Any

from sar_guard.backends.chat_completions import Json, is_self_hosted, text_of
from sar_guard.backends.client import without
from sar_guard.wire.chat_request import UnfitRequestError

_NEEDS_MEMORY = ("previous_response_id", "conversation", "background", "prompt")
_REWRITTEN = (
    *("input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning", "include"),
    *("max_output_tokens", "top_logprobs", "stream_options", "messages"),
)
_WITH_NO_EQUAL = ("store", "metadata", "truncation", "max_tool_calls", "context_management")
_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
_TEXTS = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}


def as_chat_request(request: Json, base_url: str) -> Json:
    if named := [name for name in _NEEDS_MEMORY if request.get(name)]:
        raise UnfitRequestError(f"{named[0]} is not supported, as the guard stores nothing; send the whole input")
    try:
        rewritten = {"messages": _messages(request)} | _tools(request) | _settings(request, base_url)
    except (AttributeError, KeyError, TypeError) as error:
        lack = f"a part lacks {error}" if isinstance(error, KeyError) else "a part has the wrong type"
        raise UnfitRequestError(f"this is not a request of the Responses API: {lack}") from None
    kept = without(request, *_NEEDS_MEMORY, *_REWRITTEN, *_WITH_NO_EQUAL)
    return _given(kept | rewritten)


def _messages(request: Json) -> list[Json]:
    given = request.get("input")
    if not given or not isinstance(given, str | list):
        raise UnfitRequestError("input must be a text or a list of items")
    messages = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        match item.get("type") or "message":
            case "message":
                role = _known(_ROLES, item["role"], "the role")
                messages.append({"role": role, "content": _content(item["content"])})
            case "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                function = {"name": item["name"], "arguments": item["arguments"]}
                call = {"id": item["call_id"], "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(call)
            case "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": _content(item["output"])})
            case "reasoning":  # Chat templates leave earlier thoughts out too.
                pass
            case other:
                raise _unsupported("an input item of the type", other)
    return messages


def _content(content: Any) -> str | list[Json]:
    if isinstance(content, str):
        return content
    parts = list(map(_part, content))
    return text_of(parts) if len(parts) == 1 and parts[0]["type"] == "text" else parts or ""


def _part(part: Json) -> Json:
    if part["type"] == "input_image" and part.get("image_url"):
        return {"type": "image_url", "image_url": _given({"url": part["image_url"], "detail": part.get("detail")})}
    if part["type"] == "input_file" and part.get("file_data"):
        return {"type": "file", "file": _given({name: part.get(name) for name in ("file_data", "filename")})}
    return {"type": "text", "text": part[_known(_TEXTS, part["type"], "stored or unknown content of the type")]}


def _tools(request: Json) -> Json:
    tools, choice = request.get("tools") or [], request.get("tool_choice")
    for tool in tools:
        if tool["type"] != "function":  # A server would run it again for each sample.
            raise _unsupported("a tool of the type", tool["type"])
    if isinstance(choice, dict) and choice["type"] == "allowed_tools":
        allowed = [each["name"] for each in choice["tools"]]
        tools, choice = [tool for tool in tools if tool["name"] in allowed], choice["mode"]
    elif isinstance(choice, dict):
        choice = {"type": "function", "function": {"name": choice["name"]}}
    declared = [{"type": "function", "function": _given(without(tool, "type"))} for tool in tools]
    settings = {"tools": declared, "tool_choice": choice, "parallel_tool_calls": request.get("parallel_tool_calls")}
    return settings if declared else {}


def _settings(request: Json, base_url: str) -> Json:
    text, include = request.get("text") or {}, request.get("include") or ()
    form = text.get("format")
    if form and form["type"] == "json_schema":
        form = {"type": "json_schema", "json_schema": _given(without(form, "type"))}
    wants_logprobs = "message.output_text.logprobs" in include or bool(request.get("top_logprobs"))
    return {
        "response_format": form,
        "verbosity": text.get("verbosity"),
        "reasoning_effort": (request.get("reasoning") or {}).get("effort"),
        # Ollama ignores the newer name, and OpenAI's reasoning models refuse the older.
        "max_tokens" if is_self_hosted(f"{base_url}/") else "max_completion_tokens": request.get("max_output_tokens"),
        "logprobs": wants_logprobs or None,
        "top_logprobs": request.get("top_logprobs") or None,
        "stream_options": {"include_usage": True} if request.get("stream") else None,
    }


def _known(table: dict[str, str], name: object, what: str) -> str:
    if not isinstance(name, str) or name not in table:
        raise _unsupported(what, name)
    return table[name]


def _unsupported(what: str, name: object) -> UnfitRequestError:
    return UnfitRequestError(f"{what} {name!r:.60} is not supported, as a chat completion has no equal of it")


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
