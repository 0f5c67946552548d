"""Carries out an action. What differs between the ways in is left to an `Outlet`."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, NamedTuple

from sar_guard.core.records import Verdict
from sar_guard.core.waiting import Steps, Wait
from sar_guard.engine.engine import Engine
from sar_guard.engine.judgement import Judgement
from sar_guard.engine.rewrite import rewrite
from sar_guard.policy.actions import (
    Abstain,
    Flag,
    Raise,
    Reroute,
    Review,
    Rewrite,
    UncertainAnswer,
    UncertainAnswerError,
)


class Served(NamedTuple):
    output: Any
    verdict: Verdict


class Outlet(ABC):
    """One call's input and draft, and the form in which its caller expects an answer."""

    input: Any
    draft: Any
    error: type[UncertainAnswerError] = UncertainAnswerError

    @property
    @abstractmethod
    def takes_text(self) -> bool:
        """Whether a sentence can stand in for the draft."""

    @property
    @abstractmethod
    def prose(self) -> str | None:
        """The model's text, if that is all that the draft is."""

    @abstractmethod
    def from_text(self, text: str) -> Any: ...

    def from_custom(self, value: Any) -> Any:
        """What to serve, given what the user's function returned."""
        return self.from_text(value) if isinstance(value, str) else value

    def reroute(self, target: Any) -> Steps[tuple[Any, Verdict | None]]:
        """The target's answer, and its verdict if it is guarded."""
        raise TypeError("Reroute cannot be used through this way in")


def act(engine: Engine, judgement: Judgement, outlet: Outlet) -> Steps[Served]:
    if engine.shadow:
        return Served(outlet.draft, (yield from engine.report(judgement.verdict)))
    if isinstance(rewriting := judgement.action, Rewrite):
        hidden = judgement._replace(verdict=withheld(judgement.verdict))
        if outlet.prose and (rewritten := (yield from rewrite(engine, rewriting, hidden, outlet.prose))):
            text, verdict = rewritten
            yield from engine.report(verdict if verdict.previous is None else hidden.verdict)
            return Served(outlet.from_text(text), verdict)
        judgement = judgement.acting(rewriting.otherwise)
    if isinstance(judgement.action, Abstain | Review) and not outlet.takes_text:
        judgement = judgement.acting(Raise())
    full, action = judgement.verdict, judgement.action
    if action is None or isinstance(action, Flag):
        yield from engine.report(full)
        return Served(outlet.draft, full)

    verdict = withheld(full)
    yield from engine.report(verdict)
    if isinstance(action, Raise):
        raise outlet.error(verdict)
    if isinstance(action, Abstain):
        return Served(outlet.from_text(action.text), verdict)
    if isinstance(action, Reroute):
        try:
            output, of_target = yield from outlet.reroute(action.runnable)
        except UncertainAnswerError as error:
            raise outlet.error(_after(verdict, error.verdict)) from None
        return Served(output, _rerouted(verdict, of_target))
    assert callable(action)  # The middleware has made a function of `Review`.
    try:
        value = yield from _call(action, UncertainAnswer(outlet.input, outlet.draft, full))
    except UncertainAnswerError as error:
        raise outlet.error(error.verdict) if type(error) is UncertainAnswerError else error from None
    return Served(outlet.from_custom(value), verdict)


def withheld(verdict: Verdict) -> Verdict:
    """An explanation spells out the draft."""
    return verdict.model_copy(update={"explanation": None})


def _rerouted(first: Verdict, of_target: Verdict | None) -> Verdict:
    served = of_target or Verdict(
        status="skipped", action="pass", reason="the reroute target is not guarded", estimator=first.estimator
    )
    target_action = served.target_action or served.action
    return _after(first, served).model_copy(update={"action": "reroute", "target_action": target_action})


def _after(first: Verdict, later: Verdict) -> Verdict:
    """Put `first` at the far end of the chain of `previous` verdicts."""
    return later.model_copy(update={"previous": _after(first, later.previous) if later.previous else first})


def _call(function: Callable[[UncertainAnswer], Any], answer: UncertainAnswer) -> Steps[Any]:
    value = yield from Wait(lambda: function(answer))
    if not inspect.isawaitable(value):
        return value
    pending: Awaitable[Any] = value

    async def finish() -> Any:
        return await pending

    def block() -> Any:
        with ThreadPoolExecutor(1) as thread:  # This thread may already run a loop.
            return thread.submit(copy_context().run, lambda: asyncio.run(finish())).result()

    return (yield from Wait(block, finish))
