"""Samples one call to a LangChain chat model."""

from langchain_core.messages import BaseMessage

from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.backends.endpoints import Endpoints
from sar_guard.backends.faults import Fault, SamplingError, remove_secrets
from sar_guard.backends.fetcher import Fetcher
from sar_guard.backends.flow_control import ServerDownError
from sar_guard.backends.reply import read_reply, tool_calls_of, without_thoughts
from sar_guard.backends.server_detection import detect, endpoint_of
from sar_guard.backends.servers.base import Server
from sar_guard.core.backend import Drawn, SampleRequest
from sar_guard.core.errors import ScoringError
from sar_guard.core.json_text import is_json
from sar_guard.core.limits import MIN_SAMPLES
from sar_guard.core.records import Generation
from sar_guard.core.waiting import Job, OutOfTimeError, Steps

_UNDER_A_SCHEMA = "a schema forces tokens, which distorts their log-probabilities; a plain-text threshold does not hold"


class ChatSampler:
    def __init__(self, call: ModelCall, request: SampleRequest, endpoints: Endpoints) -> None:
        self.call, self.request = call, request
        self.client = client_of(call.model)
        self.endpoint = endpoint_of(call, endpoints)
        self.drawn = Drawn()
        self._fetcher = Fetcher(call, request, self.endpoint, self.drawn)
        self._draft: BaseMessage | None = None
        self._jobs: list[Job] = []
        self._asked = self._finished = 0
        self._stopped_at_the_answer = request.in_stages
        self._closed = False
        self._is_trial: bool | None = None
        """None until the breaker has admitted the call."""

    def close(self) -> None:
        """Cancel the samples still under way, and tell the breaker how the call went."""
        if not self._closed:
            self._closed = True
            self.request.deadline.expire()
            for job in self._jobs:
                job.cancel()
            needed_no_samples = self._draft is not None and (not self.request.count or self._stopped_at_the_answer)
            self.endpoint.breaker.record(healthy=needed_no_samples or self._fetcher.healthy, trial=bool(self._is_trial))

    def admit(self) -> None:
        if self._is_trial is None:
            self._is_trial = self.endpoint.breaker.admit()

    def start_early(self) -> Steps[None]:
        """Draw beside the draft, where that is faster. A turn with tools may need no samples at all."""
        server = self.endpoint.server
        if not server or self.request.in_stages or self.call.setting("tools") or self.endpoint.breaker.is_open:
            return
        if server.batches_requests or self.client.shares_work_with_the_answer(self.call):
            yield from self._start(server, self.request.count)

    def answered(self, draft: BaseMessage) -> None:
        self._draft = draft
        self._fetcher.hidden_texts.append(str(draft.text))

    def unanswered(self, error: Exception) -> Fault:
        """The app's own request raised. Its error loses any key, since it may be raised again."""
        if isinstance(error, ServerDownError):
            return Fault(str(error), outage=True)
        fault = self.client.read_fault(error, self.call.model)
        remove_secrets(error, self.client.secrets(self.call.model))
        self._fetcher.healthy = self._fetcher.healthy or not fault.outage
        return fault

    def answer(self, *, logprobs: bool) -> Generation:
        assert self._draft
        warnings = self.drawn.warnings
        if self.client.was_broken_off(self._draft):
            raise ScoringError("the server broke the answer off")
        if self.client.forces_tokens(self.call):
            warnings.append(_UNDER_A_SCHEMA)
        try:
            return read_reply(self._draft, self.call, "answer", warnings, logprobs=True, alone=True)
        except ScoringError:
            if logprobs:
                raise
            return read_reply(self._draft, self.call, "answer", warnings, logprobs=False, alone=True)

    def gave_a_structure(self) -> bool:
        """Whether one was asked for, and came whole."""
        assert self._draft
        if not self.client.forces_tokens(self.call):
            return False
        if tool_calls_of(self._draft):
            return len(tool_calls_of(self._draft)) == len(getattr(self._draft, "tool_calls", ()))
        return is_json(without_thoughts(str(self._draft.text)))

    def scales_the_answer(self) -> Steps[bool]:
        server = yield from self._detect()
        return bool(server.scaled_logprobs) and self.call.made_under["answer_temperature"] not in (0, 1)

    def draw(self, count: int | None = None) -> Steps[None]:
        count = self.request.count if count is None else count
        if count <= self._finished:  # A stream that is judged sentence by sentence asks again.
            return
        self._stopped_at_the_answer = False
        try:
            self.client.check(self.call, logprobs=self.request.logprobs)
        except ValueError as error:
            raise ScoringError(str(error)) from None
        if not self._jobs:
            self.admit()
        server = yield from self._detect()
        if server.scaled_logprobs and self.request.logprobs and self.request.temperature != 1:
            self.drawn.warnings.append(server.scaled_logprobs)

        if server.batches_requests:
            yield from self._start(server, count)
        waits = [iter(job.join()) for job in self._jobs] or [self._fetch(server, count - self._asked)]
        missed = []
        for waiting in waits:
            try:
                yield from waiting
            except (SamplingError, OutOfTimeError) as error:
                missed.append(str(error))
        may_make_up = count < self.request.count and self.drawn.samples
        if missed and len(self.drawn.samples) < MIN_SAMPLES and not may_make_up:
            raise ScoringError(missed[0])
        self.drawn.warnings += missed
        self._finished = count

    def _detect(self) -> Steps[Server]:
        server = yield from detect(self.call, self._draft, self.endpoint, self.request.deadline)
        if self.client.url(self.call.model):
            self.drawn.server = server.name
        return server

    def _start(self, server: Server, count: int) -> Steps[None]:
        while self._asked < count:
            self._jobs.append((yield from Job.start(self._fetch(server, count - self._asked if server.takes_n else 1))))

    def _fetch(self, server: Server, count: int) -> Steps[None]:
        # Seeds are far enough apart that a retry never takes another's.
        fetching = self._fetcher.fetch(server, count, seed_offset=self._asked * 100)
        self._asked += count
        return fetching
