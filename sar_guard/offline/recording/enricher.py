"""Adds to a trace the evidence that a guard would have asked for. The answer and the samples stay as they are."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import convert_to_messages

from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.backends.checking import RefusedError
from sar_guard.backends.live import LiveBackend
from sar_guard.core.errors import ModelLoadError, ScoringError
from sar_guard.core.evidence import SECOND_OPINION, SELF_CHECK
from sar_guard.core.records import Generation, Inquiry, Trace
from sar_guard.core.waiting import run
from sar_guard.engine.engine import Engine
from sar_guard.engine.further_evidence import fitting_inquiries
from sar_guard.engine.live_call import LiveCall
from sar_guard.engine.plan import Plan, judged_part, plan
from sar_guard.engine.settings import Settings
from sar_guard.offline.recording.failure import Failure, failure_of

CANNOT_READ = "this server cannot score a given text, so there are no alternatives; `record` stores them"
NO_ODDS = 'the self-check says nothing, as the server gave no chances for "Yes" or "No"'
ANOTHER_MODEL = "this model gives the answer other log-probabilities than the trace has, so its view was left out"


class Enriched(NamedTuple):
    row: dict[str, Any]
    note: str | None = None


@dataclass(frozen=True)
class Enricher:
    engine: Engine
    model: BaseChatModel
    has_answered: bool
    """Else it only gives the second opinion."""

    def __call__(self, row: Mapping[str, Any]) -> Enriched | Failure:
        trace = Trace.model_validate(row)
        if not (planned := _prose_plan(self.engine.settings, trace)):
            return Enriched(dict(row))
        try:
            messages = convert_to_messages(trace.messages or [("user", trace.question)])
        except (KeyError, NotImplementedError, TypeError, ValueError):
            return Enriched(dict(row), "the messages are not a conversation, so nothing was asked")
        tools = {"tools": trace.extra("tools")} if trace.extra("tools") else {}
        with LiveCall(self.engine, client_of(ModelCall(self.model, messages, kwargs=tools))) as live:
            live.backend.deadline.start()
            try:
                return self._enriched(row, trace, planned, live.backend)
            except ModelLoadError:
                raise
            except Exception as error:
                return failure_of(row["id"], error, live.backend)

    def _enriched(self, row: Mapping[str, Any], trace: Trace, planned: Plan, backend: LiveBackend) -> Enriched:
        answer, added, note = trace.answer, {}, None
        is_readable = answer.logprobs and answer.token_alternatives is None and not answer.extra("reasoning")
        if self.has_answered and is_readable:
            if not (again := run(backend.read_again(answer.text))) or not again.logprobs:
                note = CANNOT_READ
            elif _differ(answer.logprobs or [], again.logprobs):
                note = ANOTHER_MODEL
            else:
                added = {"token_alternatives": _placed(answer, again), "hidden_state": again.hidden_state}
        names = {
            name
            for name in planned.evidence - trace.inquiries.keys()
            if (backend.offers(name) if name == SECOND_OPINION else self.has_answered and note != ANOTHER_MODEL)
        }
        made: dict[str, Any] = {}
        for name in sorted(names):
            try:
                found = _made(planned, trace, backend, {name})
            except RefusedError as error:
                found, note = {}, f"{name} was left out: {error}"
            made |= {name: each.model_dump(exclude_none=True) for name, each in found.items()}
        if SELF_CHECK in made and "right" not in made[SELF_CHECK]:
            note = note or NO_ODDS
        changes = {"answer": {**row["answer"], **{key: value for key, value in added.items() if value is not None}}}
        return Enriched({**row, **changes, **({"inquiries": row.get("inquiries", {}) | made} if made else {})}, note)


def inquiries_about(trace: Trace, settings: Settings, backend: LiveBackend) -> dict[str, Inquiry]:
    """For an answer that the backend has just given."""
    planned = _prose_plan(settings, trace)
    return _made(planned, trace, backend, set(filter(backend.offers, (SELF_CHECK, SECOND_OPINION)))) if planned else {}


def _prose_plan(settings: Settings, trace: Trace) -> Plan | None:
    try:
        found = plan(settings, trace)
    except ScoringError:
        return None
    return found if isinstance(found, Plan) and found.evidence and trace.answer.text.strip() else None


def _made(planned: Plan, trace: Trace, backend: LiveBackend, names: set[str]) -> dict[str, Inquiry]:
    judged = trace.model_copy(update={"answer": judged_part(planned.settings, trace.answer)[0]})
    fitting = fitting_inquiries(planned, judged).items()
    return {name: run(backend.inquire(name, claim)) for name, claim in fitting if name in names}


def _differ(stored: list[float], again: list[float]) -> bool:
    """Rounding, or weights of fewer bits, move them much less."""
    return abs(sum(stored) - sum(again)) > 1.5 + 0.5 * min(-sum(stored), -sum(again))


def _placed(answer: Generation, again: Generation) -> list[list[tuple[str, float]]]:
    """By where each token begins, since a text may be cut into tokens otherwise than the model wrote it."""
    known = dict(zip(_starts(again), again.token_alternatives or (), strict=False))
    return [known.get(start, []) for start in _starts(answer)]


def _starts(generation: Generation) -> list[int]:
    tokens = generation.tokens or []
    spelled = "".join(tokens)
    starts = accumulate(map(len, tokens[:-1]), initial=len(spelled.lstrip()) - len(spelled))
    return [max(0, start) for start in starts]
