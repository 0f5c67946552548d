"""The upstream server as the chat model of one request.

`ChatOpenAI` would drop the fields that it does not know, and costs more time than all the rest of the proxy.
"""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatResult
from pydantic import Field, InstanceOf, SecretStr

from sar_guard.adapters.langchain.clients.base import Replies, without
from sar_guard.adapters.proxy import completions
from sar_guard.adapters.proxy.completions import Json
from sar_guard.backends.faults import JunkReplyError
from sar_guard.backends.http_link import Link, StatusError

_CHAT = "chat/completions"
FAILURES = (StatusError, JunkReplyError, ConnectionError, TimeoutError)


class NoAnswerError(Exception):
    """The client's own request failed. It is the client's to see and to retry, so the guard takes it for no outage."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(str(cause) if isinstance(cause, StatusError) else type(cause).__name__)
        self.cause = cause


class Upstream(BaseChatModel):
    link: InstanceOf[Link]
    key: SecretStr = SecretStr("")
    received: list[Json] = Field(default_factory=list)
    """The answer's completion or events as they came, for the proxy to take."""
    temperature: None = None
    """So that a request without one is known to run at the server's default."""

    @property
    def _llm_type(self) -> str:
        return "sar-guard-upstream"

    def _generate(self, *arguments: Any, **keywords: Any) -> ChatResult:
        raise RuntimeError("the upstream server is called from the event loop only")

    async def get(self, path: str, seconds: float | None = None) -> Any:
        return await self.link.ask(path, None, self.key.get_secret_value(), seconds)

    async def post(self, path: str, body: Json) -> Any:
        return await self.link.ask(path, body, self.key.get_secret_value())

    async def choices(self, body: Json) -> Replies:
        reply = await self.post(_CHAT, body)
        with _reading():
            return Replies([completions.message_of(reply, choice) for choice in reply["choices"]], reply.get("usage"))

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> AIMessage:
        with _as_no_answer():
            reply, message = await self._completion(kwargs["extra_body"])
        self.received.append(reply)
        return message

    async def astream(self, input: Any, config: Any = None, **kwargs: Any) -> AsyncIterator[AIMessageChunk]:
        has_finished = False
        with _as_no_answer():
            async with aclosing(self._events(kwargs["extra_body"], whole=kwargs.get("whole", False))) as events:
                async for event in events:
                    with _reading():
                        if error := event.get("error"):
                            code: Any = error.get("code") if isinstance(error, dict) else None
                            raise StatusError(code if code in range(400, 600) else 500, json.dumps(event), {})
                        if any(choice.get("index") for choice in event.setdefault("choices", [])):
                            raise JunkReplyError
                        chunk = completions.chunk_of(event)
                    has_finished = has_finished or "finish_reason" in chunk.response_metadata
                    self.received.append(event)
                    yield chunk
            if not has_finished:
                raise ConnectionError

    async def _completion(self, body: Json) -> tuple[Json, AIMessage]:
        reply = await self.post(_CHAT, without(body, "stream", "stream_options"))
        with _reading():
            first = reply["choices"][0]  # No other is judged, so no other is served.
            return reply | {"choices": [first]}, completions.message_of(reply, first)

    async def _events(self, body: Json, *, whole: bool) -> Any:
        if whole:
            reply, _ = await self._completion(body)
            for event in completions.events_of(reply, with_usage=wants_usage(body)):
                yield event
            return
        async with aclosing(self.link.events(_CHAT, body, self.key.get_secret_value())) as events:
            async for event in events:
                yield event


def wants_usage(body: Json) -> bool:
    return isinstance(options := body.get("stream_options"), dict) and bool(options.get("include_usage"))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise JunkReplyError from None


@contextmanager
def _as_no_answer() -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise NoAnswerError(error) from None
