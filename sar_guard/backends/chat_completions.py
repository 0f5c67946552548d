"""OpenAI's chat completions as JSON: what a request asks, what samples ask in its place, and what a choice says."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from sar_guard.backends.client import Batch, without
from sar_guard.backends.reply import RawEntry, Reply, entries_in
from sar_guard.core.waiting import Deadline

Json = dict[str, Any]

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_new_tokens")
_SET_FOR_SAMPLES = ("n", "temperature", "seed", "logprobs", "top_logprobs", "stream", "stream_options", *TOKEN_LIMITS)
GRAMMARS = (
    *("structured_outputs", "grammar", "json_schema", "regex", "ebnf"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)
_PROBE_SECONDS = 5.0
_HOSTED = (".openai.com/", ".openai.azure.com/")


def is_self_hosted(url: str | None) -> bool:
    return url is not None and not any(host in url for host in _HOSTED)


def probe_seconds(deadline: Deadline) -> float:
    return min(_PROBE_SECONDS, deadline.remaining() / 4)


def token_limit_in(body: Json) -> int | None:
    """Which name a server obeys is unknown, and samples that are shorter than the answer would look sure."""
    given = [limit for name in ("n_predict", *TOKEN_LIMITS) if isinstance(limit := body.get(name), int)]
    return max(filter(None, given), key=lambda limit: (limit < 0, limit), default=None)


def unless_plain_text(response_format: Any) -> Any:
    return None if response_format == {"type": "text"} else response_format


def has_grammar(body: Json) -> bool:
    return any(map(body.get, GRAMMARS))


def schema_in(response_format: Json | None, body: Json) -> Mapping[str, Any] | None:
    found = (
        response_format and (response_format.get("json_schema") or response_format).get("schema"),
        (body.get("structured_outputs") or {}).get("json"),
        body.get("guided_json"),
        body.get("json_schema"),
    )
    return next((each for each in found if each and isinstance(each, Mapping)), None)


class SampleSettings(NamedTuple):
    replaced: tuple[str, ...]
    """The names of the call's settings that samples do not keep."""
    standard: Json
    extra: Json
    """What OpenAI's own client would refuse, or would change."""


def sample_settings(body: Json, response_format: Json | None, batch: Batch, *, self_hosted: bool) -> SampleSettings:
    server = batch.server
    # OpenAI itself has no hidden defaults, and refuses the fields that would turn them off.
    unnarrowed = server.unnarrowed if self_hosted else {"top_p": 1.0}
    replaced = (*_SET_FOR_SAMPLES, *unnarrowed, *server.never_sent, "response_format")
    standard: Json = {"n": batch.count, "temperature": batch.temperature, "stream": False}
    extra = {**server.defaults, **without(body, *replaced), **unnarrowed}
    extra["seed"] = batch.seed
    if batch.max_tokens:
        extra["max_tokens" if server.token_limit in batch.left_out else server.token_limit] = batch.max_tokens
    if batch.logprobs and "logprobs" not in batch.left_out:
        standard["logprobs"], extra["top_logprobs"] = True, batch.alternatives
    if response_format is not None:
        # In its usual place OpenAI's client parses each choice, and one that is cut off loses them all.
        extra["response_format"] = response_format
    return SampleSettings(replaced, standard, without(extra, *batch.left_out))


def text_of(content: object) -> str:
    if isinstance(content, list):
        return "".join(text_of(part.get("text") if isinstance(part, Mapping) else part) for part in content)
    return content if isinstance(content, str) else ""


def content_with(content: Any, remark: str) -> Any:
    """A message's content, with more text at its end."""
    if isinstance(content, list):
        return [*content, {"type": "text", "text": remark}]
    return f"{content or ''}\n{remark}"


def read_choice(completion: Json, choice: Json) -> Reply:
    said = choice["message"]
    return Reply(
        text_of(said.get("content")),
        entries_in(choice.get("logprobs")),
        [read_tool_call(call.get("function") or call["custom"]) for call in said.get("tool_calls") or ()],
        finish_reason=choice.get("finish_reason"),
        **_of_the_whole(completion),
    )


def _of_the_whole(completion: Json) -> Json:
    usage = completion.get("usage") or {}
    return {
        "id": completion.get("id"),
        "fingerprint": completion.get("system_fingerprint"),
        "input_tokens": usage.get("prompt_tokens") or 0,
        "output_tokens": usage.get("completion_tokens"),
        "reasoning_tokens": (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
    }


class StreamedChoice:
    """Adds the events of a stream up to one reply."""

    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._texts: list[str] = []
        self._entries: list[RawEntry] = []
        self._functions: dict[object, dict[str, str]] = {}
        self._whole: Json = {}
        self._seen = (0, 0)

    def add(self, event: Json) -> None:
        choice: Json = next(iter(event["choices"]), {})
        delta = choice.get("delta") or {}
        self._texts.append(text_of(delta.get("content")))
        self._entries += entries_in(choice.get("logprobs"))
        for call in delta.get("tool_calls") or ():
            place = object() if call.get("index") is None else call["index"]
            function = self._functions.setdefault(place, {"name": "", "arguments": ""})
            for key in function:
                piece = (call.get("function") or {}).get(key) or ""
                function[key] += piece if isinstance(piece, str) else json.dumps(piece)
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        self._whole |= {name: value for name, value in _of_the_whole(event).items() if value}

    def newest(self) -> Reply:
        """The words that were added since this was last asked."""
        (texts, entries), self._seen = self._seen, (len(self._texts), len(self._entries))
        return Reply("".join(self._texts[texts:]), self._entries[entries:], was_streamed=True, **self._whole)

    def reply(self) -> Reply:
        calls = [read_tool_call(function) for function in self._functions.values()]
        return Reply("".join(self._texts), self._entries, calls, self.finish_reason, was_streamed=True, **self._whole)


def read_tool_call(function: Json) -> Json:
    written = function.get("arguments", {"input": function.get("input")})
    try:
        arguments = json.loads(written or "{}") if isinstance(written, str) else written
    except (RecursionError, ValueError):
        arguments = None
    return {"name": function["name"], "args": arguments if isinstance(arguments, dict) else str(written)}
