"""A model on an OpenAI-compatible server, as a reroute target or for a second opinion."""

import time
from abc import abstractmethod

from sar_guard.backends.chat_completions import Json
from sar_guard.backends.client import Client, SecondModel, without
from sar_guard.backends.target import Target, TargetCall
from sar_guard.core.errors import ScoringError
from sar_guard.core.turns import as_messages
from sar_guard.core.verdict_of import get_verdict
from sar_guard.core.waiting import Deadline, Steps
from sar_guard.wire.chat_call import ChatCall
from sar_guard.wire.link import Link


class LinkedModel(Target):
    model: str | None
    """None keeps the name that the call gave."""

    @abstractmethod
    def link_beside(self, first: Link | None) -> Link:
        """The way to it, given the way that the guarded call took."""

    @property
    def name(self) -> str | None:
        return self.model

    def complete(self, client: Client, call: TargetCall, deadline: Deadline | None = None) -> Steps[Json]:
        if not isinstance(client, ChatCall):
            raise ScoringError("a LangChain call can be rerouted only to a LangChain model, such as ChatOpenAI")
        asked = self._asked(client.link, client.body)
        call.model = asked.model_name()
        completion, reply = yield from asked.complete(deadline)
        call.usage, call.answer, call.ended = reply.usage, reply.with_its_calls, time.monotonic()
        if (verdict := get_verdict(completion)) and verdict.action == "reroute":
            call.model = verdict.target_model
        call.verdict = verdict
        return without(completion, "sar")

    def ask_unseen(self, client: Client, call: TargetCall, deadline: Deadline) -> Steps[None]:
        yield from self.complete(client, call, deadline)

    def as_second_model(self) -> SecondModel:
        if not self.model:
            raise ValueError("a second opinion needs the name of its model")

        def same_call(first: Client) -> Client:
            if isinstance(first, ChatCall):
                return self._asked(first.link, {"messages": first.body["messages"]})
            return self._asked(None, {"messages": as_messages(first.turns())})

        return SecondModel(self.model, same_call)

    def _asked(self, first: Link | None, body: Json) -> ChatCall:
        return ChatCall(self.link_beside(first), body | ({"model": self.model} if self.model else {}))
