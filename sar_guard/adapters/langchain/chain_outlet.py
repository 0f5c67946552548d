"""Serves a chain's own kind of output in place of its draft."""

from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableSequence

from sar_guard.adapters.langchain.call_log import MARK, CallLog, RecordedCall
from sar_guard.adapters.langchain.chain_parts import acts_as_chat_model, find_models, unbind
from sar_guard.adapters.langchain.errors import UncertainAnswerError
from sar_guard.adapters.langchain.messages import in_place_of, tool_calls_of
from sar_guard.adapters.langchain.reroute import ask_model, ask_runnable
from sar_guard.backends.target import Target, TargetCall
from sar_guard.core.waiting import Steps, Wait
from sar_guard.engine.act import Outlet
from sar_guard.engine.settings import CALL_KEYS


class ChainOutlet(Outlet):
    error = UncertainAnswerError

    def __init__(
        self, chain: Runnable[Any, Any], value: Any, output: Any, judged: RecordedCall | None, config: RunnableConfig
    ) -> None:
        self.input = value
        self.draft = output
        self._chain = chain
        self._judged = judged
        # A threshold is set for one model, so this call's settings are not the target's.
        configurable = {**config.get("configurable", {}), **dict.fromkeys(CALL_KEYS)}
        self._config: RunnableConfig = {**config, "configurable": configurable}
        # With no output to go by, the last step tells.
        last = self._steps()[-1]
        self._gives_message = acts_as_chat_model(last) if output is None else isinstance(output, BaseMessage)
        self._gives_string = last.OutputType is str if output is None else isinstance(output, str)

    @property
    def takes_text(self) -> bool:
        return self._gives_string or self._gives_message

    @property
    def prose(self) -> str | None:
        reply = self._judged.reply if self._judged and self._is_the_reply_itself() else None
        return None if reply is None or tool_calls_of(reply) else str(reply.text)

    def from_text(self, text: str) -> Any:
        return in_place_of(self.draft, text) if self._gives_message else text

    def from_custom(self, value: Any) -> Any:
        """A string and a message each stand in for the other, so that the chain's output keeps its type."""
        if isinstance(value, BaseMessage) and self._gives_string:
            return str(value.text)
        return self.from_text(value) if isinstance(value, str) else value

    def reroute(self, chosen: Target, call: TargetCall) -> Steps[Any]:
        """A chat model takes the judged model's place. Any other target takes the whole chain's."""
        target, judged = chosen.runnable, self._judged.call if self._judged else None
        if not judged or not acts_as_chat_model(target):
            return self.from_custom((yield from ask_runnable(target, self.input, self._config, CallLog(), call)))
        rest = self._steps_after_the_model()
        if rest is None and not self._is_the_reply_itself():
            raise TypeError(
                "this chain reshapes its model's reply in a way that cannot be repeated for another model;"
                " reroute to a whole chain, or guard the model inside the chain"
            )
        reply = yield from ask_model(target, judged, self._config, CallLog(), call)
        output = self.from_custom(reply) if rest is None else reply
        for step in rest or ():
            output = yield from self._run(step, output)
        return output

    def _run(self, step: Runnable[Any, Any], value: Any) -> Wait[Any]:
        return Wait(lambda: step.invoke(value, self._config), lambda: step.ainvoke(value, self._config))

    def _is_the_reply_itself(self) -> bool:
        reply = self._judged.reply if self._judged else None
        text = self.draft.text if isinstance(self.draft, BaseMessage) else self.draft
        return reply is not None and isinstance(text, str) and text.strip() == reply.text.strip()

    def _steps(self) -> list[Runnable[Any, Any]]:
        chain = unbind(self._chain).runnable
        return chain.steps if isinstance(chain, RunnableSequence) else [self._chain]

    def _steps_after_the_model(self) -> list[Runnable[Any, Any]] | None:
        """None unless the judged call is a step of its own in a sequence."""
        steps = self._steps()
        for index in reversed(range(len(steps))):
            if self._made_the_call(steps[index]):
                return list(steps[index + 1 :]) if acts_as_chat_model(steps[index]) else None
        return None

    def _made_the_call(self, step: Runnable[Any, Any]) -> bool:
        assert self._judged
        assert self._judged.call
        for found in find_models(step):
            marks = [binding.config.get("metadata", {}).get(MARK) for binding in found.bindings]
            if found.runnable is self._judged.call.model and (not self._judged.mark or self._judged.mark in marks):
                return True
        return False
