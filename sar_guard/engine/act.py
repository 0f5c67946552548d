"""Carries out an action. What differs between the ways in is left to an `Outlet`."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, NamedTuple

from sar_guard.backends.target import Target, TargetCall
from sar_guard.core.errors import logger
from sar_guard.core.records import Verdict
from sar_guard.core.waiting import Steps, Wait
from sar_guard.engine.engine import Engine
from sar_guard.engine.judgement import Judgement
from sar_guard.engine.reroute import CANCELLED, rerouted, why_unanswered
from sar_guard.engine.rewrite import rewrite
from sar_guard.engine.served_promise import other_model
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
from sar_guard.policy.spread import length_of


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

    def reroute(self, target: Target, call: TargetCall) -> Steps[Any]:
        """The target's answer, in the caller's form. It fills `call` in, as far as it gets."""
        raise TypeError("Reroute cannot be used through this way in")


def act(engine: Engine, judgement: Judgement, outlet: Outlet) -> Steps[Served]:
    if engine.shadow:
        return Served(outlet.draft, (yield from engine.report(judgement.verdict)))
    if isinstance(rewriting := judgement.action, Rewrite):
        engine.origin.draft_length = length_of(judgement.verdict.sentences)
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
    if isinstance(action, Reroute):
        return (yield from _reroute(engine, action, verdict, outlet))
    yield from engine.report(verdict)
    if isinstance(action, Raise):
        raise outlet.error(verdict)
    if isinstance(action, Abstain):
        return Served(outlet.from_text(action.text), verdict)
    assert callable(action)  # The middleware has made a function of `Review`.
    try:
        value = yield from _call(action, UncertainAnswer(outlet.input, outlet.draft, full))
    except UncertainAnswerError as error:
        raise outlet.error(error.verdict) if type(error) is UncertainAnswerError else error from None
    return Served(outlet.from_custom(value), verdict)


def withheld(verdict: Verdict) -> Verdict:
    """An explanation spells out the draft."""
    return verdict.model_copy(update={"explanation": None})


def _reroute(engine: Engine, action: Reroute, verdict: Verdict, outlet: Outlet) -> Steps[Served]:
    """The record waits for the target, and is written however that ends."""
    target = engine.target_of(action)
    verdict, call = verdict.model_copy(update={"target_model": target.name}), TargetCall(target.name)
    problem: str | None = CANCELLED
    try:
        yield from engine.announce(verdict)
        call = TargetCall(call.model)  # Its clock starts here.
        output = yield from outlet.reroute(target, call)
        problem = other_model(engine.settings, call.model)
    except Exception as error:
        problem = why_unanswered(target, error)
        if isinstance(error, UncertainAnswerError):
            raise outlet.error(_after(verdict, error.verdict)) from None
        raise
    finally:
        engine.origin.reroute = rerouted(call, problem)
        engine.log(verdict)
    return _refused(engine.failed(problem, verdict), outlet) if problem else Served(output, _rerouted(verdict, call))


def _refused(failure: Judgement, outlet: Outlet) -> Served:
    """In place of an answer that the profile's promise does not cover."""
    logger.warning("sar-guard: an answer was withheld: %s", failure.verdict.reason)
    if not outlet.takes_text:
        raise outlet.error(failure.acting(Raise()).verdict)
    return Served(outlet.from_text(Abstain.text), failure.acting(Abstain()).verdict)


def _rerouted(first: Verdict, call: TargetCall) -> Verdict:
    served = call.verdict or Verdict(
        status="skipped", action="pass", reason="the reroute target is not guarded", estimator=first.estimator
    )
    of_target = {"target_action": served.target_action or served.action, "target_model": call.model}
    return _after(first, served).model_copy(update={"action": "reroute", **of_target})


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
