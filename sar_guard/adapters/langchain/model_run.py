"""One call to the chat-model wrapper."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGenerationChunk

from sar_guard.adapters.langchain import _private
from sar_guard.adapters.langchain.bookings import AS_BOOKED, Books, Spent, as_booked
from sar_guard.adapters.langchain.call_log import CallLog
from sar_guard.adapters.langchain.chain_parts import Guarded
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.isolation import (
    Caller,
    as_current_call,
    isolated,
    isolated_astream,
    isolated_stream,
    quiet_copy,
)
from sar_guard.adapters.langchain.message_outlet import MessageOutlet
from sar_guard.adapters.langchain.messages import (
    STATE_KEY,
    as_chunk,
    verdict_chunk,
    with_verdict,
    without_metadata,
)
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.adapters.langchain.reroute import PLAIN_TOOLS, STRUCTURED
from sar_guard.core.verdict_of import VERDICT_KEY, get_verdict
from sar_guard.core.waiting import Steps
from sar_guard.engine.act import act
from sar_guard.engine.engine import Engine
from sar_guard.engine.judgement import Judgement
from sar_guard.engine.live_call import LiveCall
from sar_guard.engine.sentence_gate import SentenceGate
from sar_guard.engine.settings import CALL_KEYS
from sar_guard.telemetry.origin import Origin

T = TypeVar("T")


class ModelRun:
    """A context manager: leaving it ends whatever the call still has under way."""

    def __init__(self, engine: Engine, call: ModelCall, origin: Origin, books: Books) -> None:
        kwargs = dict(call.kwargs)
        self._engine = engine.for_call({key: kwargs.pop(key, None) for key in CALL_KEYS}, origin)
        bound_stop = kwargs.pop("stop", None)
        kwargs.pop("stream", None)
        structured = kwargs.pop(STRUCTURED, False) | bool(kwargs.pop("ls_structured_output_format", None))
        plain_tools = kwargs.pop(PLAIN_TOOLS, ())
        self._call = replace(
            call, stop=call.stop or bound_stop, kwargs=kwargs, structured=structured, plain_tools=plain_tools
        )
        self._client = client = client_of(self._call)
        if self._engine.settings.policy.fails_closed:  # Else the answer is served, with a verdict that says this.
            client.check(logprobs=self._engine.text_plan.needs_logprobs)
        self._live = LiveCall(self._engine, client)
        self._chunks: list[AIMessageChunk] = []
        self._unanswered: Judgement | None = None
        self._books, self._inner_guard_log = books, CallLog()
        self._outlet: MessageOutlet | None = None
        settings = self._engine.settings
        self._caller = Caller(origin, is_secret=settings.policy.can_block)
        by_sentence = settings.stream_sentences and settings.policy.can_block and not isinstance(call.model, Guarded)
        self._gate = (
            SentenceGate(self._live) if by_sentence and not client.forces_tokens() and not client.tools() else None
        )

        added = self._live.additions()
        self._hidden = [VERDICT_KEY, *["logprobs"] * added.logprobs, *[STATE_KEY] * added.hidden_state]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.close()

    @property
    def streams(self) -> bool:
        return self._gate is not None or not self._engine.settings.policy.can_block

    def answer(self) -> Steps[BaseMessage]:
        return self._booking(self._answer())

    def begin(self) -> Steps[None]:
        return self._live.begin()

    def stream(self) -> Generator[AIMessage, None, None]:
        while True:
            model, kwargs = self._for_the_draft()
            try:
                start = partial(model.stream, self._call.messages, **kwargs)
                with closing(isolated_stream(start, self._caller)) as chunks:
                    return (yield from chunks)
            except Exception as error:
                if not self._may_try_again(error):
                    raise

    async def astream(self) -> AsyncGenerator[AIMessage, None]:
        while True:
            model, kwargs = self._for_the_draft()
            try:
                start = partial(model.astream, self._call.messages, **kwargs)
                async with aclosing(isolated_astream(start, self._caller)) as chunks:
                    async for chunk in chunks:
                        yield chunk
                return
            except Exception as error:
                if not self._may_try_again(error):
                    raise

    def pass_on(self, message: AIMessage) -> Steps[list[ChatGenerationChunk]]:
        chunk = as_chunk(message, chunk_position=None)
        self._chunks.append(chunk)
        if self._gate is None:
            return [ChatGenerationChunk(message=without_metadata(chunk, *self._hidden))]
        text = yield from self._gate.admit(self._client.read(chunk))
        return [ChatGenerationChunk(message=AIMessageChunk(content=text))] if text else []

    def broke_off(self, error: Exception) -> Steps[None]:
        """Unless `on_error` is to act, this reports the error and raises it again."""
        self._unanswered = yield from self._booking(self._live.judge_unanswered(error), only_if_raised=True)

    def last_chunk(self) -> Steps[ChatGenerationChunk]:
        """The verdict on what was streamed, with all that is still to be served."""
        return self._booking(self._last_chunk())

    def _booking(self, steps: Steps[T], *, only_if_raised: bool = False) -> Steps[T]:
        """The wrapper's own run tells of the draft's tokens, unless it ends in an error."""
        try:
            with as_current_call(self._engine.origin):
                result = yield from steps
        except Exception:
            if draft := self._outlet and self._outlet.draft:
                named = _private.tracing_params(self._client.call.model, **self._client.call.kwargs)
                spent = Spent(named.get("ls_model_name"), named.get("ls_provider"), draft)
                yield from self._books.enter(self._call.messages, [spent])
            yield from self._book_other_models()
            raise
        if not only_if_raised:
            yield from self._book_other_models()
        return result

    def _book_other_models(self) -> Steps[None]:
        yield from self._books.enter(self._call.messages, self._inner_guard_log.spent(bookings_only=True))
        if outlet := self._outlet:
            yield from self._books.enter(self._call.messages, outlet.target_log.spent(), outlet.target_handlers)

    def _answer(self) -> Steps[BaseMessage]:
        return (yield from self._serve(*(yield from self._judged_draft())))

    def _last_chunk(self) -> Steps[ChatGenerationChunk]:
        if not self.streams:
            return ChatGenerationChunk(message=as_chunk((yield from self._answer()), chunk_position="last"))
        draft = add_ai_message_chunks(*self._chunks, AIMessageChunk(content="", chunk_position="last"))
        judgement = self._unanswered or (yield from self._live.judge(self._client.read(draft)))
        if self._gate:
            shown = None if self._unanswered else without_metadata(draft, *self._hidden)
            served = yield from self._serve(shown, judgement)
            verdict = get_verdict(served) or judgement.verdict
            if (rest := self._gate.rest_of(str(draft.text), str(served.text), verdict, judgement.verdict)) is not None:
                served = served.model_copy(update={"content": rest, "id": None})
            return ChatGenerationChunk(message=as_chunk(served, chunk_position="last"))
        self._live.close()
        return ChatGenerationChunk(message=verdict_chunk((yield from self._engine.report(judgement.verdict))))

    def _serve(self, draft: BaseMessage | None, judgement: Judgement) -> Steps[BaseMessage]:
        self._live.close()  # An action may take long.
        self._outlet = MessageOutlet(self._call, draft)
        served: BaseMessage = with_verdict(*(yield from act(self._engine, judgement, self._outlet)))
        return as_booked(served, draft)

    def _judged_draft(self) -> Steps[tuple[BaseMessage | None, Judgement]]:
        try:
            yield from self.begin()
            draft = yield from self._draft()
        except Exception as error:
            return None, (yield from self._live.judge_unanswered(error))
        return without_metadata(draft, *self._hidden), (yield from self._live.judge(self._client.read(draft)))

    def _draft(self) -> Steps[AIMessage]:
        messages = self._call.messages
        while True:
            model, kwargs = self._for_the_draft()
            try:
                return (
                    yield from isolated(
                        partial(model.invoke, messages, **kwargs),
                        partial(model.ainvoke, messages, **kwargs),
                        caller=self._caller,
                    )
                )
            except Exception as error:
                if not self._may_try_again(error):
                    raise

    def _for_the_draft(self) -> tuple[BaseChatModel, dict[str, Any]]:
        own = self._call
        quiet = replace(own, model=quiet_copy(own.model))
        call = self._client.with_additions(quiet, self._live.additions(), self._live.server)
        kwargs = {"stop": call.stop, **call.kwargs}
        if isinstance(own.model, Guarded):
            kwargs |= {AS_BOOKED: True, "config": {"callbacks": [self._inner_guard_log]}}
            kwargs |= {STRUCTURED: True, PLAIN_TOOLS: own.plain_tools} if own.structured else {}
        return call.model, kwargs

    def _may_try_again(self, error: Exception) -> bool:
        has_begun = any(chunk.content or chunk.tool_call_chunks for chunk in self._chunks)
        return not has_begun and self._live.may_try_again(error)
