"""What a guard can do with an uncertain answer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Protocol, runtime_checkable

from sar_guard.backends.target import Target
from sar_guard.core.openai_clients import is_openai_client
from sar_guard.core.records import Verdict


@runtime_checkable
class Invocable(Protocol):
    """A chat model or a chain, as far as the core knows one."""

    def invoke(self, input: Any) -> Any: ...

    async def ainvoke(self, input: Any) -> Any: ...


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
    """Serve the answer of another model or chain, which may itself be guarded.

    Args:
        runnable: A LangChain model or chain. For a guarded `openai` client it may be such a client too.
        model: The name to ask an `openai` client for. By default it is the one in the call.
        in_shadow: In shadow mode, the share of the judged calls that the target is asked too, in the background and
            whatever their verdict. Its answers go to the log alone. Outside shadow mode this plays no part.
    """

    runnable: Any
    model: str | None = field(default=None, kw_only=True)
    in_shadow: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        is_a_client = is_openai_client(self.runnable)
        if not (is_a_client or isinstance(self.runnable, Invocable | Target)) or isinstance(self.runnable, type):
            raise TypeError(
                "Reroute takes a chat model or another Runnable, or an openai client,"
                f" not {type(self.runnable).__name__}"
            )
        if self.model is not None and not (is_a_client and isinstance(self.model, str)):
            raise TypeError("model is the name to ask an openai client for; any other target has its own")
        share: object = self.in_shadow
        if isinstance(share, bool) or not isinstance(share, Real):
            raise TypeError(f"in_shadow must be the share of judged calls to ask, such as 0.5, not {share!r}")
        if not 0 <= float(share) <= 1:
            raise ValueError(f"in_shadow must be from 0 to 1, not {share}")


@dataclass(frozen=True)
class Raise:
    """Raise `UncertainAnswerError` in place of the answer."""


@dataclass(frozen=True)
class Review:
    """Pause an agent until a person approves, edits or rejects the answer or tool call. It needs `guard.middleware()`.

    `placeholder` stands in the messages meanwhile, and `rejection` is served if the answer is rejected.
    """

    placeholder: str = "This answer is waiting for review."
    rejection: str = Abstain.text

    def __post_init__(self) -> None:
        if not isinstance(self.placeholder, str) or not isinstance(self.rejection, str):
            raise TypeError("Review takes strings")


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    """An action that makes a better answer out of the draft or the samples. Where it cannot, `otherwise` acts."""

    otherwise: "Action" = field(default_factory=Abstain)

    def __post_init__(self) -> None:
        if isinstance(checked_action("otherwise", self.otherwise), Review | Rewrite):
            raise TypeError("otherwise must be Flag(), Abstain(), Reroute(runnable), Raise() or a function")


@dataclass(frozen=True)
class Trim(Rewrite):
    """Serve the answer without its weak sentences. If none is left, `otherwise` acts, by default `Abstain()`."""


@dataclass(frozen=True)
class Mark(Rewrite):
    """Serve the answer with `before` and `after` around each weak sentence."""

    before: str = ""
    after: str = " [unsure]"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.before, str) or not isinstance(self.after, str) or not self.before + self.after:
            raise TypeError("Mark takes two strings, which must not both be empty")


@dataclass(frozen=True)
class Clarify(Rewrite):
    """Where the samples split between two to `most` answers, serve `text` and a list of them. Else `otherwise` acts."""

    text: str = "I am not sure. It may be one of these:"
    most: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.text, str) or type(self.most) is not int or self.most < 2:
            raise TypeError("Clarify takes a string, and a whole number from 2")


@dataclass(frozen=True)
class Consensus(Rewrite):
    """Where most samples agree against the draft, serve their answer if it passes the guard. Else `otherwise` acts."""


@dataclass(frozen=True)
class UncertainAnswer:
    """What an action of your own is given.

    Around a chat model, `input` is its messages and `draft` its reply. Around a chain, they are the
    chain's input and output. Around an `openai` client, they are the JSON of a chat completion and of its request.
    If the server is down, `draft` is None.
    """

    input: Any
    draft: Any
    verdict: Verdict


class UncertainAnswerError(Exception):
    """An answer was withheld. `verdict` says why, and holds nothing of the answer.

    What a LangChain call raises is also a `ModelError`, which LangChain's retries leave alone.
    """

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    def __str__(self) -> str:
        verdict = self.verdict
        if verdict.confidence is None:
            return f"the answer could not be scored: {verdict.reason}"
        if verdict.reason:
            return f"the answer was withheld: {verdict.reason}"
        weak = f"; weak fields: {', '.join(verdict.weak_fields)}" if verdict.weak_fields else ""
        return f"the answer's confidence, {verdict.confidence:.3f}, is below the threshold {verdict.threshold}{weak}"


Action = Flag | Abstain | Reroute | Raise | Review | Rewrite | Callable[[UncertainAnswer], Any]

_NAMES: dict[type, str] = {Flag: "flag", Abstain: "abstain", Reroute: "reroute", Raise: "raise", Review: "review"}
_NAMES |= {Trim: "trim", Mark: "mark", Clarify: "clarify", Consensus: "consensus"}


def action_name(action: Action | None) -> str:
    if action is None:
        return "pass"
    return next((name for kind, name in _NAMES.items() if isinstance(action, kind)), "custom")


def checked_action(keyword: str, action: Action) -> Action:
    if isinstance(action, type) and action in _NAMES:
        raise TypeError(f"{keyword} takes {action.__name__}(...), not the class {action.__name__}")
    if not isinstance(action, tuple(_NAMES)) and not callable(action):
        raise TypeError(
            f"{keyword} must be Flag(), Abstain(), Reroute(runnable), Raise(), another of the actions or a function,"
            f" not a {type(action).__name__}"
        )
    return action
