"""What a guard can do with an uncertain answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from langchain_core.exceptions import ModelError

from sar_guard.records import Verdict

if TYPE_CHECKING:
    from langchain_core.runnables import Runnable


@dataclass(frozen=True)
class Flag:
    """Serve the answer, and say in its verdict that it is uncertain."""


@dataclass(frozen=True)
class Abstain:
    """Serve `text` in place of the answer. Where the caller expects a structure, raise instead."""

    text: str = "I don't know."

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError("Abstain takes a string; to serve another value, pass a function as the action")


@dataclass(frozen=True)
class Reroute:
    """Serve the answer of another model or chain, which may itself be guarded."""

    runnable: "Runnable[Any, Any]"

    def __post_init__(self) -> None:
        from langchain_core.runnables import Runnable

        if not isinstance(self.runnable, Runnable):
            raise TypeError(f"Reroute takes a chat model or another Runnable, not {type(self.runnable).__name__}")


@dataclass(frozen=True)
class Raise:
    """Raise `UncertainAnswerError` in place of the answer."""


@dataclass(frozen=True)
class Review:
    """Pause an agent until a person approves, edits or rejects the answer. It needs `guard.middleware()`.

    `placeholder` stands in the messages meanwhile, and `rejection` is served if the answer is rejected.
    """

    placeholder: str = "This answer is waiting for review."
    rejection: str = Abstain.text

    def __post_init__(self) -> None:
        if not isinstance(self.placeholder, str) or not isinstance(self.rejection, str):
            raise TypeError("Review takes strings")


@dataclass(frozen=True)
class UncertainAnswer:
    """What an action of your own is given.

    Around a chat model, `input` is its messages and `draft` its reply. Around a chain, they are the
    chain's input and output. If the server is down, `draft` is None.
    """

    input: Any
    draft: Any
    verdict: Verdict


class UncertainAnswerError(ModelError):
    """An answer was withheld. `verdict` says why, and holds nothing of the answer."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    def __str__(self) -> str:
        verdict = self.verdict
        if verdict.confidence is None:
            return f"the answer could not be scored: {verdict.reason}"
        return f"the answer's confidence, {verdict.confidence:.3f}, is below the threshold {verdict.threshold}"


Action = Flag | Abstain | Reroute | Raise | Review | Callable[[UncertainAnswer], Any]

_NAMES: dict[type, str] = {Flag: "flag", Abstain: "abstain", Reroute: "reroute", Raise: "raise", Review: "review"}


def action_name(action: Action | None) -> str:
    if action is None:
        return "pass"
    return next((name for kind, name in _NAMES.items() if isinstance(action, kind)), "custom")


def checked_action(keyword: str, action: Action) -> Action:
    if isinstance(action, type) and action in _NAMES:
        raise TypeError(f"{keyword} takes {action.__name__}(...), not the class {action.__name__}")
    if not isinstance(action, tuple(_NAMES)) and not callable(action):
        raise TypeError(
            f"{keyword} must be Flag(), Abstain(), Reroute(runnable), Raise(), Review() or a function,"
            f" not a {type(action).__name__}"
        )
    return action
