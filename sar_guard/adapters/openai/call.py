"""One request of a guarded client, and the HTTP reply that the client is handed for it."""

import json
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from openai import OpenAIError

from sar_guard.adapters.openai.link import RequestLink, library_of
from sar_guard.adapters.openai.routes import guarded_route
from sar_guard.backends.chat_completions import Json
from sar_guard.backends.client import without
from sar_guard.backends.faults import remove_secrets
from sar_guard.core.verdict_of import VERDICT_KEY
from sar_guard.core.waiting import Steps, arun, run
from sar_guard.engine.engine import Engine
from sar_guard.policy import actions
from sar_guard.telemetry.origin import Origin
from sar_guard.wire.chat_request import UnfitRequestError, named_documents, own_settings
from sar_guard.wire.dialects import Chat, Dialect, Responses
from sar_guard.wire.drafts import NoAnswerError
from sar_guard.wire.exchange import Exchange
from sar_guard.wire.link import StatusError

_OF_THE_BODY = ("content-length", "content-encoding", "content-type", "transfer-encoding", "etag")


class UncertainAnswerError(actions.UncertainAnswerError, OpenAIError):
    """As an `OpenAIError`, the client's retries know to leave it alone."""


class UnguardableRequestError(UnfitRequestError, OpenAIError):
    pass


class _ChatForTheHelper(Chat):
    """`chat.completions.stream()` adds the chunks up, and keeps a later chunk's fields only within the message."""

    def ending(self, chunks: Sequence[Json], verdict: Json) -> bytes:
        at = max(index for index, chunk in enumerate(chunks) if chunk["choices"])
        choice = chunks[at]["choices"][0]
        told = chunks[at] | {"choices": [choice | {"delta": (choice.get("delta") or {}) | {VERDICT_KEY: verdict}}]}
        return super().ending([*chunks[:at], told, *chunks[at + 1 :]], verdict)


class Call:
    def __init__(self, exchange: Exchange, link: RequestLink, request: Any) -> None:
        self._exchange, self._link, self._request, self._library = exchange, link, request, library_of(request)
        self._is_streaming, self._began = False, time.monotonic()

    @classmethod
    def of(cls, engine: Engine, http: Any, request: Any, options: Mapping[str, Any]) -> "Call | None":
        """None for a request that is to be sent as it is."""
        body: Json = {}
        try:
            if (route := guarded_route(request.method, request.url.path)) is None:
                return None
            link, body = RequestLink(http, request, route, options), _body_of(request)
            asked, dialect = body.pop(VERDICT_KEY, None), _dialect_of(route, body, link)
            own = engine.for_call(own_settings(asked), _origin_of(body, request))
            return cls(Exchange(own, link, dialect, named_documents(asked), UncertainAnswerError), link, request)
        except UnfitRequestError as error:
            if not engine.shadow or _builds_on_a_completion(body):
                raise UnguardableRequestError(str(error)) from None
        return None

    def reply(self) -> Steps[Any]:
        try:
            opening = yield from self._exchange.open()
        except NoAnswerError as error:
            failure = error
        else:
            self._is_streaming = opening.goes_on
            if not opening.goes_on:
                return self._response(200, opening.headers, content=opening.content)
            kind = self._library.AsyncByteStream if self._link.loop else self._library.SyncByteStream
            stream = type("GuardedStream", (_Rest, kind), {})(opening.content, self._exchange)
            return self._response(200, opening.headers, stream=stream)
        return self._failed(failure)

    def close(self) -> Steps[None]:
        """A stream is closed by its reader."""
        if not self._is_streaming:
            yield from self._exchange.close()

    def _failed(self, error: NoAnswerError) -> Any:
        """What the client would have got without the guard, so that it retries and raises as it always does."""
        cause, told = error.cause, self._exchange.unfit_to_relay(error)
        if isinstance(cause, StatusError):
            remove_secrets(cause, self._link.secrets())
            body = {"error": {"message": told.description}} if told else cause.body
            return self._response(cause.status_code, {}, **{"text" if isinstance(body, str) else "json": body})
        if isinstance(cause.__cause__, self._library.RequestError):
            raise cause.__cause__
        is_cut = isinstance(cause, ConnectionError)
        said = "the server broke the answer off" if is_cut else "the server's reply is not a chat completion"
        raise self._library.RemoteProtocolError(said, request=self._request)

    def _response(self, status: int, headers: Mapping[str, str], **body: Any) -> Any:
        kept = without(self._link.reply_headers, *_OF_THE_BODY)
        of_the_server = {name: value for name, value in kept.items() if not name.startswith("x-sar-")}
        response = self._library.Response(status, headers=of_the_server | dict(headers), request=self._request, **body)
        response.elapsed = timedelta(seconds=time.monotonic() - self._began)
        return response


class _Rest:
    def __init__(self, first: bytes, exchange: Exchange) -> None:
        self._first, self._exchange = first, exchange

    def __iter__(self) -> Iterator[bytes]:
        yield self._first
        while (piece := run(self._exchange.more())) is not None:
            yield piece

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._first
        while (piece := await arun(self._exchange.more())) is not None:
            yield piece

    def close(self) -> None:
        run(self._exchange.close())

    async def aclose(self) -> None:
        await arun(self._exchange.close())


def _body_of(request: Any) -> Json:
    with suppress(ValueError, library_of(request).RequestNotRead):
        if isinstance(body := json.loads(request.content), dict):
            return body
    raise UnfitRequestError("the body must be a JSON object")


def _builds_on_a_completion(body: Json) -> bool:
    """Then even shadow mode cannot pass it on: the server knows no such response."""
    return not str(body.get("previous_response_id") or "resp").startswith("resp")


def _dialect_of(route: str, body: Json, link: RequestLink) -> Dialect:
    if isinstance(turns := body.get("messages"), list):  # The helper's message may come back as history.
        body["messages"] = [without(turn, VERDICT_KEY) if isinstance(turn, dict) else turn for turn in turns]
    return (Responses if route == "responses" else _ChatForTheHelper)(body, link.base_url)


def _origin_of(body: Json, request: Any) -> Origin:
    user, metadata = body.get("user") or body.get("safety_identifier"), body.get("metadata")
    return Origin(
        run_id=request.headers.get("x-request-id"),
        user=user if isinstance(user, str) else None,
        metadata=metadata if isinstance(metadata, dict) else {},
        traceparent=request.headers.get("traceparent"),
    )
