"""Middleware that holds an uncertain answer for a person.

The pause comes after the model's step. Inside it, a resume would call the model again, and the user would get
another text than the one that was approved.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict
from uuid import uuid4

from langchain.agents.middleware import ExtendedModelResponse, ModelRequest
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, RemoveMessage, ToolCall
from langchain_core.messages.tool import tool_call
from langgraph.config import get_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.types import Command, interrupt

from sar_guard.adapters.langchain import held_call
from sar_guard.adapters.langchain.isolation import current_call
from sar_guard.adapters.langchain.messages import in_place_of, with_verdict
from sar_guard.adapters.langchain.middleware import GuardMiddleware, guarded
from sar_guard.backends.reply import calls_as_text
from sar_guard.core.records import Decision, Verdict
from sar_guard.core.waiting import Steps, Wait, arun, run
from sar_guard.engine.act import withheld
from sar_guard.policy.actions import Action, Review, UncertainAnswer

_HOW_TO_RESUME = 'resume with {"decision": "approve"}, {"decision": "reject"} or {"decision": "edit", "text": "..."}'
_HOW_TO_EDIT_CALLS = ', or {"decision": "edit", "tool_calls": [{"name": "...", "args": {...}}]}'
_HELD = "sar_held"
_REASONS: dict[Decision, str] = {
    "approve": "a person approved the answer",
    "edit": "a person edited the answer",
    "reject": "a person rejected the answer",
}


@cache
def _state_with(key: str) -> Any:
    make: Any = TypedDict
    return make("State", {key: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]})


class _Decided(NamedTuple):
    decision: Decision
    text: str
    tool_calls: list[Any]
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class _Holding(Review):
    """One call's `Review`, as an action that keeps the draft and serves the placeholder."""

    held: dict[str, Any]

    def __call__(self, answer: UncertainAnswer) -> str:
        if (inner := answer.verdict.previous) and inner.action == "review":
            return str(answer.draft.text)  # Another guard holds the answer, and this is its placeholder.
        self.held.update(
            draft=str(answer.draft.text), rejection=self.rejection, verdict=withheld(answer.verdict).model_dump_json()
        )
        self.held["tool_calls"] = answer.draft.tool_calls
        if origin := current_call.get():
            self.held["call"] = held_call.stored(origin)
        return self.placeholder


class ReviewMiddleware(GuardMiddleware):
    state_schema = _state_with(_HELD)

    def _join(self, agent: Mapping[str, Any]) -> None:
        super()._join(agent)
        self.state_schema = _state_with(self._key)
        # In a run this cannot be told: the checkpointer of a graph around the agent shows in its place.
        if agent.get("checkpointer") is False and not self._engine.shadow:
            raise ValueError(
                "Review() pauses the agent, and with checkpointer=False a resume would ask the model anew;"
                " leave that out, and the agent uses the checkpointer of the graph around it"
            )

    @property
    def _key(self) -> str:
        """Of what this guard holds, in the agent's state."""
        return self._numbered(_HELD)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        held: dict[str, Any] = {}
        return self._with_held(handler(self._holding(request, held)), held)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]) -> Any:
        held: dict[str, Any] = {}
        return self._with_held(await handler(self._holding(request, held)), held)

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        """A new question ends a review that was left open."""
        if not self._engine.shadow:  # In shadow mode nothing pauses.
            _check_it_can_resume()
        return {self._key: None} if state.get(self._key) else None

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self.before_agent(state, runtime)

    def after_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return run(self._review(state))

    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await arun(self._review(state))

    def _review(self, state: Any) -> Steps[dict[str, Any] | None]:
        if not (held := state.get(self._key)):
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
        if self._engine.reporter.sinks:
            yield from self._report(decided, verdict, held)
        return {"messages": [RemoveMessage(str(placeholder.id)), served], self._key: None}

    def _report(self, decided: _Decided, reviewed: Verdict, held: Mapping[str, Any]) -> Wait[None]:
        origin, decision = held_call.restored(held.get("call")), decided.decision
        if decision != "reject":
            origin.answer, origin.tool_calls = decided.text, calls_as_text(decided.tool_calls)
        about: dict[str, Any] = {"estimator": reviewed.estimator, "decision": decision, "reviewed_id": reviewed.id}
        verdict = Verdict(status="skipped", action="review", reason=_REASONS[decision], **about)
        return Wait(partial(self._engine.reporter.send_decision, verdict, origin))

    def _with_held(self, response: Any, held: dict[str, Any]) -> Any:
        return ExtendedModelResponse(response, Command(update={self._key: held or None}))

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


def _decided(reply: object, held: Mapping[str, Any], verdict: Verdict) -> _Decided | None:
    fields: dict[str, Any] = {"action": "review", "estimator": verdict.estimator, "previous": verdict}
    edited = Verdict(status="skipped", reason=_REASONS["edit"], **fields)
    calls = held.get("tool_calls") or []
    match reply:
        case {"decision": "approve", **rest} if not rest.keys() & {"text", "tool_calls"}:
            return _Decided("approve", held["draft"], calls, _noting(verdict, _REASONS["approve"]))
        case {"decision": "reject"}:
            return _Decided("reject", held["rejection"], [], _noting(verdict, _REASONS["reject"]))
        case {"decision": "edit", "tool_calls": [*given], **rest} if calls and "text" not in rest:
            written = [_call_of(each, [call["id"] for call in calls][index:]) for index, each in enumerate(given)]
            return _Decided("edit", "", written, edited) if written and all(written) else None
        case {"decision": "edit", "text": str(text), **rest} if text.strip() and "tool_calls" not in rest:
            return _Decided("edit", text, [], edited)
    return None


def _call_of(given: object, ids: list[str]) -> ToolCall | None:
    match given:
        case {"name": str(name), "args": dict(arguments)}:
            return tool_call(name=name, args=arguments, id=ids[0] if ids else uuid4().hex)
    return None


def _noting(verdict: Verdict, decision: str) -> Verdict:
    return verdict.model_copy(update={"reason": "; ".join(filter(None, [decision, verdict.reason]))})
