"""Records the model calls of one chain run, and picks the one to judge."""

import threading
import time
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar
from uuid import UUID, uuid4

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import Runnable

from sar_guard.adapters.langchain.bookings import BOOKING, Spent
from sar_guard.adapters.langchain.chain_parts import find_models
from sar_guard.adapters.langchain.known_models import KnownModels
from sar_guard.adapters.langchain.model_call import ModelCall

Input = TypeVar("Input")
Output = TypeVar("Output")

MARK = "sar_target"


def mark(model: Runnable[Input, Output]) -> Runnable[Input, Output]:
    if not isinstance(model, Runnable) or not find_models(model):
        raise TypeError(f"target takes a chat model, not a {type(model).__name__}")
    return model.with_config(metadata={MARK: uuid4().hex})


@dataclass
class RecordedCall:
    run_id: UUID
    call: ModelCall | None
    """None if the model is not a known one."""
    mark: object
    within: tuple[UUID, ...]
    """The runs around the call, innermost first."""
    started: int
    ended: int | None = None
    reply: BaseMessage | None = None
    error: BaseException | None = None
    began: float = field(default_factory=time.monotonic)
    seconds: float = 0.0
    model: str | None = None
    provider: str | None = None
    is_booking: bool = False
    """It only tells what a guard inside has spent."""


class CallLog(BaseCallbackHandler):
    run_inline = True

    def __init__(self, models: KnownModels | None = None) -> None:
        self._models = models or KnownModels([])
        self._calls: dict[UUID, RecordedCall] = {}
        self._within: dict[UUID, tuple[UUID, ...]] = {}
        self._forks: set[UUID | None] = set()
        self._retrievers: set[UUID] = set()
        self.retrieved: list[Any] | None = None
        self._clock = count()
        self._lock = threading.Lock()

    def enter(self, run_id: UUID, parent_run_id: UUID | None = None, **event: Any) -> None:
        with self._lock:
            self._within[run_id] = (parent_run_id, *self._within.get(parent_run_id, ())) if parent_run_id else ()
            if any(tag.startswith("map:key:") for tag in event.get("tags") or ()):  # A branch of a parallel.
                self._forks.add(parent_run_id)
            if (event.get("name") or "").startswith("RunnableEach"):
                self._forks.add(run_id)

    def on_chain_start(self, serialized: Any, inputs: Any, **event: Any) -> None:
        self.enter(**event)

    def on_tool_start(self, serialized: Any, input_str: str, **event: Any) -> None:
        self.enter(**event)

    def on_retriever_start(self, serialized: Any, query: str, **event: Any) -> None:
        self.enter(**event)
        self._retrievers.add(event["run_id"])

    def on_retriever_end(self, documents: Any, *, run_id: UUID, **event: Any) -> None:
        with self._lock:
            if self._retrievers.isdisjoint(self._within.get(run_id, ())):  # An outer one may drop what an inner found.
                self.retrieved = [*(self.retrieved or ()), *documents]

    def on_chat_model_start(self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **event: Any) -> None:
        self.enter(**event)
        run_id, metadata = event["run_id"], event.get("metadata") or {}
        recorded = RecordedCall(run_id, None, metadata.get(MARK), self._within[run_id], next(self._clock))
        recorded.model = metadata.get("ls_model_name") or ((serialized or {}).get("id") or [None])[-1]
        recorded.provider, recorded.is_booking = metadata.get("ls_provider"), BOOKING in metadata
        with self._lock:
            self._calls[run_id] = recorded
        # Last, so that if this raises the call is on record as unknown, and no earlier one is judged in its place.
        recorded.call = None if recorded.is_booking else self._models.rebuild(serialized, messages[0], **event)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **event: Any) -> None:
        first = next((generation for choices in response.generations for generation in choices), None)
        self._end(run_id, first.message if isinstance(first, ChatGeneration) else None)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **event: Any) -> None:
        self._end(run_id, None, error)

    def _end(self, run_id: UUID, reply: BaseMessage | None, error: BaseException | None = None) -> None:
        if recorded := self._calls.get(run_id):
            recorded.ended, recorded.reply, recorded.error = next(self._clock), reply, error
            recorded.seconds = time.monotonic() - recorded.began

    def call_of(self, run_id: UUID) -> RecordedCall | None:
        return self._calls.get(run_id)

    def spent(self, *, bookings_only: bool = False) -> list[Spent]:
        with self._lock:
            calls = [call for call in self._calls.values() if call.is_booking or not bookings_only]
        return [Spent(call.model, call.provider, call.reply) for call in calls if call.reply]

    def raised(self, error: BaseException) -> bool:
        with self._lock:
            return any(call.error is error for call in self._calls.values())

    def candidates(self, *, known_only: bool) -> list[RecordedCall]:
        """The last marked call, or with no mark the last call. There are several where no one is the last."""
        with self._lock:
            calls = [call for call in self._calls.values() if not call.is_booking]
        calls = [call for call in calls if call.mark] or [call for call in calls if call.call or not known_only]
        return [call for call in calls if not any(self._follows(later, call) for later in reversed(calls))]

    def _follows(self, later: RecordedCall, earlier: RecordedCall) -> bool:
        if later.mark != earlier.mark or earlier.ended is None or later.started < earlier.ended:
            return False
        # Branches that happened to run in turn are still side by side.
        shared = next((run for run in later.within if run in earlier.within), None)
        return shared is None or shared not in self._forks
