"""A guarded chat completion: the same `Turn` as in the chat-model wrapper, between two wires."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from pydantic import SecretStr
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sar_guard.adapters.langchain.message_outlet import MessageOutlet
from sar_guard.adapters.langchain.messages import get_verdict
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.adapters.langchain.model_run import Turn
from sar_guard.adapters.proxy import chat_request, completions
from sar_guard.adapters.proxy.completions import Json
from sar_guard.adapters.proxy.http_replies import RequestError, headers_of, json_reply, to_json
from sar_guard.adapters.proxy.upstream import NoAnswerError, Upstream, wants_usage
from sar_guard.backends.faults import quotes_output, remove_secrets
from sar_guard.backends.http_link import StatusError
from sar_guard.core.records import Verdict
from sar_guard.core.waiting import arun
from sar_guard.engine.engine import Pipeline
from sar_guard.telemetry.origin import Origin

_DONE = b"data: [DONE]\n\n"
_SHORTEST_SECRET = 5  # "none" and "x" stand in for a key.
_STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class _Turn(Turn):
    class outlet(MessageOutlet):
        takes_text = True


class Exchange:
    def __init__(self, pipeline: Pipeline, upstream: Upstream, key: str, body: Json, own_settings: Json) -> None:
        self._pipeline, self._body, self._key = pipeline, body, key
        self._upstream = upstream.model_copy(update={"key": SecretStr(key), "received": []})
        kwargs = chat_request.call_kwargs(body) | own_settings
        self._call = ModelCall(self._upstream, completions.prompt_of(body.get("messages")), kwargs=kwargs)

    async def reply(self) -> Response:
        try:
            if self._body.get("stream") and not self._pipeline.settings.policy.can_block:
                events = self._as_they_come()
                return EventStream(await anext(events), events)  # Until the first, an error can keep its status.
            completion, verdict = await self._whole()
        except NoAnswerError as error:
            return upstream_failure(error.cause, self._key, hides_drafts=self._pipeline.settings.policy.can_block)
        told, headers = {"sar": verdict.model_dump(mode="json")}, headers_of(verdict)
        if not self._body.get("stream"):
            return json_reply(completion | told, headers=headers)
        stream = _ending(list(completions.events_of(completion, with_usage=wants_usage(self._body))), verdict)
        return Response(stream, headers=headers | _STREAM_HEADERS)

    async def _whole(self) -> tuple[Json, Verdict]:
        with _Turn(self._pipeline, self._call, Origin()) as turn:
            message, verdict = await arun(turn.served())
        draft = next(iter(self._upstream.received), {})
        if verdict.action in ("pass", "flag"):
            return self._as_asked(draft), verdict
        # A sentence would not fit a schema, and `refusal` is where clients look for why nothing came.
        field = "content" if MessageOutlet(self._call, None).takes_text else "refusal"
        return completions.in_place_of(draft, self._body.get("model"), {field: str(message.text)}), verdict

    async def _as_they_come(self) -> AsyncGenerator[bytes, None]:
        """The finish waits for the verdict, so that a client which stops there has seen it."""
        ending: list[Json] = []
        with _Turn(self._pipeline, self._call, Origin()) as turn:
            try:
                await arun(turn.begin())
                async with aclosing(turn.astream()) as chunks:
                    async for chunk in chunks:
                        await arun(turn.pass_on(chunk))
                        event = self._as_asked(self._upstream.received.pop())
                        if ending:
                            ending.append(event)
                        elif "finish_reason" in chunk.response_metadata:
                            *last_words, finish = completions.with_the_finish_apart(event)
                            ending.append(finish)
                            for words in last_words:
                                yield _event(words)
                        else:
                            yield _event(event)
            except NoAnswerError as error:
                await arun(turn.broke_off(error))
            verdict = get_verdict((await arun(turn.last_chunk())).message)
        assert verdict
        yield _ending(ending, verdict)

    def _as_asked(self, reply: Json) -> Json:
        return reply if self._body.get("logprobs") else completions.without_logprobs(reply)


class EventStream(Response):
    """Starlette's own would listen for a hang-up too, and leave the events open when it is cancelled."""

    def __init__(self, first: bytes, rest: AsyncGenerator[bytes, None]) -> None:
        self.status_code, self.background = 200, None
        self.init_headers(_STREAM_HEADERS)
        self._first, self._rest = first, rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._rest):
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async for part in self._parts():
                await send({"type": "http.response.body", "body": part, "more_body": True})
        await send({"type": "http.response.body"})

    async def _parts(self) -> AsyncIterator[bytes]:
        yield self._first
        try:
            async for part in self._rest:
                yield part
        except NoAnswerError:
            yield _event(RequestError(502, "the upstream server broke the answer off").body)


def upstream_failure(error: Exception, key: str, *, hides_drafts: bool = False) -> Response:
    if isinstance(error, TimeoutError):
        return RequestError(504, "the upstream server did not answer in time").reply()
    if isinstance(error, ConnectionError):
        return RequestError(502, "the upstream server cannot be reached, or dropped the connection").reply()
    if not isinstance(error, StatusError) or error.status_code < 400:
        return RequestError(502, "the upstream server's reply is not a chat completion").reply()
    remove_secrets(error, [key] if len(key) >= _SHORTEST_SECRET else [])
    status, wait = error.status_code, error.response.headers.get("retry-after", "")
    headers = {"retry-after": wait} if wait.isascii() and wait.isprintable() and wait else None
    # llama.cpp's 500 quotes an answer that it cannot parse.
    if hides_drafts and (status == 500 or quotes_output(str(error.body))):
        return RequestError(status, "the upstream server failed, or could not parse; see its log", headers).reply()
    if isinstance(error.body, dict):
        return json_reply(error.body, status, headers)
    return RequestError(status, str(error.body)[:1000] or f"the upstream server replied {status}", headers).reply()


def _event(event: Json) -> bytes:
    return b"data: " + to_json(event) + b"\n\n"


def _ending(events: list[Json], verdict: Verdict) -> bytes:
    *before, last = events
    return b"".join(map(_event, [*before, last | {"sar": verdict.model_dump(mode="json")}])) + _DONE
