"""Ollama. Its `/v1` route drops top-k and cuts long prompts unasked, so samples go to `/api/chat`."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar

from sar_guard.backends.reply import Reply, entries_in
from sar_guard.backends.servers.base import Server

NO_TRUNCATION = {"truncate": False, "shift": False}
NO_NATIVE_ROUTE = (
    "Ollama's /api/chat cannot be reached, and through /v1 its top_k and repeat_penalty narrow the samples;"
    " set PARAMETER top_k 0 and PARAMETER repeat_penalty 1 in the Modelfile"
)

_EFFORTS: dict[Any, Any] = {"none": False, "minimal": "low", "xhigh": "max", "ultra": "max"}
_SAME_OPTIONS = ("temperature", "seed", "top_k", "top_p", "min_p", "frequency_penalty", "presence_penalty")


class Ollama(Server):
    # By default it runs one request at a time.
    name = "ollama"
    owner = "library"
    fingerprint = "fp_ollama"
    takes_n = counts_every_token = False
    streams_logprobs_with_tools = True
    token_limit = "max_tokens"
    defaults: ClassVar[Mapping[str, Any]] = {"repeat_penalty": 1.0}
    notes = ("a prompt longer than the context gets a failed verdict; OLLAMA_CONTEXT_LENGTH makes the context larger",)
    logprobs_cure = "use Ollama 0.12.11 or later, with a local model"
    narrowing_cure = "let /api/chat through, or set PARAMETER top_k 0 and PARAMETER repeat_penalty 1 in the Modelfile"


def native_request(request: Mapping[str, Any]) -> dict[str, Any]:
    """A request for chat completions, as Ollama's `/v1` would pass it on, but with nothing dropped."""
    options = {name: request.get(name) for name in (*_SAME_OPTIONS, "repeat_penalty")}
    stop = request.get("stop")
    options |= {"num_predict": request.get("max_tokens"), "stop": [stop] if isinstance(stop, str) else stop}
    response_format = request.get("response_format") or {}
    schema = response_format.get("json_schema", {}).get("schema")
    effort = request.get("reasoning_effort")
    native = {
        **{name: request.get(name) for name in ("model", "tools", "logprobs", "top_logprobs")},
        "messages": _native_messages(request["messages"]),
        "format": "json" if response_format.get("type") == "json_object" else schema,
        "think": _EFFORTS.get(effort, effort),
        "options": {name: value for name, value in options.items() if value is not None},
        "stream": False,
        **NO_TRUNCATION,
    }
    return {name: value for name, value in native.items() if value is not None}


def _native_messages(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    names = {call["id"]: call["function"]["name"] for turn in messages for call in turn.get("tool_calls") or ()}
    native: list[dict[str, Any]] = []
    for turn in messages:
        content = turn.get("content") or ""
        for part in [{"text": content}] if isinstance(content, str) else content:
            native.append({"role": turn["role"], "content": part.get("text", "")})
            if image := part.get("image_url"):
                url = image if isinstance(image, str) else image["url"]
                native[-1]["images"] = [url.rpartition(",")[2]]
        if calls := turn.get("tool_calls"):
            native[-1]["tool_calls"] = [
                {**call, "function": {**call["function"], "arguments": json.loads(call["function"]["arguments"])}}
                for call in calls
            ]
        if call_id := turn.get("tool_call_id"):
            native[-1] |= {"tool_call_id": call_id, "tool_name": names.get(call_id, "")}
    return native


def native_reply(reply: Mapping[str, Any]) -> Reply:
    message = reply["message"]
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    if not isinstance(message["content"], str):
        raise TypeError
    return Reply(
        message["content"],
        entries_in(reply.get("logprobs")),
        [{"name": function["name"], "args": dict(function["arguments"])} for function in functions],
        finish_reason=reply.get("done_reason"),
        input_tokens=int(reply.get("prompt_eval_count", 0)),
        output_tokens=int(reply.get("eval_count", 0)),
    )
