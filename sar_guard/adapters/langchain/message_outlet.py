"""Serves messages in place of a chat model's draft."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from sar_guard.adapters.langchain.call_log import CallLog
from sar_guard.adapters.langchain.chain_parts import acts_as_chat_model
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.errors import UncertainAnswerError
from sar_guard.adapters.langchain.messages import in_place_of, tool_calls_of
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.adapters.langchain.reroute import ask_model, ask_runnable, own_handlers, with_parsed
from sar_guard.backends.target import Target, TargetCall
from sar_guard.core.waiting import Steps
from sar_guard.engine.act import Outlet


class MessageOutlet(Outlet):
    error = UncertainAnswerError

    def __init__(self, call: ModelCall, draft: BaseMessage | None) -> None:
        self.input = call.messages
        self.draft = draft
        self._call = call
        self.target_log = CallLog()
        self.target_handlers: list[object] = []

    @property
    def takes_text(self) -> bool:
        return not self._call.structured and client_of(self._call).response_format() is None

    @property
    def prose(self) -> str | None:
        return str(self.draft.text) if self.draft and self.takes_text and not tool_calls_of(self.draft) else None

    def from_text(self, text: str) -> BaseMessage:
        return in_place_of(self.draft, text)

    def from_custom(self, value: Any) -> BaseMessage:
        return self._as_message(value, "the action")

    def reroute(self, chosen: Target, call: TargetCall) -> Steps[BaseMessage]:
        target = chosen.runnable
        self.target_handlers = own_handlers(target)
        # Unseen, like the draft: the wrapper streams the reply itself, and it would otherwise show twice.
        if acts_as_chat_model(target):
            return (yield from ask_model(target, self._call, None, self.target_log, call))
        output = yield from ask_runnable(target, self._call.messages, None, self.target_log, call)
        return self._as_message(output, "the reroute target")

    def _as_message(self, value: Any, source: str) -> BaseMessage:
        if not isinstance(value, str | AIMessage):
            raise TypeError(
                f"{source} returned a {type(value).__name__}, but a chat model must serve a string or an AIMessage"
            )
        return with_parsed(self.from_text(str(value)) if isinstance(value, str) else value, self._call)
