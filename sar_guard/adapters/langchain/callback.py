"""The callback: it observes a run, and reports on its answer when the run ends."""

import threading
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import Runnable, ensure_config

from sar_guard.adapters.langchain.call_log import CallLog
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.errors import UncertainAnswerError
from sar_guard.adapters.langchain.known_models import KnownModels
from sar_guard.adapters.langchain.run_origin import origin_of
from sar_guard.adapters.langchain.wrap import models_in
from sar_guard.core.errors import logger
from sar_guard.core.waiting import run
from sar_guard.engine.act import withheld
from sar_guard.engine.chain_context import ChainContext
from sar_guard.engine.engine import Engine
from sar_guard.engine.live_call import LiveCall
from sar_guard.policy.actions import Flag, Raise

# When a handler raises at the end of one run of a batch, LangChain never ends the others.
_MOST_OPEN_RUNS = 20_000


@dataclass
class _Watched:
    """The outermost run that the handler sees: a chain, or a lone model call."""

    id: UUID
    input: Any
    log: CallLog
    engines: dict[UUID, Engine] = field(default_factory=dict)
    """For each model call."""


class GuardCallback(BaseCallbackHandler):
    # LangChain only logs a handler's exception without this, and always does for an async handler on a sync call.
    raise_error = True

    def __init__(self, engine: Engine, model: Runnable[Any, Any]) -> None:
        self._engine = engine
        self._models = KnownModels(models_in(engine, model))
        self._runs: dict[UUID, _Watched] = {}
        self._lock = threading.Lock()
        if not engine.reporter.sinks and not engine.settings.policy.can_raise:
            logger.warning("sar-guard: this callback reports nowhere; give the guard sinks=[...]")

    def on_chat_model_start(self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **event: Any) -> None:
        # A handler is given `metadata` but not `configurable`, which it finds only where a chain made it ambient.
        ambient = ensure_config()
        configurable = {**ambient.get("configurable", {}), **(event.get("metadata") or {})}
        engine = self._engine.for_call(
            configurable, origin_of(event, getattr(ambient.get("callbacks"), "handlers", ()))
        )
        watched = self._enter(event)
        watched.engines[event["run_id"]] = engine
        watched.log.on_chat_model_start(serialized, messages, **event)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **event: Any) -> None:
        if watched := self._runs.get(run_id):
            watched.log.on_llm_end(response, run_id=run_id)
        self._leave(run_id, answered=True)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **event: Any) -> None:
        if watched := self._runs.get(run_id):
            watched.log.on_llm_error(error, run_id=run_id)
        self._leave(run_id, answered=False)

    def on_chain_start(self, serialized: Any, inputs: Any, **event: Any) -> None:
        self._enter(event, inputs)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **event: Any) -> None:
        # A streamed chain starts with a placeholder, and gives its true input here.
        self._leave(run_id, answered=True, true_input=event.get("inputs"))

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **event: Any) -> None:
        self._leave(run_id, answered=False)

    # A model call inside a tool or a retriever belongs to the run around them.

    def on_tool_start(self, serialized: Any, input_str: str, **event: Any) -> None:
        self._enter(event)

    def on_retriever_start(self, serialized: Any, query: str, **event: Any) -> None:
        self._enter(event).log.on_retriever_start(serialized, query, **event)

    def on_tool_end(self, output: Any, *, run_id: UUID, **event: Any) -> None:
        self._leave(run_id, answered=True)

    def on_retriever_end(self, documents: Any, *, run_id: UUID, **event: Any) -> None:
        if watched := self._runs.get(run_id):
            watched.log.on_retriever_end(documents, run_id=run_id)
        self._leave(run_id, answered=True)

    on_tool_error = on_retriever_error = on_chain_error

    def _enter(self, event: dict[str, Any], value: Any = None) -> _Watched:
        run_id, parent_run_id = event["run_id"], event.get("parent_run_id")
        with self._lock:
            outer = self._runs.get(parent_run_id) if parent_run_id else None
            watched = self._runs[run_id] = outer or _Watched(run_id, value, CallLog(self._models))
            if len(self._runs) > _MOST_OPEN_RUNS:
                del self._runs[next(iter(self._runs))]
        watched.log.enter(**event)
        return watched

    def _leave(self, run_id: UUID, *, answered: bool, true_input: Any = None) -> None:
        with self._lock:
            watched = self._runs.pop(run_id, None)
        if watched and watched.id == run_id:
            _report(watched, watched.input if true_input is None else true_input, answered=answered)


def _report(watched: _Watched, chain_input: Any, *, answered: bool) -> None:
    candidates = watched.log.candidates(known_only=True)
    raised = []
    for recorded in candidates:
        if recorded.call is None:
            continue
        engine = watched.engines[recorded.run_id]
        with LiveCall(engine, client_of(recorded.call)) as call:
            if isinstance(recorded.error, Exception):
                judgement = call.failed_to_answer(recorded.error)[0].acting(Flag())
            elif answered and recorded.reply:
                # Calls that ran side by side do not all answer the chain's one input.
                around = ChainContext(chain_input, watched.log.retrieved) if len(candidates) == 1 else ChainContext()
                judgement = run(call.judge(replace(call.client.read(recorded.reply), seconds=recorded.seconds), around))
            else:
                continue
        if engine.shadow:
            verdict = judgement.verdict
        elif isinstance(judgement.action, Raise):
            raised.append(verdict := withheld(judgement.verdict))
        else:
            verdict = judgement.acting(Flag()).verdict if judgement.action else judgement.verdict
        run(engine.report(verdict))
    if raised:
        raise UncertainAnswerError(raised[0])
