"""One call to the chat-model wrapper, or to the service."""

from collections.abc import AsyncGenerator, Generator
from dataclasses import replace
from typing import Any, Self

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGenerationChunk

from sar_guard.adapters.langchain.chain_parts import Guarded
from sar_guard.adapters.langchain.isolation import isolated, isolated_astream, isolated_stream, quiet_copy
from sar_guard.adapters.langchain.message_outlet import MessageOutlet
from sar_guard.adapters.langchain.messages import VERDICT_KEY, as_chunk, verdict_chunk, with_verdict, without_metadata
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.adapters.langchain.reroute import PLAIN_TOOLS, STRUCTURED
from sar_guard.core.waiting import Steps
from sar_guard.engine.act import Served, act
from sar_guard.engine.engine import Pipeline
from sar_guard.engine.judgement import Judgement
from sar_guard.engine.live_call import judge, judge_unanswered, sampler_for
from sar_guard.engine.sentence_gate import SentenceGate
from sar_guard.engine.settings import CALL_KEYS
from sar_guard.telemetry.origin import Origin


class Turn:
    """A context manager: leaving it ends whatever the call still has under way."""

    outlet = MessageOutlet

    def __init__(self, pipeline: Pipeline, call: ModelCall, origin: Origin) -> None:
        kwargs = dict(call.kwargs)
        self._pipeline = pipeline.for_call({key: kwargs.pop(key, None) for key in CALL_KEYS}, origin)
        bound_stop = kwargs.pop("stop", None)
        kwargs.pop("stream", None)
        structured = kwargs.pop(STRUCTURED, False) | bool(kwargs.pop("ls_structured_output_format", None))
        plain_tools = kwargs.pop(PLAIN_TOOLS, ())
        self._call = replace(
            call, stop=call.stop or bound_stop, kwargs=kwargs, structured=structured, plain_tools=plain_tools
        )
        self._sampler = sampler = sampler_for(self._pipeline, self._call)
        sampler.client.check(sampler.call, logprobs=self._pipeline.settings.needs_logprobs)
        self._chunks: list[AIMessageChunk] = []
        self._unanswered: Judgement | None = None
        settings = self._pipeline.settings
        by_sentence = settings.stream_sentences and settings.policy.can_block and not isinstance(call.model, Guarded)
        is_prose = by_sentence and not sampler.client.forces_tokens(sampler.call) and not sampler.call.setting("tools")
        self._gate = SentenceGate(self._pipeline, sampler) if is_prose else None

        draft_call = replace(self._call, model=quiet_copy(call.model))
        self._hidden = [VERDICT_KEY]
        if self._pipeline.settings.wants_answer_logprobs and not sampler.call.setting("logprobs"):
            draft_call = sampler.client.with_logprobs(draft_call, sampler.endpoint.server)
            self._hidden.append("logprobs")
        for_inner_guard: dict[str, Any] = (
            {STRUCTURED: True, PLAIN_TOOLS: plain_tools} if structured and isinstance(call.model, Guarded) else {}
        )
        self._draft_model = draft_call.model
        self._draft_kwargs = {"stop": draft_call.stop, **draft_call.kwargs, **for_inner_guard}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._sampler.close()

    @property
    def streams(self) -> bool:
        return self._gate is not None or not self._pipeline.settings.policy.can_block

    def answer(self) -> Steps[BaseMessage]:
        message: BaseMessage = with_verdict(*(yield from self.served()))
        return message

    def served(self) -> Steps[Served]:
        return (yield from self._serve(*(yield from self._judged_draft())))

    def begin(self) -> Steps[None]:
        if self._pipeline.settings.policy.fails_closed:
            self._sampler.admit()  # While the server is down, a draft would only be withheld.
        if not self._pipeline.shadow:
            yield from self._sampler.start_early()

    def unanswered(self, error: Exception) -> Steps[Judgement]:
        return judge_unanswered(self._pipeline, self._sampler, error)

    def stream(self) -> Generator[AIMessage, None, None]:
        return isolated_stream(lambda: self._draft_model.stream(self._call.messages, **self._draft_kwargs))

    def astream(self) -> AsyncGenerator[AIMessage, None]:
        return isolated_astream(lambda: self._draft_model.astream(self._call.messages, **self._draft_kwargs))

    def pass_on(self, message: AIMessage) -> Steps[list[ChatGenerationChunk]]:
        chunk = as_chunk(message, chunk_position=None)
        self._chunks.append(chunk)
        if self._gate is None:
            return [ChatGenerationChunk(message=without_metadata(chunk, *self._hidden))]
        text = yield from self._gate.admit(chunk)
        return [ChatGenerationChunk(message=AIMessageChunk(content=text))] if text else []

    def broke_off(self, error: Exception) -> Steps[None]:
        """Unless `on_error` is to act, this reports the error and raises it again."""
        self._unanswered = yield from self.unanswered(error)

    def last_chunk(self) -> Steps[ChatGenerationChunk]:
        """The verdict on what was streamed, with all that is still to be served."""
        if not self.streams:
            return ChatGenerationChunk(message=as_chunk((yield from self.answer()), chunk_position="last"))
        draft = add_ai_message_chunks(*self._chunks, AIMessageChunk(content="", chunk_position="last"))
        judgement = self._unanswered or (yield from judge(self._pipeline, self._sampler, draft))
        if self._gate:
            shown = None if self._unanswered else without_metadata(draft, *self._hidden)
            served = with_verdict(*(yield from self._serve(shown, judgement)))
            return ChatGenerationChunk(message=as_chunk(self._gate.rest_of(served), chunk_position="last"))
        self._sampler.close()
        return ChatGenerationChunk(message=verdict_chunk((yield from self._pipeline.report(judgement.verdict))))

    def _serve(self, draft: BaseMessage | None, judgement: Judgement) -> Steps[Served]:
        self._sampler.close()  # An action may take long.
        return (yield from act(self._pipeline, judgement, self.outlet(self._call, draft)))

    def _judged_draft(self) -> Steps[tuple[BaseMessage | None, Judgement]]:
        model, messages, kwargs = self._draft_model, self._call.messages, self._draft_kwargs
        try:
            yield from self.begin()
            draft = yield from isolated(
                lambda: model.invoke(messages, **kwargs), lambda: model.ainvoke(messages, **kwargs)
            )
        except Exception as error:
            return None, (yield from self.unanswered(error))
        return without_metadata(draft, *self._hidden), (yield from judge(self._pipeline, self._sampler, draft))
