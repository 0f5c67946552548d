"""The chat-model wrapper. It is the one way in that keeps a withheld draft from every observer."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from contextvars import ContextVar
from typing import Any, cast
from uuid import uuid4

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManager, CallbackManagerForLLMRun
from langchain_core.language_models import LanguageModelInput
from langchain_core.language_models.base import LangSmithParams
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableParallel, RunnableSequence, ensure_config
from langchain_core.tools import BaseTool
from pydantic import Field, InstanceOf

from sar_guard.adapters.langchain import _private
from sar_guard.adapters.langchain.bookings import AS_BOOKED, Books, as_served
from sar_guard.adapters.langchain.chain_parts import Guarded, Unbound, unbind
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.adapters.langchain.model_run import ModelRun
from sar_guard.adapters.langchain.reroute import STRUCTURED
from sar_guard.adapters.langchain.run_origin import origin_of
from sar_guard.core.waiting import arun, run
from sar_guard.engine.engine import Engine
from sar_guard.engine.settings import CALL_KEYS

# `_stream` is seldom given its run. Under `stream` it is told by an argument, and under `invoke`, where that
# would become part of a cache's key, by the context.
_RUN = "sar_run"
# Handlers are no argument, since tracers are shown the arguments.
_books_of_stream: ContextVar[Books | None] = ContextVar("sar_guard_books", default=None)


class GuardedChatModel(Guarded, _private.TracedChatModel):
    engine: InstanceOf[Engine] = Field(exclude=True, repr=False)
    streaming: bool = False
    identity: str = Field(default_factory=lambda: uuid4().hex)
    """A policy may hold functions, so no description could tell two apart in a cache key."""

    @classmethod
    def around(cls, unbound: Unbound, engine: Engine) -> "GuardedChatModel":
        model = unbound.runnable
        # The model's own callbacks move out here, where they see what is served and never a draft.
        taken = {name: getattr(model, name) for name in ("callbacks", "tags", "metadata", "profile", "output_version")}
        taken |= {"streaming": True} if getattr(model, "streaming", None) is True else {}
        return cls(model=model, bound_kwargs=dict(unbound.kwargs), engine=engine, cache=False, **taken)

    @property
    def _llm_type(self) -> str:
        return "sar-guard"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model_name": self.tracing_params(None, {}).get("ls_model_name"), "guard": self.identity}

    def tracing_params(self, stop: list[str] | None, arguments: dict[str, Any]) -> LangSmithParams:
        return _private.tracing_params(
            self.model, **{**self.bound_kwargs, **({"stop": stop} if stop else {}), **arguments}
        )

    def get_token_ids(self, text: str) -> list[int]:
        return self.model.get_token_ids(text)

    def get_num_tokens(self, text: str) -> int:
        return self.model.get_num_tokens(text)

    def get_num_tokens_from_messages(self, *arguments: Any, **keywords: Any) -> int:
        return self.model.get_num_tokens_from_messages(*arguments, **keywords)

    # The hooks below get no config, so a call's own settings travel to them as arguments.

    def invoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        shown = _for_the_caller(kwargs)
        return cast(AIMessage, shown(super().invoke(input, config, **_with_call_settings(config, kwargs))))

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        shown = _for_the_caller(kwargs)
        return cast(AIMessage, shown(await super().ainvoke(input, config, **_with_call_settings(config, kwargs))))

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        shown, (arguments, books) = _for_the_caller(kwargs), self._with_its_run(config, kwargs)
        return _streamed(super().stream(input, **arguments), books, shown)

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        shown, (arguments, books) = _for_the_caller(kwargs), self._with_its_run(config, kwargs)
        return _astreamed(super().astream(input, **arguments), books, shown)

    def stream_events(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return super().stream_events(input, config, **_with_call_settings(config, kwargs))

    def astream_events(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return super().astream_events(input, config, **_with_call_settings(config, kwargs))

    def _with_its_run(self, config: RunnableConfig | None, kwargs: dict[str, Any]) -> tuple[dict[str, Any], Books]:
        kwargs = _with_call_settings(config, kwargs)
        config, books = ensure_config(config), Books()
        config["run_id"] = config.get("run_id") or uuid4()
        if self.engine.settings.policy.can_block or isinstance(self.model, Guarded) or self.engine.reporter.sinks:
            # Configured here, so that the run and its bookings share the tracer that the environment asks for.
            config["callbacks"] = manager = CallbackManager.configure(config.get("callbacks"))
            own = CallbackManager.configure(manager, self.callbacks, self.verbose)
            books = Books(config["run_id"], own.handlers)
        if self.engine.reporter.sinks:
            run = {"run_id": str(config["run_id"]), "tags": [*config["tags"], *(self.tags or ())]}
            kwargs[_RUN] = run | {"metadata": config["metadata"] | (self.metadata or {})}
        return {"config": config, **kwargs}, books

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        with self._run(messages, stop, run_manager, kwargs) as this:
            message = run(this.answer())
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        with self._run(messages, stop, run_manager, kwargs) as this:
            message = await arun(this.answer())
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        with self._run(messages, stop, run_manager, kwargs) as this:
            if this.streams:
                try:
                    run(this.begin())
                    with closing(this.stream()) as chunks:
                        for chunk in chunks:
                            yield from run(this.pass_on(chunk))
                except Exception as error:
                    run(this.broke_off(error))
            yield run(this.last_chunk())

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        with self._run(messages, stop, run_manager, kwargs) as this:
            if this.streams:
                try:
                    await arun(this.begin())
                    async with aclosing(this.astream()) as chunks:
                        async for chunk in chunks:
                            for released in await arun(this.pass_on(chunk)):
                                yield released
                except Exception as error:
                    await arun(this.broke_off(error))
            yield await arun(this.last_chunk())

    def _run(
        self, messages: list[BaseMessage], stop: list[str] | None, run_manager: object, kwargs: dict[str, Any]
    ) -> ModelRun:
        kwargs = {**self.bound_kwargs, **kwargs}
        manager: Any = run_manager or _private.current_run.get()
        books = _books_of_stream.get() or (Books(manager.run_id, manager.handlers) if manager else Books())
        _books_of_stream.set(None)  # They are not those of a guarded model that an action calls.
        origin = origin_of(kwargs.pop(_RUN, None) or manager, books.handlers)
        return ModelRun(self.engine, ModelCall(self.model, messages, stop, kwargs), origin, books)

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


def _for_the_caller(kwargs: dict[str, Any]) -> Callable[[Any], Any]:
    """It takes its own keyword out."""
    return (lambda message: message) if kwargs.pop(AS_BOOKED, False) else as_served


@contextmanager
def _keeping(books: Books) -> Iterator[None]:
    token = _books_of_stream.set(books)
    try:
        yield
    finally:
        _books_of_stream.reset(token)


def _streamed(
    chunks: Iterator[AIMessageChunk], books: Books, shown: Callable[[Any], AIMessageChunk]
) -> Iterator[AIMessageChunk]:
    with closing(cast(Generator[AIMessageChunk, None, None], chunks)):
        with _keeping(books):
            chunk = next(chunks, None)
        while chunk is not None:
            yield shown(chunk)
            chunk = next(chunks, None)


async def _astreamed(
    chunks: AsyncIterator[AIMessageChunk], books: Books, shown: Callable[[Any], AIMessageChunk]
) -> AsyncIterator[AIMessageChunk]:
    async with aclosing(cast(AsyncGenerator[AIMessageChunk, None], chunks)):
        with _keeping(books):
            chunk = await anext(chunks, None)
        while chunk is not None:
            yield shown(chunk)
            chunk = await anext(chunks, None)


def _with_call_settings(config: RunnableConfig | None, kwargs: dict[str, Any]) -> dict[str, Any]:
    configurable = ensure_config(config).get("configurable", {})
    return {key: configurable[key] for key in CALL_KEYS if key in configurable} | kwargs
