"""Serves chat completions in place of a draft."""

from typing import Any

from sar_guard.backends.chat_completions import Json
from sar_guard.backends.reply import Reply
from sar_guard.backends.target import Target, TargetCall
from sar_guard.core.waiting import Steps
from sar_guard.engine.act import Outlet
from sar_guard.wire import completions
from sar_guard.wire.chat_call import ChatCall


class CompletionOutlet(Outlet):
    takes_text = True

    def __init__(self, call: ChatCall, completion: Json | None, reply: Reply | None) -> None:
        self.input, self.draft = call.body, completion
        self._call, self._reply = call, reply

    @property
    def prose(self) -> str | None:
        is_prose = self._reply and not self._reply.tool_calls and self._call.response_format() is None
        return self._reply.text if self._reply and is_prose else None

    def from_text(self, text: str) -> Json:
        # A sentence is no structure and no tool call, and `refusal` is where clients look for why none came.
        has_a_schema = self._call.response_format() is not None
        refusal = text if has_a_schema or self._call.must_call_a_tool() else None
        return self._saying(content=None if has_a_schema else text, refusal=refusal)

    def from_custom(self, value: Any) -> Json:
        if isinstance(value, str):
            return self._saying(content=value)
        completion = value.to_dict(mode="json") if hasattr(value, "to_dict") else value
        if not isinstance(completion, dict) or not completion.get("choices"):
            raise TypeError(f"the action returned a {type(value).__name__}, not a string or a chat completion")
        return completion

    def reroute(self, target: Target, call: TargetCall) -> Steps[Json]:
        return target.complete(self._call, call)

    def _saying(self, **said: str | None) -> Json:
        return completions.in_place_of(self.draft or {}, self._call.model_name(), said)
