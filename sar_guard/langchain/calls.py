"""Records the model calls of one chain run, and picks the one to judge."""

import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar
from uuid import UUID, uuid4

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.load import dumpd
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import Runnable

from sar_guard.langchain.structure import Unbound, find_models
from sar_guard.sampling.call import ModelCall

Input = TypeVar("Input")
Output = TypeVar("Output")

MARK = "sar_target"

# A handler gets the call's arguments mixed with a description of the model, so only these are replayed.
_REPLAYED = frozenset(
    {
        *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "response_format", "format"),
        *("max_tokens", "max_completion_tokens", "seed", "top_p", "presence_penalty", "frequency_penalty"),
        *("logit_bias", "reasoning", "reasoning_effort", "verbosity", "options", "keep_alive", "user"),
        *("extra_body", "extra_headers", "extra_query"),
    }
)


def mark(model: Runnable[Input, Output]) -> Runnable[Input, Output]:
    if not isinstance(model, Runnable) or not find_models(model):
        raise TypeError(f"target takes a chat model, not a {type(model).__name__}")
    return model.with_config(metadata={MARK: uuid4().hex})


class KnownModel:
    """Recognises a model's calls, though a handler is given only its description."""

    def __init__(self, unbound: Unbound) -> None:
        self.model: BaseChatModel = unbound.runnable
        self.kwargs = unbound.kwargs
        self._name = self.model._get_ls_params(**self.kwargs).get("ls_model_name")
        self._description = _comparable(dumpd(self.model))

    def made(self, serialized: Mapping[str, Any], metadata: Mapping[str, Any], *, exactly: bool) -> bool:
        """`exactly` asks for this very object or a copy, not just one with equal settings."""
        if metadata.get("ls_model_name") != self._name:
            return False
        if exactly:
            return serialized is vars(self.model).get("_serialized")
        return bool(_comparable(serialized) == self._description)


def _comparable(serialized: Mapping[str, Any]) -> Any:
    # A model that carries the guard's callback is a twin of the one that the callback was given.
    text = re.sub(r"callbacks=\[[^\]]*\](, )?", "", serialized.get("repr") or "").replace(", )", ")")
    return serialized.get("id"), serialized.get("kwargs"), text


@dataclass
class RecordedCall:
    call: ModelCall | None
    """None if the model is not a known one."""
    mark: object
    started: int
    ended: int | None = None
    reply: BaseMessage | None = None
    """None until the call ends, and if it raised."""


class CallLog(BaseCallbackHandler):
    run_inline = True

    def __init__(self, models: Sequence[KnownModel] = ()) -> None:
        self._models = models
        self._calls: dict[UUID, RecordedCall] = {}
        self._clock = count()
        self._lock = threading.Lock()

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        metadata = metadata or {}
        matches = (
            known
            for exactly in (True, False)
            for known in self._models
            if known.made(serialized, metadata, exactly=exactly)
        )
        known = next(matches, None)
        params, options = kwargs.get("invocation_params") or {}, kwargs.get("options") or {}
        call = _rebuild(known, messages[0], params, options) if known else None
        with self._lock:
            self._calls[run_id] = RecordedCall(call, metadata.get(MARK), next(self._clock))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        first = next((generation for choices in response.generations for generation in choices), None)
        self._end(run_id, first.message if isinstance(first, ChatGeneration) else None)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, None)

    def _end(self, run_id: UUID, reply: BaseMessage | None) -> None:
        with self._lock:
            if recorded := self._calls.get(run_id):
                recorded.ended, recorded.reply = next(self._clock), reply

    def candidates(self, *, known_only: bool) -> list[RecordedCall]:
        """The last marked call, or with no mark the last call. There are several where no one is the last."""
        with self._lock:
            calls = list(self._calls.values())
        if marked := [call for call in calls if call.mark]:
            marks = dict.fromkeys(str(call.mark) for call in marked)
            return [last for mark in marks for last in _last([call for call in marked if str(call.mark) == mark])]
        return _last([call for call in calls if call.call or not known_only])


def _last(calls: list[RecordedCall]) -> list[RecordedCall]:
    return [call for call in calls if call.ended is None or call.ended > calls[-1].started]


def _rebuild(
    known: KnownModel, messages: list[BaseMessage], params: Mapping[str, Any], options: Mapping[str, Any]
) -> ModelCall:
    kwargs = {name: value for name, value in params.items() if name in _REPLAYED and value is not None}
    if "model" in known.kwargs:
        kwargs["model"] = known.kwargs["model"]
    structured = bool(options.get("ls_structured_output_format"))
    return ModelCall(known.model, messages, options.get("stop"), kwargs, structured)
