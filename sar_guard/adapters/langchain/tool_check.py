"""Judges a turn's tool calls inside a wrapped chain, between the model's reply and the step that would run them."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import ModelError

from sar_guard.adapters.langchain.call_log import CallLog, RecordedCall
from sar_guard.adapters.langchain.messages import tool_calls_of
from sar_guard.engine.judgement import Judgement
from sar_guard.policy.actions import Flag


class StoppedError(ModelError):
    """As a `ModelError`, LangChain's retries leave it alone."""


class ToolCheck(BaseCallbackHandler):
    """An async run calls it in a thread."""

    raise_error = True

    def __init__(self, log: CallLog, judge: Callable[[RecordedCall], Judgement]) -> None:
        self._log, self._judge = log, judge
        self.passed: dict[UUID, Judgement] = {}
        self.stopped: tuple[Judgement, RecordedCall] | None = None

    def on_llm_end(self, response: Any, *, run_id: UUID, **event: Any) -> None:
        self._log.on_llm_end(response, run_id=run_id)  # Handlers are called in no fixed order.
        recorded = self._log.call_of(run_id)
        if not self.stopped and recorded and recorded.reply and tool_calls_of(recorded.reply):
            judgement = self._judge(recorded)
            if judgement.action is None or isinstance(judgement.action, Flag):
                self.passed[run_id] = judgement
            else:
                self.stopped = judgement, recorded
        self._stay_stopped()

    def on_tool_start(self, serialized: Any, input_str: str, **event: Any) -> None:
        self._stay_stopped()

    def _stay_stopped(self) -> None:
        """The chain may catch the error, and try again or go on."""
        if self.stopped:
            raise StoppedError("the guard stopped a tool call")
