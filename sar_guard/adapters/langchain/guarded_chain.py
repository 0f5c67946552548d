"""The wrapper for any Runnable: the chain runs once, and its judged model call is sampled again."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextvars import Context, copy_context
from copy import copy
from dataclasses import replace
from typing import Any, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.globals import get_debug
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import AddableDict, Runnable, RunnableConfig, RunnablePassthrough
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.runnables.utils import ConfigurableFieldSpec
from langchain_core.tracers import ConsoleCallbackHandler
from pydantic import BaseModel

from sar_guard.adapters.langchain import _private
from sar_guard.adapters.langchain.call_log import CallLog, RecordedCall
from sar_guard.adapters.langchain.chain_outlet import ChainOutlet
from sar_guard.adapters.langchain.chain_parts import Unbound, replace_models
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.isolation import SilentConsole, in_context
from sar_guard.adapters.langchain.known_models import KnownModels
from sar_guard.adapters.langchain.messages import (
    as_chunk,
    verdict_chunk,
    with_verdict,
    without_metadata,
)
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.adapters.langchain.reroute import ReportsVerdict
from sar_guard.adapters.langchain.run_origin import origin_of
from sar_guard.adapters.langchain.tool_check import ToolCheck
from sar_guard.backends.draft_settings import tries_for
from sar_guard.backends.server_detection import endpoint_of
from sar_guard.core.errors import logger
from sar_guard.core.records import Verdict
from sar_guard.core.verdict_of import VERDICT_KEY
from sar_guard.core.waiting import Steps, Wait, arun, run
from sar_guard.engine.act import act
from sar_guard.engine.chain_context import ChainContext
from sar_guard.engine.engine import Engine
from sar_guard.engine.judgement import Judgement
from sar_guard.engine.live_call import LiveCall
from sar_guard.engine.served_promise import covers_reroutes
from sar_guard.policy.actions import Flag, UncertainAnswerError
from sar_guard.signals.signal import Input


class GuardedRunnable(_private.TracedRunnable, ReportsVerdict):
    def __init__(
        self,
        chain: Runnable[Any, Any],
        engine: Engine,
        models: Sequence[Unbound],
        *,
        named_model: bool,
        include_verdict: bool,
    ) -> None:
        self.chain = chain
        self.engine = engine
        self.models = KnownModels(models)
        self.named_model = named_model
        self.include_verdict = include_verdict
        self.name = "SARGuard"

    @property
    def InputType(self) -> Any:
        return self.chain.InputType

    @property
    def OutputType(self) -> Any:
        return dict[str, Any] if self.include_verdict else self.chain.OutputType

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self.chain.config_specs

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return cast(type[BaseModel], self.chain.get_input_schema(config))

    def with_verdict(self) -> "GuardedRunnable":
        reporting = copy(self)
        reporting.include_verdict = True
        return reporting

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def answer(value: Any, run_manager: object, config: RunnableConfig) -> Any:
            return run(_Run(self, value, run_manager, config, kwargs).answer())

        return self.call_as_run(answer, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def answer(value: Any, run_manager: object, config: RunnableConfig) -> Any:
            return await arun(_Run(self, value, run_manager, config, kwargs).answer())

        return await self.acall_as_run(answer, input, config)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        if self.engine.settings.policy.can_block:
            yield self.invoke(input, config, **kwargs)
            return

        def pass_on(_: Iterator[Any], run_manager: object, config: RunnableConfig) -> Iterator[Any]:
            this = _Run(self, input, run_manager, config, kwargs)
            try:
                yield from map(this.pass_on, this.chain.stream(input, this.chain_config, **kwargs))
            except Exception as error:
                run(this.unanswered(error))  # Reports it, and raises it again.
            yield from run(this.last_chunks())

        yield from self.stream_as_run(pass_on, input, config)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        if self.engine.settings.policy.can_block:
            yield await self.ainvoke(input, config, **kwargs)
            return

        async def pass_on(_: AsyncIterator[Any], run_manager: object, config: RunnableConfig) -> AsyncIterator[Any]:
            this = _Run(self, input, run_manager, config, kwargs)
            try:
                async for chunk in this.chain.astream(input, this.chain_config, **kwargs):
                    yield this.pass_on(chunk)
            except Exception as error:
                await arun(this.unanswered(error))
            for chunk in await arun(this.last_chunks()):
                yield chunk

        async for chunk in self.astream_as_run(pass_on, input, config):
            yield chunk


class _Run:
    """The state of one call to the wrapper."""

    def __init__(
        self, wrapper: GuardedRunnable, value: Any, run_manager: object, config: RunnableConfig, kwargs: dict[str, Any]
    ) -> None:
        self._wrapper, self._value, self._config, self._kwargs = wrapper, value, config, kwargs
        self._engine = wrapper.engine.for_call(config.get("configurable", {}), origin_of(run_manager))
        self._log = CallLog(wrapper.models)
        self._engines: dict[UUID, Engine] = {}
        self._last_chunk: Any = None

        planned = self._engine.text_plan
        self.chain = wrapper.chain
        if planned.wants_answer_logprobs:
            self.chain = replace_models(wrapper.chain, self._with_logprobs)
        manager = cast(BaseCallbackManager, config["callbacks"]).copy()
        # A v3 event stream keeps the log-probabilities of its last chunk only.
        unwanted = _private.V3_HANDLERS if Input.ANSWER_LOGPROBS in planned.required or planned.must_forecast else ()
        for handler in list(manager.handlers):
            if isinstance(
                handler,
                (*_private.STREAMING_HANDLERS, ConsoleCallbackHandler) if planned.policy.can_block else unwanted,
            ):
                manager.remove_handler(handler)
        # Under such a promise the target's answer may yet be withheld, so it must not stream either.
        self._target_config: RunnableConfig = (
            {**config, "callbacks": manager.copy()} if covers_reroutes(self._engine.settings) else config
        )
        manager.add_handler(self._log, inherit=True)
        self._tools = ToolCheck(self._log, lambda recorded: run(self._judge_call(recorded)))
        if planned.policy.can_block and planned.policy.tool_calls:
            manager.add_handler(self._tools, inherit=True)
        if planned.policy.can_block and get_debug():
            manager.add_handler(SilentConsole(), inherit=True)
        self.chain_config: RunnableConfig = {**config, "callbacks": manager}

    def answer(self) -> Steps[Any]:
        chain, value, config, kwargs = self.chain, self._value, self.chain_config, self._kwargs
        try:
            output = yield from Wait(
                lambda: _without_ambient_config().run(chain.invoke, value, config, **kwargs),
                lambda: in_context(_without_ambient_config(), lambda: chain.ainvoke(value, config, **kwargs)),
            )
        except Exception as error:
            output = None
            judgement, judged = self._tools.stopped or (yield from self.unanswered(error))
        else:
            judgement, judged = self._tools.stopped or (yield from self._judge())
        for run_id, each in self._tools.passed.items():
            yield from self._engines[run_id].report(each.verdict)
        outlet = ChainOutlet(self._wrapper.chain, value, output, judged, self._target_config)
        try:
            output, verdict = yield from act(self._engine_for(judged), judgement, outlet)
        except UncertainAnswerError as error:
            yield from self._show_in_traces(error.verdict)
            raise
        yield from self._show_in_traces(verdict)
        if isinstance(output, BaseMessage):
            output = with_verdict(output, verdict)
        return AddableDict(output=output, verdict=verdict) if self._wrapper.include_verdict else output

    def unanswered(self, error: Exception) -> Steps[tuple[Judgement, RecordedCall | None]]:
        """The chain raised. That is the guard's business if its model did, or if the error may quote a draft."""
        candidates = self._log.candidates(known_only=True)
        failed = next((recorded for recorded in candidates if isinstance(recorded.error, Exception)), None)
        # Where every fallback fails, the chain raises the first model's error, not the last call's.
        if failed is None or failed.call is None or not self._log.raised(error):
            has_draft = any(recorded.reply for recorded in candidates)
            if has_draft and self._engine.settings.policy.can_block and not _is_control_flow(error):
                judgement, judged = yield from self._judge()
                if judgement.action is not None and not isinstance(judgement.action, Flag):
                    logger.warning("sar-guard: a step raised %s on a draft that is withheld", type(error).__name__)
                    return judgement, judged
            raise error
        with LiveCall(self._engine_for(failed), client_of(failed.call)) as call:
            return (yield from call.judge_unanswered(error)), failed

    def pass_on(self, chunk: Any) -> Any:
        self._last_chunk = chunk
        if isinstance(chunk, AIMessage):
            chunk = without_metadata(as_chunk(chunk, chunk_position=None), VERDICT_KEY)
        return AddableDict(output=chunk) if self._wrapper.include_verdict else chunk

    def last_chunks(self) -> Steps[list[Any]]:
        judgement, judged = yield from self._judge()
        verdict = yield from self._engine_for(judged).report(judgement.verdict)
        yield from self._show_in_traces(verdict)
        last = self._last_chunk
        chunks: list[Any] = [verdict_chunk(verdict, last.id)] if isinstance(last, AIMessage) else []
        if self._wrapper.include_verdict:
            return [*(AddableDict(output=chunk) for chunk in chunks), AddableDict(verdict=verdict)]
        return chunks

    def _show_in_traces(self, verdict: Verdict) -> Steps[None]:
        """As a run of its own: behind a parser, the chain's output has no place for it."""
        if cast(BaseCallbackManager, self._config["callbacks"]).handlers:
            shown = verdict.model_dump(mode="json")
            step: Runnable[Any, Any] = RunnablePassthrough(name="sar_verdict")
            yield from Wait(lambda: step.invoke(shown, self._config), lambda: step.ainvoke(shown, self._config))

    def _judge(self) -> Steps[tuple[Judgement, RecordedCall | None]]:
        candidates = self._log.candidates(known_only=self._wrapper.named_model)
        if not candidates:
            problem = "the chain made no call to its chat model, or did not pass its config on to it"
        elif len(candidates) > 1:
            problem = "several model calls are marked or ran side by side; mark exactly one with guard.target(llm)"
        elif candidates[0].call and candidates[0].reply is None:
            problem = "the call to judge raised, and the chain went on without its answer"
        else:
            last = candidates[0]
            return self._tools.passed.pop(last.run_id, None) or (yield from self._judge_call(last)), last
        return self._engine.failed(problem), candidates[0] if len(candidates) == 1 else None

    def _judge_call(self, recorded: RecordedCall) -> Steps[Judgement]:
        if recorded.call is None or recorded.reply is None:
            problem = "the call to judge went to a model that the guard does not know; pass it to wrap as model="
            return self._engine.failed(problem)
        with LiveCall(self._engine_for(recorded), client_of(recorded.call)) as call:
            around = ChainContext(self._value, self._log.retrieved)
            return (yield from call.judge(replace(call.client.read(recorded.reply), seconds=recorded.seconds), around))

    def _engine_for(self, recorded: RecordedCall | None) -> Engine:
        """One for each model call, whose record has that call's own texts and tokens."""
        if recorded is None:
            return self._engine
        return self._engines.setdefault(recorded.run_id, replace(self._engine, origin=replace(self._engine.origin)))

    def _with_logprobs(self, model: BaseChatModel) -> Runnable[Any, Any]:
        client = client_of(ModelCall(model, []))
        if model not in self._wrapper.models:
            return model
        _private.cache_description(model)  # A copy then shares it, and is known by it.
        server = endpoint_of(client, self._engine.endpoints).server
        tries = tries_for(client, server, self._engine.wanted_with_the_answer)
        calls = (client.with_additions(ModelCall(model, []), each, server) for each in tries)
        first, *others = (each.model.bind(**each.kwargs) if each.kwargs else each.model for each in calls)
        return first.with_fallbacks(others, exceptions_to_handle=client.refusals()) if others else first


def _is_control_flow(error: Exception) -> bool:
    return any(kind.__name__ == "GraphBubbleUp" for kind in type(error).__mro__)  # LangGraph's interrupts.


def _without_ambient_config() -> Context:
    """Else a `with_config` in the chain merges the streaming handlers back in."""
    context = copy_context()
    context.run(var_child_runnable_config.set, None)
    return context
