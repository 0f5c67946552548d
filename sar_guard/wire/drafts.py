"""Gets a call's own answer from its server, with what the guard adds to the request."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from sar_guard.backends.chat_completions import Json, StreamedChoice
from sar_guard.backends.client import without
from sar_guard.backends.reply import Reply
from sar_guard.core.waiting import Steps
from sar_guard.engine.live_call import LiveCall
from sar_guard.wire import completions
from sar_guard.wire.chat_call import ChatCall, next_event
from sar_guard.wire.chat_request import wants_usage
from sar_guard.wire.link import FAILURES, Lines, StatusError


class NoAnswerError(Exception):
    """The client's own request failed. It is the client's to see and to retry, so the guard takes it for no outage."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(str(cause) if isinstance(cause, StatusError) else type(cause).__name__)
        self.cause = cause


class Drafter:
    """It gives out the draft without those additions."""

    def __init__(self, live: LiveCall[ChatCall]) -> None:
        self._live, self._body = live, live.client.body
        self.streamed = StreamedChoice()
        self._lines: Lines | None = None
        self._replayed: Iterator[Json] | None = None
        self._has_begun = False

    def whole(self) -> Steps[tuple[Json, Reply]]:
        completion, reply = yield from self._complete()
        return completions.without_added(completion, self._body), reply

    def next_chunk(self) -> Steps[Json | None]:
        """None at the end."""
        while chunk := (yield from self._next_of_the_server()):
            if wants_usage(self._body) or "usage" not in chunk:
                return completions.without_added(chunk, self._body)
            if chunk["choices"]:
                return completions.without_added(without(chunk, "usage"), self._body)
        return None

    def close(self) -> Steps[None]:
        if lines := self._lines:
            self._lines = None
            yield from lines.close()

    def _complete(self) -> Steps[tuple[Json, Reply]]:
        while True:
            with self._unless_it_may_try_again():
                return (yield from self._with_additions().complete())

    def _next_of_the_server(self) -> Steps[Json | None]:
        live = self._live
        can_stream_tools = live.server and live.server.streams_logprobs_with_tools
        if not self._has_begun and live.additions().logprobs and live.client.tools() and not can_stream_tools:
            completion, _ = yield from self._complete()
            self._has_begun, self._replayed = True, completions.events_of(completion, with_usage=True)
        if self._replayed:
            if chunk := next(self._replayed, None):
                self.streamed.add(chunk)
            return chunk
        while True:
            with self._unless_it_may_try_again():
                self._lines = self._lines or (yield from self._with_additions().open())
                chunk = yield from next_event(self._lines, self.streamed)
                self._has_begun = True
                return chunk
            yield from self.close()

    @contextmanager
    def _unless_it_may_try_again(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            if self._has_begun or not self._live.may_try_again(error):
                raise NoAnswerError(error) from None

    def _with_additions(self) -> ChatCall:
        additions, body = self._live.additions(), self._body
        added = additions.for_the_server | ({"logprobs": True} if additions.logprobs else {})
        if additions.alternatives:
            added["top_logprobs"] = body.get("top_logprobs") or additions.alternatives
        if additions.checks and body.get("stream") and not wants_usage(body):
            added["stream_options"] = {"include_usage": True}
        return replace(self._live.client, body=body | added)
