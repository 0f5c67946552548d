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
    """Serve the answer as it is. Its verdict says `uncertain`, and your app decides what to do."""


@dataclass(frozen=True)
class Abstain:
    """Serve a fixed text in place of the answer.

    If the caller expects a structure, a sentence would not parse, so `UncertainAnswerError` is raised instead.

    Args:
        text: What to serve.
    """

    text: str = "I don't know."

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError("Abstain takes a string; to serve another value, pass a function as the action")


@dataclass(frozen=True)
class Reroute:
    """Serve the answer of another model or chain, which is called the target.

    A chat model gets the call's messages, stop strings, tools and schema, and keeps its other settings. In a wrapped
    chain it takes the judged model's place, and the later steps run again on its reply. Any other target gets what the
    wrapper got.

    The verdict describes the text that is served. So it is the target's own if the target is guarded, and else
    `skipped`. Its `previous` is the verdict that caused the reroute.

    Args:
        runnable: The target, a LangChain model or chain. For a guarded `openai` client it may be such a client too.
        model: The model to ask an `openai` client for. By default it is the one in the call.
        in_shadow: In shadow mode, the share of the judged calls for which the target is asked too, whatever their
            verdict. Its answers go only to the log, where `calibrate` can use them. The target must then be a chat
            model, and only one `Reroute` of a guard can have this. It is 0 by default, since the target may cost money.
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
    """Serve nothing: the call raises `UncertainAnswerError`."""


@dataclass(frozen=True)
class Review:
    """Pause an agent until a person approves, edits or rejects the answer or the tool call.

    It needs `guard.middleware()`, and an agent with a checkpointer.

    Args:
        placeholder: What the user sees during the pause.
        rejection: What is served if the person rejects the answer.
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
    """Serve the answer without its weak sentences, which are those below the threshold.

    Args:
        otherwise: The action to take if no sentence is left. The default is `Abstain()`. It may also be `Flag`,
            `Reroute`, `Raise` or a function.
    """


@dataclass(frozen=True)
class Mark(Rewrite):
    """Serve the answer with a mark on each weak sentence, which is one below the threshold.

    Args:
        before: The text to put before such a sentence.
        after: The text to put after it.
        otherwise: The action to take if the answer has no text to mark. The default is `Abstain()`. It may also be
            `Flag`, `Reroute`, `Raise` or a function.
    """

    before: str = ""
    after: str = " [unsure]"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.before, str) or not isinstance(self.after, str) or not self.before + self.after:
            raise TypeError("Mark takes two strings, which must not both be empty")


@dataclass(frozen=True)
class Clarify(Rewrite):
    """If the model wavers between a few answers, serve a list of them for the user to choose from.

    The draft and the samples are grouped by wording, and each answer that comes up at least twice is a candidate. The
    list is served if there are at least two candidates, no more than `most`, and together they make up 80% or more of
    what the model said. The draft may be one of them.

    Args:
        text: The sentence above the list.
        most: The most answers in the list.
        otherwise: The action to take if there is no such list. The default is `Abstain()`. It may also be `Flag`,
            `Reroute`, `Raise` or a function.
    """

    text: str = "I am not sure. It may be one of these:"
    most: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.text, str) or type(self.most) is not int or self.most < 2:
            raise TypeError("Clarify takes a string, and a whole number from 2")


@dataclass(frozen=True)
class Consensus(Rewrite):
    """Serve the answer that most samples give, if it contradicts the draft and is itself confident.

    This helps when the draft was sampled at a temperature above 0. At temperature 0, the draft is usually the most
    common answer already.

    Args:
        otherwise: The action to take if there is no such answer. The default is `Abstain()`. It may also be `Flag`,
            `Reroute`, `Raise` or a function.
    """


@dataclass(frozen=True)
class UncertainAnswer:
    """What a function of yours is given, when you pass it as an action.

    Args:
        input: A chat model's messages, a chain's input, or the JSON of an `openai` client's request.
        draft: The model's reply, the chain's output, or the JSON of the chat completion. It is None if the server is
            down.
        verdict: What the guard found.
    """

    input: Any
    draft: Any
    verdict: Verdict


class UncertainAnswerError(Exception):
    """Raised in place of an answer that was withheld.

    In a LangChain call it is also a `ModelError`, so that LangChain's retries leave it alone.

    Attributes:
        verdict (Verdict): Why the answer was withheld. It holds none of the answer's text.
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
