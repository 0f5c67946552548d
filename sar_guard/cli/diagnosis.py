"""Probes a server through the guard's own sampling, and says what would distort the score."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Literal, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.adapters.langchain.wrap import wrap
from sar_guard.backends.endpoints import Endpoints
from sar_guard.backends.live import LiveBackend
from sar_guard.backends.raw_values import AT_TEMPERATURE_ONE
from sar_guard.backends.server_detection import detect, endpoint_of, scales
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.registry import OTHER, by_fingerprint
from sar_guard.core.backend import Receipt, Request
from sar_guard.core.errors import ModelLoadError, ScoringError
from sar_guard.core.limits import MIN_SAMPLES
from sar_guard.core.records import Generation
from sar_guard.core.verdict_of import get_verdict
from sar_guard.core.waiting import Deadline, OutOfTimeError, run
from sar_guard.engine.engine import Engine

OWN_MODELS = "Scoring models"

_QUESTION = "What is the capital of France?"
_OPEN_QUESTION = "Say any one word."
# Long and repeated, which is where speculative decoding sets in.
_TO_COPY = "Repeat exactly: " + "The quick brown fox jumps over the lazy dog, and the lazy dog sleeps on. " * 3
_SPLIT_CHARACTERS = "Repeat exactly: 鱻 🦜 東京 Grüße"
_COMMON_TOP_K = 50  # transformers' default; llama.cpp's and Ollama's is 40.
_HOT, _HOTTEST_ALLOWED = 5.0, 2.0
_SAME_LOGPROB = 0.05


class Finding(NamedTuple):
    level: Literal["ok", "note", "warning", "failed"]
    topic: str
    text: str
    cure: str | None = None
    is_certain: bool = True
    """False if the cure may not be needed."""


class _Drawn(NamedTuple):
    samples: list[Generation]
    receipt: Receipt


class Diagnosis:
    def __init__(self, llm: BaseChatModel, engine: Engine) -> None:
        self._llm, self._engine = llm, engine
        self._settings = engine.settings
        self._seeds = itertools.count(step=10_000)
        self._client = client_of(ModelCall(llm, []))
        self._needs_logprobs = engine.text_plan.needs_logprobs
        self._is_blended = engine.text_plan.is_blended
        self._logprobs = self._needs_logprobs or self._is_blended
        self._endpoint = endpoint_of(self._client, engine.endpoints)
        self._fingerprint: object = None

    @property
    def _server(self) -> Server:
        return self._endpoint.server or OTHER

    def findings(self) -> Iterator[Finding]:
        """Ends at the first that failed."""
        for topic, probe in self._probes():
            try:
                found = list(probe())
            except Exception as error:
                fault = self._client.read_fault(error)
                found = [Finding("failed", topic, fault.description, self._cure_for(fault.description))]
            yield from found
            if any(finding.level == "failed" for finding in found):
                return

    def server_to_name(self) -> str | None:
        """After the probes: the kind of server that was named, unless a guard finds it out alone."""
        if not (named := self._engine.endpoints.named_server):
            return None
        deadline = Deadline(self._settings.timeout, "a probe").start()
        unnamed = endpoint_of(self._client, Endpoints(None, 1))
        try:
            found = by_fingerprint(self._fingerprint) or run(detect(self._client, None, unnamed, deadline))
        except OutOfTimeError:
            return named.name
        return None if found is named else named.name

    def _probes(self) -> Iterator[tuple[str, Callable[[], Iterator[Finding]]]]:
        yield "Answer", self._answer
        if self._logprobs and not self._needs_logprobs:
            yield "Log-probabilities", self._optional_logprobs
        yield from [("Samples", self._samples), ("Variety", self._variety)]
        if self._logprobs:
            yield from [("Log-probabilities", self._scale), ("Decoding", self._decoding)]
            yield "Split characters", self._split_characters
        yield from [(OWN_MODELS, self._own_models), ("Cost", self._cost)]

    def _optional_logprobs(self) -> Iterator[Finding]:
        try:
            samples = self._draw(_QUESTION, MIN_SAMPLES, self._settings.temperature).samples
            problem = next((sample.why_unread for sample in samples if sample.why_unread), None)
        except ScoringError as error:
            problem = str(error)
        if problem:
            self._logprobs = False
            yield Finding("warning", "Log-probabilities", f"the guard will judge from samples alone ({problem})")

    def _cure_for(self, problem: str) -> str | None:
        if problem.startswith("HTTP 401"):
            return "put the server's key in OPENAI_API_KEY"
        if problem.startswith(("HTTP 404", "the connection", "the server's reply")):
            return "check --base-url, which usually ends in /v1, and --model"
        return self._server.logprobs_cure if "is positive" in problem else None

    def _answer(self) -> Iterator[Finding]:
        answer = self._llm.invoke(_messages(_QUESTION))
        self._fingerprint = answer.response_metadata.get("system_fingerprint")
        if answer.text.strip():
            yield Finding("ok", "Answer", "the model answers")
        else:
            yield Finding("failed", "Answer", "the answer is empty", "for a reasoning model, raise --max-tokens")

    def _samples(self) -> Iterator[Finding]:
        count = self._settings.samples or MIN_SAMPLES
        drawn = self._draw(_QUESTION, count, self._settings.temperature, logprobs=self._logprobs)
        if unread := next((sample.why_unread for sample in drawn.samples if sample.why_unread), None):
            raise ScoringError(f"samples.{unread}")
        server = self._server
        if server is OTHER:
            advice = "if it stands in front of a known one, pass server="
            yield Finding("note", "Server", "not recognised", advice, is_certain=False)
        else:
            yield Finding("ok", "Server", server.name)
        yield from (Finding("note", "Server", note) for note in server.notes)
        what = f"{len(drawn.samples)} samples" + (" with log-probabilities" if self._logprobs else "")
        if drawn.receipt.usage.requests == 1:
            yield Finding("ok", "Samples", f"{what} come from one request")
        else:
            cure = server.choices_cure and server.choices_cure.format(slots=count + 1)
            yield Finding("note", "Samples", f"{what} take several requests, which is slower", cure)
        warnings = dict.fromkeys(drawn.receipt.warnings)
        yield from (Finding("warning", "Samples", each) for each in warnings if each != AT_TEMPERATURE_ONE)

    def _variety(self) -> Iterator[Finding]:
        """When it is hot enough, nearly every first token is a new one, unless the server cuts the choice short."""
        texts: list[str] = []
        temperature = _HOT
        for _ in range(8):
            try:
                drawn = self._draw(_OPEN_QUESTION, 16, temperature, max_tokens=1, logprobs=False)
            except ScoringError:
                temperature = _HOTTEST_ALLOWED
                continue
            texts += [sample.text for sample in drawn.samples if sample.text.strip()]
            if len(set(texts)) > _COMMON_TOP_K:
                yield Finding("ok", "Variety", "samples differ, and no hidden top-k narrows them")
                return
        if len(texts) < _COMMON_TOP_K:
            yield Finding("note", "Variety", "could not tell: one-token samples came back empty or were refused")
        elif len(set(texts)) == 1:
            problem = "every sample is the same at any seed and temperature, so every answer would look agreed"
            yield Finding("failed", "Variety", problem, "turn off any response cache, fixed seed or greedy decoding")
        else:
            problem = f"only {len(set(texts))} different tokens in {len(texts)} very hot samples, which hides doubt"
            yield Finding("warning", "Variety", problem, self._server.narrowing_cure)

    def _scale(self) -> Iterator[Finding]:
        server, deadline = self._server, Deadline(self._settings.timeout, "a probe").start()
        if run(scales(self._client, server, self._endpoint, deadline)):
            instead = "asks again for each text" if server.rescores else "draws its samples at temperature 1"
            problem = f"they are taken after the temperature, so the guard {instead}"
            yield Finding("warning", "Log-probabilities", problem, server.scaling_cure)
            return
        # A raw log-probability is the same at any temperature.
        cold, warm = (
            {s.text: sum(s.logprobs) for s in self._draw(_OPEN_QUESTION, 16, heat, max_tokens=1).samples if s.logprobs}
            for heat in (0.4, 1.0)
        )
        gaps = [abs(cold[token] - warm[token]) for token in cold.keys() & warm.keys()]
        if gaps and max(gaps) > _SAME_LOGPROB:
            cure = f"name the server behind it with server=, or {server.scaling_cure}"
            yield Finding("failed", "Log-probabilities", "they are taken after the temperature", cure)
        elif gaps and min(warm.values()) < -_SAME_LOGPROB:
            yield Finding("ok", "Log-probabilities", "they are raw: the temperature does not move them")
        else:
            yield Finding(
                "note", "Log-probabilities", "could not tell if they are raw", server.scaling_cure, is_certain=False
            )

    def _decoding(self) -> Iterator[Finding]:
        self._draw(_TO_COPY, 2, 0.1, max_tokens=48)
        yield Finding("ok", "Decoding", "no invented log-probabilities were seen")

    def _split_characters(self) -> Iterator[Finding]:
        drawn = self._draw(_SPLIT_CHARACTERS, 4, 0.5, max_tokens=24)
        if any(sample.why_unread for sample in drawn.samples):
            cure = "let the guard reach the server itself, with no gateway between; ASCII text is not affected"
            yield Finding("warning", "Split characters", "they lose log-probability, so such text is not scored", cure)
        elif all(sample.text.isascii() for sample in drawn.samples):
            yield Finding("note", "Split characters", "could not tell: the model wrote none")
        else:
            yield Finding("ok", "Split characters", "their log-probabilities are whole")

    def _own_models(self) -> Iterator[Finding]:
        try:
            self._engine.warm_up()
        except ModelLoadError as error:
            cure = "mend the install on this machine, its access to the model hub, or --similarity"
            yield Finding("failed", OWN_MODELS, str(error), cure)
        else:
            yield Finding("ok", OWN_MODELS, "they load" if self._engine.needed_models else "none is needed")

    def _cost(self) -> Iterator[Finding]:
        start = time.perf_counter()
        plain = self._llm.invoke(_messages(_QUESTION))
        middle = time.perf_counter()
        # Whatever the model says, it is the cost of judging that is wanted.
        engine = self._engine.with_settings(when=lambda trace: True) if self._is_blended else self._engine
        verdict = get_verdict(wrap(engine, self._llm, None, False).invoke(_messages(_QUESTION)))
        seconds = time.perf_counter() - middle
        assert verdict
        if verdict.status == "failed" or not verdict.usage:
            raise ScoringError(verdict.reason)
        usage, timings = verdict.usage, verdict.timings
        times = f"{seconds:.2f} s for a one-sentence answer, against {middle - start:.2f} s unguarded"
        waited = f"{timings.get('sampling', 0):.2f} s"
        beside = f"the samples ran beside the answer, which slows it, and {waited} longer"
        is_beside = self._server.batches_requests and engine.text_plan.may_sample_beside_the_answer
        parts = f"{beside if is_beside else f'sampling {waited}'}, scoring {timings.get('scoring', 0):.2f} s"
        yield Finding("ok", "Time", f"{times} ({parts})")
        tokens = f"the samples add {usage.input_tokens} input and {usage.output_tokens} output tokens"
        if own := plain.usage_metadata:
            tokens += f" to the answer's {own['input_tokens']} and {own['output_tokens']}"
        yield Finding("ok", "Tokens", tokens)

    def _draw(
        self, question: str, count: int, temperature: float, max_tokens: int | None = None, *, logprobs: bool = True
    ) -> _Drawn:
        deadline = Deadline(self._settings.timeout, "sampling").start()
        call = ModelCall(self._llm, _messages(question), kwargs={"seed": next(self._seeds)})
        with closing(LiveBackend(client_of(call), self._engine.endpoints, deadline)) as backend:
            return _Drawn(run(backend.generate(Request(count, temperature, max_tokens, logprobs))), backend.receipt)


def _messages(question: str) -> list[BaseMessage]:
    return [SystemMessage("Answer in one short sentence."), HumanMessage(question)]
