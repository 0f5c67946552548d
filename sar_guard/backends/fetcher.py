"""Gets a number of samples out of one server: splits requests, tops them up, steps down, and retries what may pass."""

import random
import secrets
from collections.abc import Mapping
from dataclasses import replace

from sar_guard.backends.client import Batch, Client, Replies
from sar_guard.backends.endpoints import Caller, Endpoint
from sar_guard.backends.faults import Fault, SamplingError
from sar_guard.backends.raw_values import RawValues
from sar_guard.backends.reading import read_generation
from sar_guard.backends.reply import Reply
from sar_guard.backends.servers.base import Server
from sar_guard.backends.step_down import NARROWING, TOKEN_LIMIT, Concessions, Lesson, StepDown
from sar_guard.core.backend import Receipt, Request
from sar_guard.core.limits import MAX_TEXT_CHARACTERS, MAX_TEXT_TOKENS
from sar_guard.core.reasoning import without_thoughts
from sar_guard.core.records import Generation, Usage, whole_characters
from sar_guard.core.waiting import Deadline, OutOfTimeError, Steps, sleep

BACKOFF_SECONDS = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
_REDRAWS = 1
_SEEDS = 2**30  # Leaves room below 2**31, where servers' seeds end.


class Fetcher:
    """For one request of one guarded call. Several `fetch`es may run side by side."""

    def __init__(
        self,
        client: Client,
        request: Request,
        endpoint: Endpoint,
        caller: Caller,
        deadline: Deadline,
        receipt: Receipt,
        hidden: list[str],
    ) -> None:
        """`hidden` are the texts that no description of a fault may quote."""
        self._client, self._request, self._endpoint, self._caller = client, request, endpoint, caller
        self._deadline, self._receipt, self._hidden = deadline, receipt, hidden
        self._raw = RawValues(client, endpoint, caller, deadline, receipt)
        limit = client.token_limit()
        self._answers_limit = limit if isinstance(limit, int) and limit > 0 else None
        self._max_tokens = request.max_tokens or min(
            self._answers_limit or request.default_tokens, request.default_tokens
        )
        seed = client.seed()
        self._first_seed = (seed + 1) % _SEEDS if isinstance(seed, int) and seed >= 0 else secrets.randbelow(_SEEDS)
        lesson = caller.lessons["samples", request.logprobs, bool(client.tools()), client.forces_tokens()]
        self._known: Concessions | None = lesson.recall()
        self._to_learn: Lesson[Concessions] | None = None if self._known else lesson
        self.samples: list[Generation] = []
        self.healthy: bool | None = None
        """Whether the server answered; None while nothing is known."""

    def fetch(self, server: Server, count: int, seed_offset: int = 0) -> Steps[None]:
        request, temperature = self._request, self._request.temperature
        if request.logprobs:
            temperature = yield from self._raw.temperature_for_samples(server, temperature)
        ladder = StepDown(self._known or Concessions(), self._optional(server), halves=bool(server.choices_cure))
        backoffs, redraws, first_refusal = iter(BACKOFF_SECONDS), _REDRAWS, None
        while count > 0:
            batch = Batch(
                count=min(count if server.takes_n else 1, ladder.now.most_choices),
                temperature=temperature,
                max_tokens=self._answers_limit if TOKEN_LIMIT in ladder.now.left_out else self._max_tokens,
                seed=self._first_seed + seed_offset,
                logprobs=request.logprobs,
                deadline=self._deadline,
                server=server,
                caller=self._caller,
                left_out=ladder.now.left_out,
            )
            outcome = yield from self._ask(batch)
            if isinstance(outcome, Replies):
                self._receipt.costs.append(_tokens_of(outcome))
                if not ladder.after_success():
                    continue
                seed_offset += len(outcome.choices)  # Servers give choice i the seed + i.
                count -= (kept := (yield from self._keep(outcome, batch, count)))
                if kept:
                    continue
                outcome = Fault("the server broke off every choice", passing=True, outage=True)
            if server.has_no_room_now(outcome):
                outcome = Fault("the prompt and a sample do not fit the server's context", may_blame_a_setting=True)
            if outcome.may_blame_a_setting and not outcome.outage:
                first_refusal = first_refusal or outcome
                if not ladder.after_refusal(batch.count, outcome.said):
                    yield from self._back_off(first_refusal, None)
            elif outcome.status in (500, 501) and not self._caller.breaker.is_open and (batch.count > 1 or redraws):
                # One choice that a server cannot parse loses them all, so fewer are drawn, with other seeds.
                redraws -= not ladder.to_fewer_choices(batch.count)
                seed_offset += batch.count
            elif outcome.outage and not outcome.passing and self.samples and batch.count < count:
                # The server has just worked, so the other requests may too.
                self._receipt.warnings.append(f"sampling failed: {outcome.description}")
                count, seed_offset = count - batch.count, seed_offset + batch.count
            else:
                yield from self._back_off(outcome, next(backoffs, None))
        self._learn(ladder.needed)

    def _optional(self, server: Server) -> list[frozenset[str]]:
        needless = {TOKEN_LIMIT} if self._max_tokens == self._answers_limit else set()
        needless |= set() if self._request.logprobs else {"logprobs"}
        return [group - needless for group in self._client.optional_settings(server)]

    def _learn(self, needed: Concessions) -> None:
        """Whether the limit fits depends on the prompt, so that is never remembered."""
        lesson, self._to_learn = self._to_learn, None
        if lesson:
            lasting = replace(needed, left_out=needed.left_out - {TOKEN_LIMIT})
            lesson.learn(None if lasting == Concessions() else lasting)

    def _ask(self, batch: Batch) -> Steps[Replies | Fault]:
        return self._endpoint.in_flight.holding(lambda: self._send(batch), batch.deadline)

    def _send(self, batch: Batch) -> Steps[Replies | Fault]:
        # A timeout says nothing of the server if the time went on waiting here, or if the model is in this process.
        is_fair = not batch.deadline.is_half_gone and self._client.url()
        self._receipt.costs.append(Usage(requests=1))
        try:
            replies = yield from self._client.ask(batch)
        except OutOfTimeError:
            self.healthy = bool(self.healthy) if is_fair else self.healthy
            raise
        except Exception as error:
            return self._client.read_fault(error, self._hidden)
        return replies if replies.choices else Fault("the reply had no choices", outage=True)

    def _keep(self, replies: Replies, batch: Batch, most: int) -> Steps[int]:
        warnings = self._receipt.warnings
        warnings += [replies.warning] if replies.warning else []
        if narrowing := sorted(batch.left_out & NARROWING):
            warnings.append(f"the server refuses {', '.join(narrowing)}, so its defaults may narrow the samples")
        whole = [reply for reply in replies.choices if not reply.was_broken_off][:most]
        self.healthy = True if whole else self.healthy
        fit = [
            replace(reply, output_tokens=None) if len(replies.choices) > 1 else reply
            for reply in whole
            if _is_fit(reply)
        ]
        warnings += ["a sample was too long, or was no text, and was left out"] * (len(whole) - len(fit))
        reads_calls = self._request.reads_tool_calls or self._client.forces_tokens()
        if batch.logprobs:
            read = yield from self._raw.of_samples(fit, len(self.samples), batch, reads_tool_calls=reads_calls)
        else:
            read = [read_generation(each, "samples", (), logprobs=False, reads_tool_calls=reads_calls) for each in fit]
        self.samples += read
        return len(whole)

    def _back_off(self, fault: Fault, backoff: float | None) -> Steps[None]:
        self.healthy = self.healthy or not fault.is_down
        if fault.passing and backoff is not None and not self._caller.breaker.is_open:
            pause = max(fault.retry_after, backoff * random.uniform(0.5, 1))
            if pause < self._deadline.remaining():
                return (yield from sleep(pause))
        raise SamplingError(f"sampling failed: {fault.description}")


def _is_fit(reply: Reply) -> bool:
    is_short = (
        len(without_thoughts(reply.text)) <= MAX_TEXT_CHARACTERS
        and min(len(reply.entries), len(without_thoughts(reply.text)) if not reply.tool_calls else MAX_TEXT_CHARACTERS)
        <= MAX_TEXT_TOKENS
    )
    return is_short and whole_characters(reply.text) == reply.text


def _tokens_of(replies: Replies) -> Usage:
    if isinstance(total := replies.token_usage, Mapping) and total:
        prompt, completion = total.get("prompt_tokens") or 0, total.get("completion_tokens") or 0
    else:
        prompt, completion = replies.choices[0].input_tokens, sum(each.output_tokens or 0 for each in replies.choices)
    counted = sum(len(reply.entries) for reply in replies.choices)  # llama.cpp counts one choice only.
    return Usage(input_tokens=prompt, output_tokens=max(completion, counted))
