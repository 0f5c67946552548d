"""One guarded request, from its JSON to the bytes of its reply."""

from collections.abc import Generator, Iterable
from functools import partial
from typing import Any, NamedTuple

from sar_guard.backends.chat_completions import Json
from sar_guard.backends.faults import Fault
from sar_guard.backends.reply import Reply
from sar_guard.core.json_text import to_json
from sar_guard.core.records import Verdict
from sar_guard.core.waiting import Steps, Wait
from sar_guard.engine.act import Served, act
from sar_guard.engine.chain_context import ChainContext
from sar_guard.engine.engine import Engine
from sar_guard.engine.judgement import Judgement
from sar_guard.engine.live_call import LiveCall
from sar_guard.engine.sentence_gate import SentenceGate
from sar_guard.policy.actions import UncertainAnswerError
from sar_guard.wire import completions
from sar_guard.wire.chat_call import ChatCall
from sar_guard.wire.chat_request import check, wants_usage
from sar_guard.wire.dialects import Dialect
from sar_guard.wire.drafts import Drafter, NoAnswerError
from sar_guard.wire.link import Link
from sar_guard.wire.outlet import CompletionOutlet

_STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}
_BROKE_OFF = {
    "message": "the upstream server broke the answer off",
    "type": "server_error",
    "param": None,
    "code": None,
}

_Flow = Generator[Wait[Any] | bytes, Any, None]
"""Steps that also give out the pieces of a stream."""


class Opening(NamedTuple):
    headers: dict[str, str]
    content: bytes
    goes_on: bool = False
    """Then `more` gives the rest."""


class Exchange:
    """Whoever has called `open` must call `close`, however that ends."""

    def __init__(
        self,
        engine: Engine,
        link: Link,
        dialect: Dialect,
        around: ChainContext,
        error: type[UncertainAnswerError] = UncertainAnswerError,
    ) -> None:
        check(body := dialect.chat_request)
        self._engine, self._dialect, self._around, self._error = engine, dialect, around, error
        self._call = ChatCall(link, body, skips_tool_calls=engine.text_plan.policy.tool_calls is None)
        self._live = LiveCall(engine, self._call)
        self._drafter = Drafter(self._live)
        self._flow: _Flow | None = None

    def open(self) -> Steps[Opening]:
        """It waits for a stream's first piece, since until then an error can keep its status.

        Raises:
            NoAnswerError: The server failed. `unfit_to_relay` says whether its words may be repeated.
        """
        settings, call = self._engine.settings, self._call
        is_streamed, by_sentence = call.body.get("stream"), settings.stream_sentences and not call.tools()
        if is_streamed and (not settings.policy.can_block or (by_sentence and not call.forces_tokens())):
            self._flow = self._by_sentence() if settings.policy.can_block else self._as_they_come()
            return Opening(_STREAM_HEADERS, (yield from _next_piece(self._flow)) or b"", goes_on=True)
        completion, verdict = yield from self._whole()
        if is_streamed:
            return Opening(headers_of(verdict) | _STREAM_HEADERS, self._ending(self._chunks_of(completion), verdict))
        content = to_json(self._dialect.whole(completion, verdict.model_dump(mode="json")))
        return Opening(headers_of(verdict) | {"content-type": "application/json"}, content)

    def more(self) -> Steps[bytes | None]:
        assert self._flow
        try:
            return (yield from _next_piece(self._flow))
        except NoAnswerError:
            return self._dialect.failure(_BROKE_OFF)

    def close(self) -> Steps[None]:
        self._live.close()
        if self._flow:
            self._flow.close()
        yield from self._drafter.close()

    def unfit_to_relay(self, error: NoAnswerError) -> Fault | None:
        """What to tell in place of the server's own words, where those may quote a draft."""
        fault = self._call.read_fault(error.cause)
        return fault if self._engine.settings.policy.can_block and fault.may_quote_output else None

    def _whole(self) -> Steps[Served]:
        completion = draft = None
        try:
            yield from self._live.begin()
            completion, draft = yield from self._drafter.whole()
        except Exception as error:
            judgement = yield from self._live.judge_unanswered(error)
        else:
            judgement = yield from self._live.judge(draft, self._around)
        return (yield from self._serve(judgement, completion, draft))

    def _serve(self, judgement: Judgement, completion: Json | None, draft: Reply | None) -> Steps[Served]:
        self._live.close()  # An action may take long.
        outlet = CompletionOutlet(self._call, completion, draft)
        outlet.error = self._error
        return act(self._engine, judgement, outlet)

    def _as_they_come(self) -> _Flow:
        """The finish waits for the verdict, so that a client which stops there has seen it."""
        ending: list[Json] = []
        try:
            yield from self._live.begin()
            while chunk := (yield from self._drafter.next_chunk()):
                if ending:
                    ending.append(chunk)
                elif self._drafter.streamed.finish_reason:
                    *last_words, finish = completions.with_the_finish_apart(chunk)
                    ending.append(finish)
                    yield b"".join(map(self._dialect.piece, last_words))
                else:
                    yield self._dialect.piece(chunk)
        except NoAnswerError as error:
            yield from self._live.judge_unanswered(error)  # Reports it, and raises it again.
        judgement = yield from self._live.judge(self._drafter.streamed.reply(), self._around)
        self._live.close()
        yield self._ending(ending, (yield from self._engine.report(judgement.verdict)))

    def _by_sentence(self) -> _Flow:
        gate, streamed, has_released = SentenceGate(self._live), self._drafter.streamed, False
        head: Json = {}
        try:
            yield from self._live.begin()
            while chunk := (yield from self._drafter.next_chunk()):
                head = completions.head_of(chunk) | {"usage": chunk.get("usage") or head.get("usage")}
                if text := (yield from gate.admit(streamed.newest())):
                    yield self._dialect.piece(completions.chunk_of(head, text, opens=not has_released))
                    has_released = True
        except Exception as error:
            judgement = yield from self._live.judge_unanswered(error)
        else:
            judgement = yield from self._live.judge(streamed.reply(), self._around)
        draft = streamed.reply()
        whole = completions.in_place_of(head, self._call.model_name(), {"content": draft.text}, draft.finish_reason)
        served, verdict = yield from self._serve(judgement, whole, draft)
        message = served["choices"][0]["message"]
        if (rest := gate.rest_of(draft.text, message["content"] or "", verdict, judgement.verdict)) is not None:
            served = served | {"choices": [served["choices"][0] | {"message": {"content": rest}}]}
        yield self._ending(self._chunks_of(served), verdict)

    def _chunks_of(self, completion: Json) -> Iterable[Json]:
        return completions.events_of(completion, with_usage=wants_usage(self._call.body))

    def _ending(self, chunks: Iterable[Json], verdict: Verdict) -> bytes:
        return self._dialect.ending(list(chunks), verdict.model_dump(mode="json"))


def headers_of(verdict: Verdict) -> dict[str, str]:
    """Numbers and fixed words only: no text of a user reaches a header."""
    told = {"status": verdict.status, "action": verdict.action, "kind": verdict.kind, "confidence": verdict.confidence}
    told |= {"threshold": verdict.threshold, "p-correct": verdict.p_correct}
    return {f"x-sar-{name}": str(value) for name, value in told.items() if value is not None}


def _next_piece(flow: _Flow) -> Steps[bytes | None]:
    resume = partial(next, flow, None)
    while isinstance(step := _resumed(resume), Wait) or step == b"":
        try:
            resume = partial(flow.send, (yield step) if isinstance(step, Wait) else None)
        except Exception as error:
            resume = partial(flow.throw, error)
    return step


def _resumed(resume: "partial[Any]") -> Wait[Any] | bytes | None:
    try:
        step: Wait[Any] | bytes | None = resume()
    except StopIteration:
        return None
    return step
