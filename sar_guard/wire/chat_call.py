"""A request for a chat completion, sent as the JSON that it is. No field is dropped for being unknown."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from sar_guard.backends import chat_completions
from sar_guard.backends.chat_completions import Json, StreamedChoice, read_choice
from sar_guard.backends.client import Batch, Replies, Temperature, without
from sar_guard.backends.faults import JunkReplyError
from sar_guard.backends.json_client import JsonClient
from sar_guard.backends.reply import Reply, stops_in
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.registry import OTHER
from sar_guard.core.backend import SAMPLE_TOKENS
from sar_guard.core.turns import Turn
from sar_guard.core.waiting import Deadline, Steps, Wait
from sar_guard.wire.link import Lines, Link, StatusError, parsed
from sar_guard.wire.message import Message

_CHAT = "chat/completions"
_COMMON_LIMITS = ("max_tokens", "max_completion_tokens")
_TYPED_OUTPUT = re.compile(r"final_result(?:_.+)?")  # As pydantic-ai names the tool that stands for its output.


@dataclass(frozen=True)
class ChatCall(JsonClient):
    link: Link
    body: Json
    skips_tool_calls: bool = False
    """Whether the guard would skip them for want of a setting."""

    def turns(self) -> list[Turn]:
        return [Turn(message.type, message.text) for message in self.messages()]

    def messages(self) -> list[Message]:
        return list(map(Message, self.body["messages"]))

    def with_remark(self, remark: str) -> "ChatCall":
        *before, last = self.body["messages"]
        if last["role"] == "user":
            added = [last | {"content": chat_completions.content_with(last.get("content"), remark)}]
        else:
            added = [last, {"role": "user", "content": remark}]
        return replace(self, body=self.body | {"messages": [*before, *added]})

    def model_name(self) -> str | None:
        return self.body.get("model")

    def temperature(self) -> Temperature:
        return "default" if (given := self.body.get("temperature")) is None else float(given)

    def setting(self, name: str) -> Any:
        return self.body.get(name)

    def token_limit(self) -> object:
        """A limit that the server ignores for the answer would cut the samples alone, and they would look sure."""
        return chat_completions.token_limit_in(self.body) if any(map(self.body.get, _COMMON_LIMITS)) else None

    def seed(self) -> object:
        return self.body.get("seed")

    def stops(self) -> Sequence[str]:
        return stops_in(self.body.get("stop"))

    def tools(self) -> Sequence[Any]:
        return self.body.get("tools") or ()

    def response_format(self) -> Any:
        return chat_completions.unless_plain_text(self.body.get("response_format") or None)

    def answer_tools(self, called: Iterable[str]) -> list[str]:
        """A lone tool that must be called is the only way to answer, so it is not to pass as a step of an agent."""
        if self.skips_tool_calls and len(self.tools()) == 1 and self.must_call_a_tool():
            return list(called)
        return [name for name in called if _TYPED_OUTPUT.fullmatch(name)]

    def forces_tokens(self) -> bool:
        declared = (tool.get("function") for tool in self.tools() if isinstance(tool, Mapping))
        has_an_answer_tool = self.answer_tools(str(each.get("name")) for each in declared if isinstance(each, Mapping))
        return self.response_format() is not None or chat_completions.has_grammar(self.body) or bool(has_an_answer_tool)

    def schema(self) -> Mapping[str, Any] | None:
        return chat_completions.schema_in(self.response_format(), self.body)

    def url(self) -> str:
        return self.link.base_url + "/"

    def known_server(self) -> Server | None:
        return None if chat_completions.is_self_hosted(self.url()) else OTHER

    def secrets(self) -> list[str]:
        return self.link.secrets()

    def list_models(self, deadline: Deadline) -> Steps[object]:
        return iter(self.link.ask("models", None, deadline, chat_completions.probe_seconds(deadline)))

    def complete(self, deadline: Deadline | None = None) -> Steps[tuple[Json, Reply]]:
        """The request's own answer. Only the first choice is judged, so no other is kept."""
        completion = yield from self.link.ask(_CHAT, without(self.body, "stream", "stream_options"), deadline)
        with _reading():
            first = completion["choices"][0]
            return completion | {"choices": [first]}, read_choice(completion, first)

    def open(self) -> Wait[Lines]:
        return self.link.open(_CHAT, self.body)

    def ask_for_choices(self, batch: Batch) -> Steps[Replies]:
        completion = yield from self.send_json(_CHAT, self._for_samples(batch), batch.deadline)
        with _reading():
            return Replies([read_choice(completion, each) for each in completion["choices"]], completion.get("usage"))

    def request_for(self, batch: Batch) -> Steps[Json]:
        yield from ()
        return self._for_samples(batch)

    def send_json(self, url: str, body: Json, deadline: Deadline) -> Steps[Any]:
        return iter(self.link.ask(url, body, deadline))

    def _for_samples(self, batch: Batch) -> Json:
        old, new = map(self.body.get, _COMMON_LIMITS)
        if batch.server.token_limit == "max_tokens" and not old and new and batch.max_tokens == new:
            batch = replace(batch, max_tokens=max(new, SAMPLE_TOKENS))
        self_hosted = chat_completions.is_self_hosted(self.url())
        settings = chat_completions.sample_settings(self.body, self.response_format(), batch, self_hosted=self_hosted)
        return settings.extra | settings.standard


def next_event(lines: Lines, into: StreamedChoice) -> Steps[Json | None]:
    """None at the end."""
    while (line := (yield from lines.next())) is not None:
        name, _, data = line.strip().partition(b":")
        if name == b"error":  # llama.cpp's
            raise JunkReplyError
        if name != b"data" or data.strip() in (b"[DONE]", b""):
            continue
        event: Json = parsed(data)
        with _reading():
            if error := event.get("error"):
                code: Any = error.get("http_status_code") or error.get("code") if isinstance(error, dict) else None
                raise StatusError(code if code in range(400, 600) else 500, data, {})
            if any(choice.get("index") for choice in event.setdefault("choices", [])):
                raise JunkReplyError
            into.add(event)
        return event
    if not into.finish_reason:
        raise ConnectionError
    return None


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise JunkReplyError from None
