"""One call to a model, as an adapter presents it: what it asked, and how it is sent again for samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from sar_guard.backends.endpoints import Caller
from sar_guard.backends.faults import Fault, read_fault
from sar_guard.backends.reply import Reply
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.registry import OTHER
from sar_guard.core.turns import Turn
from sar_guard.core.waiting import Deadline, Steps

Temperature = float | Literal["default"] | None


@dataclass(frozen=True)
class Batch:
    """One request for samples."""

    count: int
    temperature: float
    max_tokens: int | None
    seed: int
    logprobs: bool
    deadline: Deadline
    server: Server
    caller: Caller
    left_out: frozenset[str] = frozenset()
    """Settings that the server has refused."""
    alternatives: int = 1
    """For each token. One shows up invented values; and left out, llama.cpp sends 20."""


class Replies(NamedTuple):
    choices: list[Reply]
    token_usage: Mapping[str, Any] | None = None
    """That of the whole request, where each choice only repeats it."""
    warning: str | None = None


class Client(ABC):
    """The defaults suit a plain-text call to a model in this process."""

    @abstractmethod
    def turns(self) -> list[Turn]: ...

    @abstractmethod
    def ask(self, batch: Batch) -> Steps[Replies]:
        """Send the call again. Fewer choices than `batch.count` will do: the rest is asked for next."""

    def with_remark(self, remark: str) -> "Client | None":
        """The call with more words from the user at its end, so that a server's cache has all before them."""
        return None

    def forced_to_say(self, text: str) -> "Client | None":
        """The call with its reply given, where the model is in this process."""
        return None

    # What the call asked.

    def messages(self) -> Sequence[Any]:
        """In the framework's own form, for the user's `question=` and `documents=`."""
        return self.turns()

    def model_name(self) -> str | None:
        return None

    def temperature(self) -> Temperature:
        """Where it is unset, it is the server's default. None is for a model that has no such setting."""
        return None

    def made_under(self) -> dict[str, Any]:
        """Those of a profile's conditions that the call sets."""
        return {"model": self.model_name(), "answer_temperature": self.temperature()}

    def setting(self, name: str) -> Any:
        """By its name in a request for a chat completion."""
        return None

    def token_limit(self) -> object:
        return None

    def seed(self) -> object:
        return None

    def stops(self) -> Sequence[str]:
        return ()

    def tools(self) -> Sequence[Any]:
        return ()

    def answer_tools(self, called: Iterable[str]) -> list[str]:
        """Those of the tools that only stand for the answer's structure."""
        return []

    def forces_tokens(self) -> bool:
        """Whether it asks for a structure."""
        return False

    def has_a_grammar(self) -> bool:
        """Whether the server rules tokens out, for a structure or for a tool call."""
        return False

    def must_call_a_tool(self) -> bool:
        return bool(self.tools()) and self.setting("tool_choice") not in (None, "auto", "none")

    def echoed(self) -> str:
        """The start of an answer that the app wrote itself, where the server repeats it."""
        turns = self.turns() if self.setting("echo") else []
        return turns[-1].text if turns and turns[-1].role == "ai" else ""

    def schema(self) -> Mapping[str, Any] | None:
        return None

    def snapshot(self) -> Self:
        """For a later judgement, when the application has gone on to change its history."""
        return self

    # Where it goes.

    def url(self) -> str | None:
        return None

    def address(self) -> str:
        """Calls to one address share a limit on requests."""
        return self.url() or type(self).__name__

    def known_server(self) -> Server | None:
        """None has it found out, from a reply or from `list_models`."""
        return OTHER

    def list_models(self, deadline: Deadline) -> Steps[object]:
        """The reply to `GET /models`."""
        raise NotImplementedError

    def check(self, *, logprobs: bool) -> None:  # noqa: B027
        """Refuse, with a `ValueError`, a model that cannot be sampled."""

    def logprobs_cure(self, server: Server) -> str:
        return server.logprobs_cure if self.url() else "set logprobs=True on the model, on a server that returns them"

    def optional_settings(self, server: Server) -> list[frozenset[str]]:
        """What a request for samples can do without, the most harmless first."""
        return []

    def shares_work_with_the_answer(self) -> bool:
        """Whether samples cost less beside the answer than after it, whatever the server."""
        return False

    def secrets(self) -> list[str]:
        """What no error may repeat."""
        return []

    def read_fault(self, error: Exception, texts: Iterable[str] = ()) -> Fault:
        parses_output = bool(self.tools()) or self.forces_tokens()
        return read_fault(error, self.secrets(), texts, remote=self.url() is not None, parses_output=parses_output)


class SecondModel(NamedTuple):
    name: str
    same_call: Callable[[Client], Client]
    """The first model's conversation, as a call to this one."""


def without(settings: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in names}
