"""The chat-model wrapper. It is the one way in that keeps a withheld draft from every observer."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator, Sequence
from contextlib import aclosing, closing
from dataclasses import replace
from typing import Any
from uuid import uuid4

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import LanguageModelInput
from langchain_core.language_models.base import LangSmithParams
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableParallel, RunnableSequence, ensure_config
from langchain_core.tools import BaseTool
from pydantic import Field, InstanceOf

from sar_guard.langchain.acting import act
from sar_guard.langchain.judging import judge, unguarded
from sar_guard.langchain.message_outlet import MessageOutlet
from sar_guard.langchain.messages import VERDICT_KEY, as_chunk, verdict_chunk, with_verdict, without_metadata
from sar_guard.langchain.rerouting import STRUCTURED
from sar_guard.langchain.structure import Guarded, Unbound, unbind
from sar_guard.pipeline import Pipeline
from sar_guard.sampling.call import ModelCall
from sar_guard.sampling.dialects import dialect_of
from sar_guard.sampling.isolation import isolated, isolated_astream, isolated_stream, quiet_copy
from sar_guard.settings import CALL_KEYS
from sar_guard.waiting import Steps, arun, run


class GuardedChatModel(Guarded):
    pipeline: InstanceOf[Pipeline] = Field(exclude=True, repr=False)
    streaming: bool = False
    identity: str = Field(default_factory=lambda: uuid4().hex)
    """A policy may hold functions, so no description could tell two apart in a cache key."""

    @classmethod
    def around(cls, unbound: Unbound, pipeline: Pipeline) -> "GuardedChatModel":
        model = unbound.runnable
        # The model's own callbacks move out here, where they see what is served and never a draft.
        taken = {name: getattr(model, name) for name in ("callbacks", "tags", "metadata", "profile", "output_version")}
        taken |= {"streaming": True} if getattr(model, "streaming", None) is True else {}
        return cls(model=model, bound_kwargs=dict(unbound.kwargs), pipeline=pipeline, cache=False, **taken)

    @property
    def _llm_type(self) -> str:
        return "sar-guard"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model_name": self._get_ls_params().get("ls_model_name"), "guard": self.identity}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return self.model._get_ls_params(**{**self.bound_kwargs, **({"stop": stop} if stop else {}), **kwargs})

    def get_token_ids(self, text: str) -> list[int]:
        return self.model.get_token_ids(text)

    def get_num_tokens(self, text: str) -> int:
        return self.model.get_num_tokens(text)

    def get_num_tokens_from_messages(self, *arguments: Any, **keywords: Any) -> int:
        return self.model.get_num_tokens_from_messages(*arguments, **keywords)

    # The hooks below get no config, so a call's own settings travel to them as arguments.

    def invoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return super().invoke(input, config, **_with_call_settings(config, kwargs))

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        return await super().ainvoke(input, config, **_with_call_settings(config, kwargs))

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        return super().stream(input, config, **_with_call_settings(config, kwargs))

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        return super().astream(input, config, **_with_call_settings(config, kwargs))

    def stream_events(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return super().stream_events(input, config, **_with_call_settings(config, kwargs))

    def astream_events(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return super().astream_events(input, config, **_with_call_settings(config, kwargs))

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        message = run(_Turn(self, messages, stop, kwargs).answer())
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        message = await arun(_Turn(self, messages, stop, kwargs).answer())
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        turn = _Turn(self, messages, stop, kwargs)
        if turn.streams_at_once:
            with closing(turn.stream()) as chunks:
                yield from map(turn.pass_on, chunks)
        yield run(turn.last_chunk())

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        turn = _Turn(self, messages, stop, kwargs)
        if turn.streams_at_once:
            async with aclosing(turn.astream()) as chunks:
                async for chunk in chunks:
                    yield turn.pass_on(chunk)
        yield await arun(turn.last_chunk())

    def bind_tools(
        self, tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool], **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        return self.bind(**unbind(self.model.bind_tools(tools, **kwargs)).kwargs)

    def with_structured_output(
        self, schema: dict[str, Any] | type | None = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """The model's own chain, so that the request is the same, with this wrapper in the model's place."""
        structured: Any = self.model.with_structured_output(schema, **kwargs)  # type: ignore[arg-type]
        first, *rest = structured.steps if isinstance(structured, RunnableSequence) else [structured]
        branches = first.steps__ if isinstance(first, RunnableParallel) else {}
        with_raw = list(branches) == ["raw"]
        binding = unbind(branches["raw"] if with_raw else first)
        if not binding.is_chat_model or not rest:
            raise NotImplementedError(
                f"the structured output of {type(self.model).__name__} is built in an unknown way;"
                " wrap its chain instead: guard.wrap(llm.with_structured_output(...))"
            )
        guarded = self.bind(**{**binding.kwargs, STRUCTURED: True})
        return RunnableSequence(RunnableParallel(raw=guarded) if with_raw else guarded, *rest)


def _with_call_settings(config: RunnableConfig | None, kwargs: dict[str, Any]) -> dict[str, Any]:
    configurable = ensure_config(config).get("configurable", {})
    return {key: configurable[key] for key in CALL_KEYS if key in configurable} | kwargs


class _Turn:
    """The state of one call to the wrapper."""

    def __init__(
        self, wrapper: GuardedChatModel, messages: list[BaseMessage], stop: list[str] | None, kwargs: dict[str, Any]
    ) -> None:
        kwargs = {**wrapper.bound_kwargs, **kwargs}
        self._pipeline = wrapper.pipeline.for_call({key: kwargs.pop(key, None) for key in CALL_KEYS})
        bound_stop = kwargs.pop("stop", None)
        kwargs.pop("stream", None)
        structured = kwargs.pop(STRUCTURED, False) | bool(kwargs.pop("ls_structured_output_format", None))
        self._call = ModelCall(wrapper.model, messages, stop or bound_stop, kwargs, structured)
        self._chunks: list[AIMessageChunk] = []

        draft_call = replace(self._call, model=quiet_copy(wrapper.model))
        bare = unguarded(self._call)
        dialect_of(bare.model).check(bare)
        self._hidden = [VERDICT_KEY]
        if self._pipeline.settings.wants_answer_logprobs and not bare.setting("logprobs"):
            draft_call = dialect_of(bare.model).with_logprobs(draft_call)
            self._hidden.append("logprobs")
        if structured and isinstance(wrapper.model, Guarded):
            draft_call = replace(draft_call, kwargs={**draft_call.kwargs, STRUCTURED: True})
        self._draft_model = draft_call.model.bind(stop=draft_call.stop, **draft_call.kwargs)

    @property
    def streams_at_once(self) -> bool:
        return not self._pipeline.settings.policy.can_block

    def answer(self) -> Steps[BaseMessage]:
        model, messages = self._draft_model, self._call.messages
        draft = yield from isolated(lambda: model.invoke(messages), lambda: model.ainvoke(messages))
        judgement = yield from judge(self._pipeline, self._call, draft)
        outlet = MessageOutlet(self._call, without_metadata(draft, *self._hidden))
        message, verdict = yield from act(self._pipeline, judgement, outlet)
        served: BaseMessage = with_verdict(message, verdict)
        return served

    def stream(self) -> Generator[AIMessage, None, None]:
        return isolated_stream(lambda: self._draft_model.stream(self._call.messages))

    def astream(self) -> AsyncGenerator[AIMessage, None]:
        return isolated_astream(lambda: self._draft_model.astream(self._call.messages))

    def pass_on(self, message: AIMessage) -> ChatGenerationChunk:
        chunk = as_chunk(message, chunk_position=None)
        self._chunks.append(chunk)
        return ChatGenerationChunk(message=without_metadata(chunk, *self._hidden))

    def last_chunk(self) -> Steps[ChatGenerationChunk]:
        """The verdict on what was streamed; or, where nothing was, the whole answer."""
        if not self.streams_at_once:
            return ChatGenerationChunk(message=as_chunk((yield from self.answer()), chunk_position="last"))
        draft = add_ai_message_chunks(*self._chunks, AIMessageChunk(content="", chunk_position="last"))
        verdict, _ = yield from judge(self._pipeline, self._call, draft)
        yield from self._pipeline.report(verdict)
        return ChatGenerationChunk(message=verdict_chunk(verdict))
