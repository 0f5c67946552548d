"""One guarded chat completion, between a client and the upstream server."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sar_guard.adapters.proxy import completions
from sar_guard.adapters.proxy.chat_request import wants_usage
from sar_guard.adapters.proxy.http_replies import RequestError, headers_of, json_reply
from sar_guard.backends.chat_completions import Json, StreamedChoice
from sar_guard.backends.client import without
from sar_guard.backends.faults import Fault, remove_secrets
from sar_guard.backends.http_client import HttpClient
from sar_guard.backends.http_link import FAILURES, StatusError
from sar_guard.backends.reply import Reply
from sar_guard.core.json_text import to_json
from sar_guard.core.records import Verdict
from sar_guard.core.waiting import arun
from sar_guard.engine.act import Outlet, act
from sar_guard.engine.chain_context import ChainContext
from sar_guard.engine.engine import Engine
from sar_guard.engine.live_call import LiveCall

_DONE = b"data: [DONE]\n\n"
_SHORTEST_SECRET = 5  # "none" and "x" stand in for a key.
_STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class NoAnswerError(Exception):
    """The client's own request failed. It is the client's to see and to retry, so the guard takes it for no outage."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(str(cause) if isinstance(cause, StatusError) else type(cause).__name__)
        self.cause = cause


class _CompletionOutlet(Outlet):
    takes_text = True

    def __init__(self, client: HttpClient, completion: Json | None, reply: Reply | None) -> None:
        self.input, self.draft = client.body, completion
        self._client, self._reply = client, reply

    @property
    def prose(self) -> str | None:
        is_prose = self._reply and not self._reply.tool_calls and self._client.response_format() is None
        return self._reply.text if self._reply and is_prose else None

    def from_text(self, text: str) -> Json:
        # A sentence would not fit a schema, and `refusal` is where clients look for why nothing came.
        field = "content" if self._client.response_format() is None else "refusal"
        return completions.in_place_of(self.draft or {}, self._client.model_name(), {field: text})


class Exchange:
    def __init__(self, engine: Engine, client: HttpClient, around: ChainContext) -> None:
        self._engine, self._client, self._body, self._around = engine, client, client.body, around

    async def reply(self) -> Response:
        can_block = self._engine.settings.policy.can_block
        try:
            if self._body.get("stream") and not can_block:
                events = self._as_they_come()
                return EventStream(await anext(events), events)  # Until the first, an error can keep its status.
            completion, verdict = await self._whole()
        except NoAnswerError as error:
            fault = self._client.read_fault(error.cause)
            return upstream_failure(
                error.cause, self._client.key, fault if can_block and fault.may_quote_output else None
            )
        told, headers = {"sar": verdict.model_dump(mode="json")}, headers_of(verdict)
        if not self._body.get("stream"):
            return json_reply(completion | told, headers=headers)
        stream = _ending(list(completions.events_of(completion, with_usage=wants_usage(self._body))), verdict)
        return Response(stream, headers=headers | _STREAM_HEADERS)

    async def _whole(self) -> tuple[Json, Verdict]:
        completion = draft = None
        with LiveCall(self._engine, self._client) as call:
            try:
                await arun(call.begin())
                with _as_no_answer():
                    completion, draft = await self._complete(call)
            except Exception as error:
                judgement = await arun(call.judge_unanswered(error))
            else:
                judgement = await arun(call.judge(draft, self._around))
        outlet = _CompletionOutlet(self._client, completion and self._as_asked(completion), draft)
        return await arun(act(self._engine, judgement, outlet))

    async def _as_they_come(self) -> AsyncGenerator[bytes, None]:
        """The finish waits for the verdict, so that a client which stops there has seen it."""
        ending: list[Json] = []
        draft = StreamedChoice()
        with LiveCall(self._engine, self._client) as call:
            try:
                await arun(call.begin())
                async with aclosing(self._events(call, draft)) as events:
                    async for event in events:
                        if ending:
                            ending.append(event)
                        elif draft.finish_reason:
                            *last_words, finish = completions.with_the_finish_apart(event)
                            ending.append(finish)
                            for words in last_words:
                                yield _event(words)
                        else:
                            yield _event(event)
            except NoAnswerError as error:
                await arun(call.judge_unanswered(error))  # Reports it, and raises it again.
            judgement = await arun(call.judge(draft.reply(), self._around))
        yield _ending(ending, await arun(self._engine.report(judgement.verdict)))

    async def _complete(self, call: LiveCall[HttpClient]) -> tuple[Json, Reply]:
        while True:
            try:
                return await self._drafting(call).complete()
            except FAILURES as error:
                if not call.may_try_again(error):
                    raise

    async def _events(self, call: LiveCall[HttpClient], draft: StreamedChoice) -> AsyncGenerator[Json, None]:
        with_usage, can_stream_tools = wants_usage(self._body), call.server and call.server.streams_logprobs_with_tools
        with _as_no_answer():
            if call.additions().logprobs and self._client.tools() and not can_stream_tools:
                completion, _ = await self._complete(call)
                draft.add({"choices": [], "usage": completion.get("usage")})
                for event in completions.events_of(completion, with_usage=with_usage):
                    draft.add(event)
                    yield self._as_asked(event)
                return
            async with aclosing(self._stream(call, draft)) as events:
                async for event in events:
                    if with_usage or "usage" not in event:
                        yield self._as_asked(event)
                    elif event["choices"]:
                        yield self._as_asked(without(event, "usage"))

    async def _stream(self, call: LiveCall[HttpClient], draft: StreamedChoice) -> AsyncGenerator[Json, None]:
        has_begun = False
        while True:
            try:
                async with aclosing(self._drafting(call).stream(draft)) as events:
                    async for event in events:
                        has_begun = True
                        yield event
                return
            except FAILURES as error:
                if has_begun or not call.may_try_again(error):
                    raise

    def _drafting(self, call: LiveCall[HttpClient]) -> HttpClient:
        additions, body = call.additions(), self._body
        added = additions.for_the_server | ({"logprobs": True} if additions.logprobs else {})
        if additions.alternatives:
            added["top_logprobs"] = body.get("top_logprobs") or additions.alternatives
        if additions.checks and body.get("stream") and not wants_usage(body):
            added["stream_options"] = {"include_usage": True}
        return replace(self._client, body=body | added)

    def _as_asked(self, reply: Json) -> Json:
        return completions.without_added(reply, self._body)


@contextmanager
def _as_no_answer() -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise NoAnswerError(error) from None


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


def upstream_failure(error: Exception, key: str, told_instead: Fault | None = None) -> Response:
    """`told_instead` replaces the server's own words, which may quote a draft."""
    if isinstance(error, TimeoutError):
        return RequestError(504, "the upstream server did not answer in time").reply()
    if isinstance(error, ConnectionError):
        return RequestError(502, "the upstream server cannot be reached, or dropped the connection").reply()
    if not isinstance(error, StatusError) or error.status_code < 400:
        return RequestError(502, "the upstream server's reply is not a chat completion").reply()
    remove_secrets(error, [key] if len(key) >= _SHORTEST_SECRET else [])
    status, wait = error.status_code, error.response.headers.get("retry-after", "")
    headers = {"retry-after": wait} if wait.isascii() and wait.isprintable() and wait else None
    if told_instead:
        return RequestError(status, f"the upstream server replied {told_instead.description}", headers).reply()
    if isinstance(error.body, dict):
        return json_reply(error.body, status, headers)
    return RequestError(status, str(error.body)[:1000] or f"the upstream server replied {status}", headers).reply()


def _event(event: Json) -> bytes:
    return b"data: " + to_json(event) + b"\n\n"


def _ending(events: list[Json], verdict: Verdict) -> bytes:
    *before, last = events
    return b"".join(map(_event, [*before, last | {"sar": verdict.model_dump(mode="json")}])) + _DONE
