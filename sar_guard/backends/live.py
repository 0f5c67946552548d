"""The backend of a live call: it draws samples through the adapter's client, and spares the server."""

import time
from dataclasses import dataclass, field, replace

from sar_guard.backends.checking import Checker, RefusedError
from sar_guard.backends.client import Client
from sar_guard.backends.endpoints import Endpoints
from sar_guard.backends.faults import Fault, SamplingError, remove_secrets
from sar_guard.backends.fetcher import Fetcher
from sar_guard.backends.flow_control import ServerDownError
from sar_guard.backends.raw_values import RawValues
from sar_guard.backends.reading import read_generation
from sar_guard.backends.reply import Reply
from sar_guard.backends.server_detection import caller_of, detect, endpoint_of
from sar_guard.backends.servers.base import Server
from sar_guard.core.backend import Receipt, Request
from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import SECOND_OPINION, SELF_CHECK
from sar_guard.core.limits import MIN_SAMPLES
from sar_guard.core.reasoning import has_unmarked_thoughts, without_thoughts
from sar_guard.core.records import Generation, Inquiry
from sar_guard.core.waiting import Deadline, Job, OutOfTimeError, Steps

_UNMARKED_THOUGHTS = (
    "the text before a lone closing mark, such as </think>, was taken for reasoning, and was not judged"
)
_OF_A_SECOND_MODEL = Request(count=1, temperature=0.0, max_tokens=None, logprobs=False, default_tokens=1024)
_SHARE_FOR_A_CHECK = 0.4  # Of the time that is left. The samples come after it.


@dataclass
class _Draw:
    """The samples of one request, however often its count is raised."""

    fetcher: Fetcher
    jobs: list[Job] = field(default_factory=list)
    asked: int = 0
    finished: int = 0
    failure: str | None = None
    """Kept, or whoever asked again would get no samples and no error."""

    def start(self, server: Server, count: int) -> Steps[None]:
        while self.asked < count:
            self.jobs.append((yield from Job.start(self.fetch(server, count - self.asked if server.takes_n else 1))))

    def fetch(self, server: Server, count: int) -> Steps[None]:
        # Seeds are far enough apart that a retry never takes another's.
        fetching = self.fetcher.fetch(server, count, seed_offset=self.asked * 100)
        self.asked += count
        return fetching


class LiveBackend:
    def __init__(self, client: Client, endpoints: Endpoints, deadline: Deadline, second: Client | None = None) -> None:
        """`second` is the same call, to the model that gives a second opinion."""
        self._endpoints, self._second = endpoints, second
        self._has_alternatives = False
        self.endpoint, self.deadline, self.receipt = endpoint_of(client, endpoints), deadline, Receipt()
        self.caller = caller_of(client, endpoints)
        self.keeps_streamed_pieces = False
        """Whether the answer's request had the server's settings of that name."""
        self._client = client
        self._draft: Reply | None = None
        self._hidden_texts: list[str] = []
        self._draws: dict[Request, _Draw] = {}
        self._closed = False
        self._signs_of_life: list[bool | None] = []
        self._is_trial: bool | None = None
        """None until the breaker has admitted the call."""

    def close(self, *, answer_may_suffice: bool = False) -> None:
        """Cancel the samples still under way, and tell the breaker how the call went."""
        if self._closed:
            return
        self._closed = True
        self.deadline.expire()
        for draw in self._draws.values():
            for job in draw.jobs:
                job.cancel()
        signs = [*self._signs_of_life, *(draw.fetcher.healthy for draw in self._draws.values())]
        if answer_may_suffice and self._draft and not self._draws:
            signs.append(True)
        healthy = max((sign for sign in signs if sign is not None), default=None)
        self.caller.breaker.record(healthy=healthy, trial=bool(self._is_trial))

    def admit(self) -> None:
        if self._is_trial is None:
            self._is_trial = self.caller.breaker.admit()

    def start_early(self, request: Request) -> Steps[None]:
        """Draw beside the draft, where that is faster. A turn with tools may need no samples at all."""
        server = self.endpoint.server
        if not server or not request.count or self._client.tools() or self.caller.breaker.is_open:
            return
        if server.batches_requests or self._client.shares_work_with_the_answer():
            yield from self._draw_for(request).start(server, request.count)

    def answered(self, draft: Reply) -> None:
        self._draft = draft
        self._hidden_texts.append(draft.text)

    def unanswered(self, error: Exception) -> Fault:
        """The app's own request raised. Its error loses any key, since it may be raised again."""
        if isinstance(error, ServerDownError):
            return Fault(str(error), outage=True)
        fault = self._client.read_fault(error)
        remove_secrets(error, self._client.secrets())
        self._signs_of_life.append(not fault.is_down)
        return fault

    def answer(self, *, logprobs: bool, insists: bool = True) -> Steps[Generation]:
        """`logprobs` asks for its raw ones, or why there are none. `insists`: even by having it written again."""
        assert self._draft
        draft = replace(self._draft, text=self._draft.text.removeprefix(self._client.echoed()))
        if draft.was_broken_off:
            raise ScoringError("the server broke the answer off")
        if has_unmarked_thoughts(draft.text):
            self.receipt.warnings.append(_UNMARKED_THOUGHTS)
        if not logprobs:
            return read_generation(draft, "answer", (), logprobs=False)
        server = yield from self._detect()
        is_lossy = draft.was_streamed and bool(server.keeps_streamed_pieces) and not self.keeps_streamed_pieces
        raw = RawValues(self._client, self.endpoint, self.caller, self.deadline, self.receipt)
        answer = yield from raw.of_answer(draft, server, may_lack_pieces=is_lossy, insists=insists)
        self._has_alternatives = answer.token_alternatives is not None
        return answer

    def read_again(self, text: str) -> Steps[Generation | None]:
        """A stored answer, as the model finds it now. None where the server cannot score a given text."""
        raw = RawValues(self._client, self.endpoint, self.caller, self.deadline, self.receipt)
        return (yield from raw.of_given_text(text, (yield from self._detect())))

    def offers(self, name: str) -> bool:
        """A check reads a token's alternatives, so it is for a server that has shown that it sends them."""
        return {SELF_CHECK: self._has_alternatives, SECOND_OPINION: self._second is not None}[name]

    def inquire(self, name: str, claim: str | None) -> Steps[Inquiry]:
        start, is_own = time.perf_counter(), name == SELF_CHECK
        assert is_own or self._second
        # With a deadline of its own, running out of time does not end the rest of the call.
        deadline = Deadline(self.deadline.remaining() * (_SHARE_FOR_A_CHECK if is_own else 1), "it").start()
        asked = LiveBackend(self._second if self._second and not is_own else self._client, self._endpoints, deadline)
        asked._hidden_texts = self._hidden_texts
        try:
            return (yield from asked._inquiry(claim, answers_too=not is_own))
        finally:
            asked.close()
            self.receipt.costs += asked.receipt.costs
            self.receipt.warnings += [each for each in asked.receipt.warnings if each.startswith(SECOND_OPINION)]
            self.receipt.seconds = (self.receipt.seconds or 0) + time.perf_counter() - start

    def _inquiry(self, claim: str | None, *, answers_too: bool) -> Steps[Inquiry]:
        server = yield from self._detect()
        answer = odds = None
        if answers_too:
            said = yield from self.generate(_OF_A_SECOND_MODEL)
            answer = next((without_thoughts(each.text).strip() for each in said if not each.calls), None) or None
        if claim is not None:
            checker = Checker(self._client, server, self.endpoint, self.caller, self.deadline, self.receipt)
            try:
                odds = yield from checker.odds(claim)
            except RefusedError as error:
                if not answer:  # A hosted model may refuse to give log-probabilities, and its answer still counts.
                    raise
                self.receipt.warnings.append(f"{SECOND_OPINION} is that model's answer alone, with no check: {error}")
        right, wrong = odds or (None, None)
        model, usage = self._client.model_name(), self.receipt.usage
        return Inquiry(model=model, claim=claim, right=right, wrong=wrong, answer=answer, usage=usage)

    def generate(self, request: Request) -> Steps[list[Generation]]:
        start = time.perf_counter()
        try:
            if not request.count:
                return []
            draw = self._draw_for(self._with_room(request))
            if request.count > draw.finished:  # A stream that is judged sentence by sentence asks again.
                yield from self._finish(draw, request)
            return list(draw.fetcher.samples)
        finally:
            self.receipt.seconds = (self.receipt.seconds or 0) + time.perf_counter() - start

    def _finish(self, draw: _Draw, request: Request) -> Steps[None]:
        try:
            self._client.check(logprobs=request.logprobs)
        except ValueError as error:
            raise ScoringError(str(error)) from None
        if not draw.jobs:
            self.admit()
        server = yield from self._detect()
        if server.batches_requests:
            yield from draw.start(server, request.count)
        missed = []
        for waiting in [iter(job.join()) for job in draw.jobs] or [draw.fetch(server, request.count - draw.asked)]:
            try:
                yield from waiting
            except (SamplingError, OutOfTimeError) as error:
                missed.append(str(error))
        draw.failure = missed[0] if missed else draw.failure
        if draw.failure and len(draw.fetcher.samples) < (1 if request.more_may_follow else MIN_SAMPLES):
            raise ScoringError(draw.failure)
        self.receipt.warnings += missed
        draw.finished = request.count

    def _with_room(self, request: Request) -> Request:
        """A sample needs as many tokens as the answer took, with its reasoning, and some more."""
        draft = self._draft
        if not draft or draft.is_part:
            return request
        written = max(draft.output_tokens or len(draft.text.encode(errors="replace")) // 4, len(draft.entries))
        return replace(request, default_tokens=2 * written) if 3 * written > 2 * request.default_tokens else request

    def _draw_for(self, request: Request) -> _Draw:
        if (key := replace(request, count=0)) not in self._draws:
            fetcher = Fetcher(
                self._client, key, self.endpoint, self.caller, self.deadline, self.receipt, self._hidden_texts
            )
            self._draws[key] = _Draw(fetcher)
        return self._draws[key]

    def _detect(self) -> Steps[Server]:
        server = yield from detect(self._client, self._draft, self.endpoint, self.deadline)
        if self._client.url():
            self.receipt.server = server.name
        return server
