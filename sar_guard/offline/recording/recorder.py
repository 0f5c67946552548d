"""Asks a model the questions, and makes a trace of each."""

import zlib
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import convert_to_messages

from sar_guard.adapters.langchain.clients.base import ModelClient
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.core.errors import ModelLoadError, ScoringError
from sar_guard.core.records import Trace
from sar_guard.core.waiting import run
from sar_guard.engine.engine import Engine
from sar_guard.engine.live_call import LiveCall
from sar_guard.offline.recording.enricher import inquiries_about
from sar_guard.offline.recording.failure import Failure, failure_of
from sar_guard.offline.recording.prompts import Prompter
from sar_guard.offline.recording.questions import Question
from sar_guard.scoring.usable_samples import check_answer

_SEEDS = 2**30


@dataclass(frozen=True)
class Recorder:
    """Draws its samples exactly as a guard with the same engine would."""

    engine: Engine
    model: BaseChatModel
    model_name: str
    prompter: Prompter
    answer_temperature: float
    max_tokens: int
    seed: int | None

    @property
    def conditions(self) -> dict[str, Any]:
        """The keys of a trace that say how it was made."""
        return {
            "model": self.model_name,
            "temperature": self.engine.settings.temperature,
            "answer_temperature": self.answer_temperature,
            "max_tokens": self.max_tokens,
        }

    def record(self, question: Question) -> Trace | Failure:
        prompt = self.prompter(question)
        conditions = self.conditions | {"messages": prompt.messages(question)}
        # One seed for all questions would give them all the same luck.
        seed = {} if self.seed is None else {"seed": zlib.crc32(f"{self.seed} {question.id}".encode()) % _SEEDS}
        call = ModelCall(self.model, convert_to_messages(conditions["messages"]), kwargs=seed)
        options = list(question.options) if prompt.shows_options else []
        given = {"answers": list(question.answers), "options": options, "prompt": prompt.name}
        with LiveCall(self.engine, client_of(call)) as live:
            try:
                present = {name: value for name, value in (given | generate(live)).items() if value}
                trace = Trace.model_validate(
                    {"id": question.id, "question": question.question, **conditions, **present}
                )
            except ModelLoadError:
                raise
            except Exception as error:
                return failure_of(question.id, error, live.backend)
            try:
                return trace.model_copy(
                    update={"inquiries": inquiries_about(trace, self.engine.settings, live.backend)}
                )
            except ScoringError as error:
                warnings = [*(trace.extra("warnings") or ()), f"self_check was left out: {error}"]
                return trace.model_copy(update={"warnings": warnings})


def generate(live: LiveCall[ModelClient]) -> dict[str, Any]:
    client, backend, request = live.client, live.backend, live.engine.text_plan.request
    call = client.with_additions(client.call, live.additions(), live.server)
    backend.answered(client.read(call.model.invoke(call.messages, stop=call.stop, **call.kwargs)))
    backend.deadline.start()
    answer = run(backend.answer(logprobs=True))
    if answer.text.strip():  # An empty answer is what the model said, and is kept.
        check_answer(answer, logprobs=True)
    samples = run(backend.generate(request))
    warnings = list(dict.fromkeys(backend.receipt.warnings))
    if len(samples) < request.count:
        raise ScoringError(f"only {len(samples)} of {request.count} samples came: {'; '.join(warnings)}")
    if request.logprobs and (why := next(filter(None, (sample.why_unread for sample in samples)), None)):
        raise ScoringError(f"samples.{why}")
    made_under = {"server": backend.receipt.server, "temperature": backend.receipt.temperature}
    return {"answer": answer, "samples": samples, "warnings": warnings, **made_under}
