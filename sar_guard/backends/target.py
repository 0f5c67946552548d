"""A reroute target, as an adapter presents it, and what became of one call to it."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from sar_guard.backends.chat_completions import Json
from sar_guard.backends.client import Client
from sar_guard.core.records import Usage, Verdict
from sar_guard.core.waiting import Deadline, Steps


@dataclass
class TargetCall:
    """An adapter fills it in as the call goes on, so that an error loses nothing of what was known."""

    model: str | None = None
    """The one that wrote the answer. In a cascade that is the last."""
    usage: Usage | None = None
    answer: str | None = None
    """What the target gave out, and never a draft that a guard inside it withheld."""
    verdict: Verdict | None = None
    """Its own, if it is guarded."""
    began: float = field(default_factory=time.monotonic)
    ended: float | None = None
    """Set where more work follows the target's own."""


class Target(ABC):
    runnable: Any
    """What the user gave to `Reroute`."""

    @property
    @abstractmethod
    def name(self) -> str | None:
        """That of the model which is asked first. None where only a call can tell."""

    @abstractmethod
    def ask_unseen(self, client: Client, call: TargetCall, deadline: Deadline) -> Steps[None]:
        """Send it the client's call, where the application sees nothing of that and nothing acts on the reply."""

    @abstractmethod
    def complete(self, client: Client, call: TargetCall, deadline: Deadline | None = None) -> Steps[Json]:
        """Its answer to a call that was made in OpenAI's wire format, as a chat completion."""

    def check_unseen(self) -> None:  # noqa: B027
        """Refuse, with a `ValueError`, a target for which `ask_unseen` cannot keep its word."""

    def secrets(self) -> list[str]:
        """What no error may repeat."""
        return []
