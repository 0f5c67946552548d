"""The routes that are guarded. Each is answered by a chat completion, and worded as its client expects."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from sar_guard.backends.chat_completions import Json
from sar_guard.core.json_text import to_json
from sar_guard.core.verdict_of import VERDICT_KEY
from sar_guard.wire.completions import events_of
from sar_guard.wire.responses_reply import GrowingResponse
from sar_guard.wire.responses_request import as_chat_request


class Dialect(ABC):
    chat_request: Json

    @abstractmethod
    def whole(self, completion: Json, verdict: Json) -> Json: ...

    @abstractmethod
    def piece(self, chunk: Json) -> bytes:
        """It may be empty."""

    @abstractmethod
    def ending(self, chunks: Sequence[Json], verdict: Json) -> bytes: ...

    @abstractmethod
    def failure(self, error: Json) -> bytes:
        """The last piece of a stream that cannot go on."""


class Chat(Dialect):
    def __init__(self, request: Json, base_url: str) -> None:
        self.chat_request = request

    def whole(self, completion: Json, verdict: Json) -> Json:
        return completion | {VERDICT_KEY: verdict}

    def piece(self, chunk: Json) -> bytes:
        return _data(chunk)

    def ending(self, chunks: Sequence[Json], verdict: Json) -> bytes:
        """The finish has the verdict too, since a gateway may rebuild the chunk of usage that follows it."""
        finish = max(index for index, chunk in enumerate(chunks) if chunk["choices"])
        told = [*chunks[:finish], *(self.whole(chunk, verdict) for chunk in chunks[finish:])]
        return b"".join(map(_data, told)) + b"data: [DONE]\n\n"

    def failure(self, error: Json) -> bytes:
        return _data({"error": error})


class Responses(Dialect):
    """Few self-hosted servers have this route, and fewer give log-probabilities on it."""

    def __init__(self, request: Json, base_url: str) -> None:
        self.chat_request = as_chat_request(request, base_url)
        self._response = GrowingResponse(request)

    def whole(self, completion: Json, verdict: Json) -> Json:
        for chunk in events_of(completion, with_usage=True):
            self._response.add(chunk)
        finished: Json = self._response.finish({VERDICT_KEY: verdict})[-1]["response"]
        return finished

    def piece(self, chunk: Json) -> bytes:
        return _named(self._response.add(chunk))

    def ending(self, chunks: Sequence[Json], verdict: Json) -> bytes:
        return b"".join(map(self.piece, chunks)) + _named(self._response.finish({VERDICT_KEY: verdict}))

    def failure(self, error: Json) -> bytes:
        # The `openai` client raises only for an event that has `error`.
        return _named([self._response.event("error", message=error["message"], code=error["code"], error=error)])


BY_ROUTE: dict[str, type[Chat | Responses]] = {"chat/completions": Chat, "responses": Responses}


def _data(event: Json) -> bytes:
    return b"data: " + to_json(event) + b"\n\n"


def _named(events: Sequence[Json]) -> bytes:
    return b"".join(f"event: {event['type']}\n".encode() + _data(event) for event in events)
