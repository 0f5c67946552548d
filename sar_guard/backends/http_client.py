"""A request for a chat completion, sent as the JSON that it is. No field is dropped for being unknown."""

import json
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from sar_guard.backends import chat_completions
from sar_guard.backends.chat_completions import Json, StreamedChoice, read_choice
from sar_guard.backends.client import Batch, Replies, Temperature, without
from sar_guard.backends.faults import JunkReplyError
from sar_guard.backends.http_link import Link, StatusError
from sar_guard.backends.json_client import JsonClient
from sar_guard.backends.reply import Reply, stops_in
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.registry import OTHER
from sar_guard.core.backend import SAMPLE_TOKENS
from sar_guard.core.turns import Turn
from sar_guard.core.waiting import Deadline, Steps, Wait

_CHAT = "chat/completions"
_COMMON_LIMITS = ("max_tokens", "max_completion_tokens")
_ROLES = {"user": "human", "assistant": "ai", "tool": "tool"}


@dataclass(frozen=True)
class HttpClient(JsonClient):
    """It is called from the event loop only."""

    link: Link
    key: str = field(repr=False)
    body: Json

    def turns(self) -> list[Turn]:
        return [
            Turn(_ROLES.get(str(turn["role"]), "system"), chat_completions.text_of(turn.get("content")))
            for turn in self.body["messages"]
        ]

    def with_remark(self, remark: str) -> "HttpClient":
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

    def forces_tokens(self) -> bool:
        return self.response_format() is not None or chat_completions.has_grammar(self.body)

    def schema(self) -> Mapping[str, Any] | None:
        return chat_completions.schema_in(self.response_format(), self.body)

    def url(self) -> str:
        return self.link.base_url + "/"

    def known_server(self) -> Server | None:
        return None if chat_completions.is_self_hosted(self.url()) else OTHER

    def secrets(self) -> list[str]:
        return [self.key]

    def list_models(self, deadline: Deadline) -> Steps[object]:
        seconds = chat_completions.probe_seconds(deadline)
        return iter(Wait.only_async(lambda: self.link.ask("models", None, self.key, seconds), deadline))

    async def complete(self) -> tuple[Json, Reply]:
        """The request's own answer. Only the first choice is judged, so no other is kept."""
        completion = await self.link.ask(_CHAT, without(self.body, "stream", "stream_options"), self.key)
        with _reading():
            first = completion["choices"][0]
            return completion | {"choices": [first]}, read_choice(completion, first)

    async def stream(self, into: StreamedChoice) -> AsyncGenerator[Json, None]:
        """The events of the request's own answer."""
        async with aclosing(self.link.events(_CHAT, self.body, self.key)) as events:
            async for event in events:
                with _reading():
                    if error := event.get("error"):
                        code: Any = (
                            error.get("http_status_code") or error.get("code") if isinstance(error, dict) else None
                        )
                        raise StatusError(code if code in range(400, 600) else 500, json.dumps(event), {})
                    if any(choice.get("index") for choice in event.setdefault("choices", [])):
                        raise JunkReplyError
                    into.add(event)
                yield event
        if not into.finish_reason:
            raise ConnectionError

    def ask_for_choices(self, batch: Batch) -> Steps[Replies]:
        completion = yield from self.send_json(_CHAT, self._for_samples(batch), batch.deadline)
        with _reading():
            return Replies([read_choice(completion, each) for each in completion["choices"]], completion.get("usage"))

    def request_for(self, batch: Batch) -> Steps[Json]:
        yield from ()
        return self._for_samples(batch)

    def send_json(self, url: str, body: Json, deadline: Deadline) -> Steps[Any]:
        return iter(Wait.only_async(lambda: self.link.ask(url, body, self.key), deadline))

    def _for_samples(self, batch: Batch) -> Json:
        old, new = map(self.body.get, _COMMON_LIMITS)
        if batch.server.token_limit == "max_tokens" and not old and new and batch.max_tokens == new:
            batch = replace(batch, max_tokens=max(new, SAMPLE_TOKENS))
        self_hosted = chat_completions.is_self_hosted(self.url())
        settings = chat_completions.sample_settings(self.body, self.response_format(), batch, self_hosted=self_hosted)
        return settings.extra | settings.standard


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise JunkReplyError from None
