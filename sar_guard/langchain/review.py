"""Middleware that holds an uncertain answer for a person.

The pause comes after the model's step. Inside it, a resume would call the model again, and the user would get
another text than the one that was approved.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, NotRequired
from uuid import uuid4

from langchain.agents.middleware import AgentState, ExtendedModelResponse, ModelRequest
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.types import Command, interrupt

from sar_guard.langchain.acting import withheld
from sar_guard.langchain.messages import in_place_of, with_verdict
from sar_guard.langchain.middleware import GuardMiddleware, guarded
from sar_guard.policy.actions import Action, Review, UncertainAnswer
from sar_guard.records import Verdict

_HOW_TO_RESUME = 'resume with {"decision": "approve"}, {"decision": "reject"} or {"decision": "edit", "text": "..."}'


class _State(AgentState[Any]):
    sar_held: NotRequired[Annotated[dict[str, str] | None, PrivateStateAttr]]


@dataclass(frozen=True, kw_only=True)
class _Holding(Review):
    """One call's `Review`, as an action that keeps the draft and serves the placeholder."""

    held: dict[str, str]

    def __call__(self, answer: UncertainAnswer) -> str:
        self.held.update(
            draft=str(answer.draft.text), rejection=self.rejection, verdict=withheld(answer.verdict).model_dump_json()
        )
        return self.placeholder


class ReviewMiddleware(GuardMiddleware):
    state_schema = _State

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        held: dict[str, str] = {}
        return _with_held(handler(self._holding(request, held)), held)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]) -> Any:
        held: dict[str, str] = {}
        return _with_held(await handler(self._holding(request, held)), held)

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        """A new question ends a review that was left open."""
        return {"sar_held": None} if state.get("sar_held") else None

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self.before_agent(state, runtime)

    def after_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        if not (held := state.get("sar_held")):
            return None
        # Not by its id or its verdict, as other middleware may have rebuilt it.
        placeholder = next(message for message in reversed(state["messages"]) if isinstance(message, AIMessage))
        verdict = Verdict.model_validate_json(held["verdict"])
        asked = {"draft": held["draft"], "verdict": verdict.model_dump(mode="json")}
        reply = interrupt(asked)
        while not (decided := _decided(reply, held, verdict)):  # To raise here would lose the draft for good.
            reply = interrupt(asked | {"problem": _HOW_TO_RESUME})
        # An edit under the placeholder's id would be saved, but never streamed.
        served = in_place_of(placeholder, decided[0]).model_copy(update={"id": str(uuid4()), "name": placeholder.name})
        return {"messages": [RemoveMessage(str(placeholder.id)), with_verdict(served, decided[1])], "sar_held": None}

    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self.after_model(state, runtime)

    def _holding(self, request: ModelRequest[Any], held: dict[str, str]) -> ModelRequest[Any]:
        def hold(action: Action) -> Action:
            return _Holding(action.placeholder, action.rejection, held=held) if isinstance(action, Review) else action

        settings = self._pipeline.settings
        return guarded(
            request, replace(self._pipeline, settings=replace(settings, policy=settings.policy.swapping(hold)))
        )


def _with_held(response: Any, held: dict[str, str]) -> Any:
    return ExtendedModelResponse(response, Command(update={"sar_held": held or None}))


def _decided(reply: object, held: Mapping[str, str], verdict: Verdict) -> tuple[str, Verdict] | None:
    """The text to serve, and the verdict that describes it."""
    match reply:
        case {"decision": "approve", **rest} if "text" not in rest:
            return held["draft"], _noting(verdict, "a person approved the answer")
        case {"decision": "reject"}:
            return held["rejection"], _noting(verdict, "a person rejected the answer")
        case {"decision": "edit", "text": str(text)} if text.strip():
            fields: dict[str, Any] = {"action": "review", "estimator": verdict.estimator, "previous": verdict}
            return text, Verdict(status="skipped", reason="a person edited the answer", **fields)
    return None


def _noting(verdict: Verdict, decision: str) -> Verdict:
    return verdict.model_copy(update={"reason": "; ".join(filter(None, [decision, verdict.reason]))})
