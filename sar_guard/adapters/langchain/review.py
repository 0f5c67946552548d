"""Middleware that holds an uncertain answer for a person.

The pause comes after the model's step. Inside it, a resume would call the model again, and the user would get
another text than the one that was approved.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, NotRequired
from uuid import uuid4

from langchain.agents.middleware import AgentState, ExtendedModelResponse, ModelRequest
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, RemoveMessage, ToolCall
from langchain_core.messages.tool import tool_call
from langgraph.config import get_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.types import Command, interrupt

from sar_guard.adapters.langchain.messages import in_place_of, with_verdict
from sar_guard.adapters.langchain.middleware import GuardMiddleware, guarded
from sar_guard.core.records import Verdict
from sar_guard.engine.act import withheld
from sar_guard.policy.actions import Action, Review, UncertainAnswer

_HOW_TO_RESUME = 'resume with {"decision": "approve"}, {"decision": "reject"} or {"decision": "edit", "text": "..."}'
_HOW_TO_EDIT_CALLS = ', or {"decision": "edit", "tool_calls": [{"name": "...", "args": {...}}]}'


class _State(AgentState[Any]):
    sar_held: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]


class _Decided(NamedTuple):
    text: str
    tool_calls: list[Any]
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class _Holding(Review):
    """One call's `Review`, as an action that keeps the draft and serves the placeholder."""

    held: dict[str, Any]

    def __call__(self, answer: UncertainAnswer) -> str:
        self.held.update(
            draft=str(answer.draft.text), rejection=self.rejection, verdict=withheld(answer.verdict).model_dump_json()
        )
        self.held["tool_calls"] = answer.draft.tool_calls
        return self.placeholder


class ReviewMiddleware(GuardMiddleware):
    state_schema = _State

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        held: dict[str, Any] = {}
        return _with_held(handler(self._holding(request, held)), held)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]) -> Any:
        held: dict[str, Any] = {}
        return _with_held(await handler(self._holding(request, held)), held)

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        """A new question ends a review that was left open."""
        if not self._engine.shadow:  # In shadow mode nothing pauses.
            _check_it_can_resume()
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
        asked |= {"tool_calls": held["tool_calls"]} if held.get("tool_calls") else {}
        reply = interrupt(asked)
        while not (decided := _decided(reply, held, verdict)):  # To raise here would lose the draft for good.
            reply = interrupt(asked | {"problem": _HOW_TO_RESUME + _HOW_TO_EDIT_CALLS * ("tool_calls" in asked)})
        # An edit under the placeholder's id would be saved, but never streamed.
        own = {"id": str(uuid4()), "name": placeholder.name, "tool_calls": decided.tool_calls}
        served = with_verdict(in_place_of(placeholder, decided.text).model_copy(update=own), decided.verdict)
        return {"messages": [RemoveMessage(str(placeholder.id)), served], "sar_held": None}

    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self.after_model(state, runtime)

    def _holding(self, request: ModelRequest[Any], held: dict[str, Any]) -> ModelRequest[Any]:
        def hold(action: Action) -> Action:
            return _Holding(action.placeholder, action.rejection, held=held) if isinstance(action, Review) else action

        settings = self._engine.settings
        return guarded(
            request, replace(self._engine, settings=replace(settings, policy=settings.policy.swapping(hold)))
        )


def _check_it_can_resume() -> None:
    """Middleware is not shown the agent, so its first run is the earliest that this can be known."""
    if not get_config().get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER):
        raise ValueError(
            "Review() pauses the agent, which cannot resume without a checkpointer; pass one, as in"
            " create_agent(..., checkpointer=InMemorySaver()), or compile the graph around the agent with one"
        )


def _with_held(response: Any, held: dict[str, Any]) -> Any:
    return ExtendedModelResponse(response, Command(update={"sar_held": held or None}))


def _decided(reply: object, held: Mapping[str, Any], verdict: Verdict) -> _Decided | None:
    fields: dict[str, Any] = {"action": "review", "estimator": verdict.estimator, "previous": verdict}
    edited = Verdict(status="skipped", reason="a person edited the answer", **fields)
    calls = held.get("tool_calls") or []
    match reply:
        case {"decision": "approve", **rest} if not rest.keys() & {"text", "tool_calls"}:
            return _Decided(held["draft"], calls, _noting(verdict, "a person approved the answer"))
        case {"decision": "reject"}:
            return _Decided(held["rejection"], [], _noting(verdict, "a person rejected the answer"))
        case {"decision": "edit", "tool_calls": [*given], **rest} if calls and "text" not in rest:
            written = [_call_of(each, [call["id"] for call in calls][index:]) for index, each in enumerate(given)]
            return _Decided("", written, edited) if written and all(written) else None
        case {"decision": "edit", "text": str(text), **rest} if text.strip() and "tool_calls" not in rest:
            return _Decided(text, [], edited)
    return None


def _call_of(given: object, ids: list[str]) -> ToolCall | None:
    match given:
        case {"name": str(name), "args": dict(arguments)}:
            return tool_call(name=name, args=arguments, id=ids[0] if ids else uuid4().hex)
    return None


def _noting(verdict: Verdict, decision: str) -> Verdict:
    return verdict.model_copy(update={"reason": "; ".join(filter(None, [decision, verdict.reason]))})
