"""Asks a chat model whether an answer is right."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.language_models import BaseChatModel

from sar_guard.adapters.langchain.local_model import LocalChatModel
from sar_guard.adapters.langchain.messages import reply_of
from sar_guard.backends.faults import Fault, read_fault
from sar_guard.backends.reply import Reply
from sar_guard.core.errors import ModelLoadError
from sar_guard.core.reasoning import without_thoughts
from sar_guard.core.records import Generation, Usage
from sar_guard.offline.labelling.case import Case
from sar_guard.offline.labelling.prompt import MOST_CHARACTERS, Message, prompt_for
from sar_guard.offline.labelling.ruling import Ruling, opens_with_a_ruling, ruling_in
from sar_guard.offline.labels import JudgeLabel
from sar_guard.offline.recording.failure import Failure, failure_from

_REPLY_TOKENS = 128
_REASONING_TOKENS = 4096
_TOO_LONG = re.compile(r"context[ _](?:length|size|window|holds)|(?:prompt|input) is too long|`inputs` (?:tok|must)")
# Hosted reasoning models refuse the first two, and some chat templates the third.
_REFUSED = {
    "max_tokens": re.compile(r"use 'max_completion_tokens'", re.IGNORECASE),
    "temperature": re.compile(r"temperature.{0,40}not support|unsupported.{0,20}temperature", re.IGNORECASE),
    "system": re.compile(r"system (?:role|message)|roles must alternate", re.IGNORECASE),
}
_SHRINKS_TO = 0.6
_MOST_CHARACTERS_A_TOKEN = 8
_LEAST_CONTEXT = 1000
_USUAL_CONTEXTS = (2048, 4096, 8192, 16_384, 32_768)


class _TooLongError(Exception):
    pass


class _FaultError(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@dataclass
class Judge:
    """It may be called from several threads."""

    model: BaseChatModel
    name: str
    max_tokens: int | None = None
    """None is room for a short reason, and much more once the model is seen to reason first."""
    max_characters: int = MOST_CHARACTERS
    secrets: Sequence[str] = field(default=(), repr=False)
    _reasons_first: bool = field(default=False, init=False)
    _refused: frozenset[str] = field(default=frozenset(), init=False)

    def label(self, identity: str | int, case: Case, why_no_answer: Ruling) -> JudgeLabel | Failure:
        """The reroute's answer is judged in a request of its own, so that neither answer sways the other's label."""
        costs: list[Usage] = []
        try:
            own = self._rule(case, costs) if case.answer or case.tool_calls else why_no_answer
            other = Ruling(None, None)
            if case.reroute_answer:
                rerouted = case._replace(answer=case.reroute_answer, tool_calls="")
                other = own if rerouted == case else self._rule(rerouted, costs)
        except _FaultError as error:
            return failure_from(identity, error.fault)
        return JudgeLabel(
            model=self.name,
            correct=own.correct,
            reason=own.reason,
            reroute_correct=other.correct,
            reroute_reason=other.reason,
            usage=total(costs),
        )

    def _rule(self, case: Case, costs: list[Usage]) -> Ruling:
        if not (case.question or case.turns):
            return Ruling(None, "the row has no question")
        room = self.max_characters
        while prompt := prompt_for(case, room):
            try:
                ruling = self._ruling_on(prompt.messages, f"{case.answer}\n{case.tool_calls}", costs)
            except _TooLongError:
                room = int(prompt.characters * _SHRINKS_TO)
                continue
            note = prompt.turns_left_out and f"(The judge did not see the {prompt.turns_left_out} oldest turns.)"
            return ruling._replace(reason=f"{ruling.reason or ''} {note}".strip()) if note else ruling
        limit = "--max-characters" if room == self.max_characters else "the judge's context"
        return Ruling(None, f"the texts are too long for {limit}, even without the older turns")

    def _ruling_on(self, messages: list[Message], answer: str, costs: list[Usage]) -> Ruling:
        limit = self.max_tokens or (_REASONING_TOKENS if self._reasons_first else _REPLY_TOKENS)
        reply = self._ask(messages, limit, costs)
        if not self.max_tokens and limit < _REASONING_TOKENS and self._may_be_reasoning(reply):
            self._reasons_first = True
            return self._ruling_on(messages, answer, costs)
        if _was_cut_off(reply):
            return Ruling(None, f"the judge's reply was cut off, with --max-tokens at {limit}")
        return ruling_in(without_thoughts(reply.text).strip(), answer)

    def _may_be_reasoning(self, reply: Reply) -> bool:
        """A server's template may open the thoughts, which then have no mark until they end."""
        said = without_thoughts(reply.text).strip()
        is_unmarked = not isinstance(self.model, LocalChatModel) and not opens_with_a_ruling(said)
        return _was_cut_off(reply) and (said != reply.text.strip() or not said or is_unmarked)

    def _ask(self, messages: list[Message], limit: int, costs: list[Usage]) -> Reply:
        refused = self._refused
        try:
            sent = _without_system(messages) if "system" in refused else messages
            reply = reply_of(self.model.invoke(sent, **self._settings(limit, refused)))
        except ModelLoadError:
            raise
        except Exception as error:
            fault = read_fault(error, self.secrets, remote=not isinstance(self.model, LocalChatModel))
            if fault.status == 413 or _TOO_LONG.search(fault.said):
                raise _TooLongError from None
            if learnt := {name for name, words in _REFUSED.items() if words.search(fault.said)} - refused:
                self._refused |= learnt
                return self._ask(messages, limit, costs)
            raise _FaultError(fault) from None
        costs.append(Usage(requests=1, input_tokens=reply.input_tokens, output_tokens=reply.output_tokens or 0))
        if reply.was_broken_off:
            raise _FaultError(Fault("the server broke the reply off", outage=True))
        if not isinstance(self.model, LocalChatModel) and _was_read_in_part(messages, reply):
            raise _TooLongError
        return reply

    def _settings(self, limit: int, refused: frozenset[str]) -> dict[str, Any]:
        if isinstance(self.model, LocalChatModel):
            return {"max_tokens": limit}
        name = "max_completion_tokens" if "max_tokens" in refused else "max_tokens"
        return {"extra_body": {name: limit}} | ({"temperature": 1} if "temperature" in refused else {})


def total(costs: Sequence[Usage]) -> Usage:
    return Usage(**{name: sum(getattr(cost, name) for cost in costs) for name in Usage.model_fields})


def _was_cut_off(reply: Reply) -> bool:
    return Generation(text="", finish_reason=reply.finish_reason).was_cut_off


def _was_read_in_part(messages: list[Message], reply: Reply) -> bool:
    """Ollama cuts a prompt down to its context, and tells of that only by the count of tokens."""
    read, characters = reply.input_tokens, sum(len(text) for _, text in messages)
    return read in _USUAL_CONTEXTS or _LEAST_CONTEXT <= read < characters / _MOST_CHARACTERS_A_TOKEN


def _without_system(messages: list[Message]) -> list[Message]:
    (_, instructions), (role, first), *rest = messages
    return [(role, f"{instructions}\n\n{first}"), *rest]
