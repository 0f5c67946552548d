"""Gets a number of samples out of one server: splits requests, tops them up, and retries what may pass."""

import random
import re
import secrets
from collections.abc import Mapping
from dataclasses import replace

from sar_guard.backends.client import Batch, Client, Replies
from sar_guard.backends.endpoints import Endpoint, Quirks
from sar_guard.backends.faults import Fault, SamplingError
from sar_guard.backends.reply import read_generation
from sar_guard.backends.servers.base import Server
from sar_guard.core.backend import Receipt, Request
from sar_guard.core.errors import ScoringError
from sar_guard.core.records import Generation, Usage
from sar_guard.core.waiting import Deadline, OutOfTimeError, Steps, sleep

BACKOFF_SECONDS = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)

_SEEDS = 2**30  # Leaves room below 2**31, where servers' seeds end.


class Fetcher:
    """For one request of one guarded call. Several `fetch`es may run side by side."""

    def __init__(
        self,
        client: Client,
        request: Request,
        endpoint: Endpoint,
        deadline: Deadline,
        receipt: Receipt,
        hidden: list[str],
    ) -> None:
        """`hidden` are the texts that no description of a fault may quote."""
        self._client, self._request, self._endpoint = client, request, endpoint
        self._deadline, self._receipt, self._hidden = deadline, receipt, hidden
        limit = client.token_limit()
        own_limit = limit if isinstance(limit, int) and 0 < limit < request.default_tokens else None
        self._max_tokens = request.max_tokens or own_limit or request.default_tokens
        seed = client.seed()
        self._first_seed = (seed + 1) % _SEEDS if isinstance(seed, int) and seed >= 0 else secrets.randbelow(_SEEDS)
        self.samples: list[Generation] = []
        self.healthy: bool | None = None
        """Whether the server answered; None while nothing is known."""

    def fetch(self, server: Server, count: int, seed_offset: int = 0) -> Steps[None]:
        quirks = replace(self._endpoint.quirks)
        room = count if server.takes_n else 1
        backoffs = iter(BACKOFF_SECONDS)
        request = self._request
        while count > 0:
            batch = Batch(
                count=min(count, room, quirks.most_choices),
                temperature=request.temperature,
                max_tokens=self._max_tokens,
                seed=self._first_seed + seed_offset,
                logprobs=request.logprobs,
                deadline=self._deadline,
                server=server,
                quirks=quirks,
            )
            outcome = yield from self._ask(batch)
            if isinstance(outcome, Replies):
                # Remembered only now: had the request failed again, the lesson would have been a wrong one.
                self._endpoint.quirks = replace(quirks)
                seed_offset += len(outcome.choices)  # Servers give choice i the seed + i.
                kept = self._keep(outcome, batch, count)
                count -= kept
                if kept:
                    continue
                outcome = Fault("the server broke off every choice", passing=True, outage=True)
            if server.choked_on_a_sample(outcome):
                self._receipt.warnings.append("the server could not read some samples, so others were drawn")
                seed_offset += batch.count
                outcome = replace(outcome, passing=True, outage=False)
            if server.has_no_room_now(outcome):
                if batch.count > 1:
                    room = (batch.count + 1) // 2
                    continue
                outcome = Fault("the prompt and a sample do not fit the server's context")
            if outcome.outage and not outcome.passing and self.samples and batch.count < count:
                # The server has just worked, so the other requests may too.
                self._receipt.warnings.append(f"sampling failed: {outcome.description}")
                count, seed_offset = count - batch.count, seed_offset + batch.count
            elif not self._learn(outcome, batch, quirks):
                yield from self._back_off(outcome, next(backoffs, None))

    def _ask(self, batch: Batch) -> Steps[Replies | Fault]:
        gate, abandoned = self._endpoint.in_flight, None
        yield from gate.enter(batch.deadline)
        # A timeout says nothing of the server if the time went on waiting here, or if the model is in this process.
        is_fair = not batch.deadline.is_half_gone and self._client.url()
        self._receipt.costs.append(Usage(requests=1))
        try:
            replies = yield from self._client.ask(batch)
        except OutOfTimeError as error:
            self.healthy = bool(self.healthy) if is_fair else self.healthy
            abandoned = error.abandoned
            raise
        except Exception as error:
            return self._client.read_fault(error, self._hidden)
        finally:
            if abandoned:
                abandoned.add_done_callback(lambda _: gate.leave())
            else:
                gate.leave()
        return replies if replies.choices else Fault("the reply had no choices", outage=True)

    def _keep(self, replies: Replies, batch: Batch, most: int) -> int:
        receipt = self._receipt
        receipt.costs.append(_tokens_of(replies))
        receipt.warnings += [replies.warning] if replies.warning else []
        if narrowing := sorted(batch.quirks.refused & {"top_k", "top_p", "min_p"}):
            receipt.warnings.append(
                f"the server refuses {', '.join(narrowing)}, so its defaults may narrow the samples"
            )
        whole = [reply for reply in replies.choices if not reply.was_broken_off][:most]
        self.healthy = True if whole else self.healthy
        for reply in whole:
            name = f"samples[{len(self.samples)}]"
            sample = read_generation(
                reply,
                name,
                self._client.stops(),
                receipt.warnings,
                logprobs=batch.logprobs,
                reads_tool_calls=self._request.reads_tool_calls or self._client.forces_tokens(),
                alone=len(replies.choices) == 1,
                with_alternatives="top_logprobs" not in batch.quirks.refused,
            )
            if batch.logprobs and sample.text.strip() and not sample.logprobs:
                raise ScoringError(
                    f"{name}.logprobs: the reply has no log-probabilities; {batch.server.logprobs_cure},"
                    " or use estimator='lexical_similarity'"
                )
            self.samples.append(sample)
        return len(whole)

    def _learn(self, fault: Fault, batch: Batch, quirks: Quirks) -> bool:
        """Whether the fault names something that the next request can do without."""
        if batch.count > 1 and batch.server.refuses_so_many_choices(fault):
            quirks.most_choices = (batch.count + 1) // 2
            return True
        if fault.status in (400, 422) or "unexpected keyword" in fault.said:
            named = set(re.findall(r"\w+", fault.said[:300])) & set(self._client.may_refuse(batch.server))
            if named - quirks.refused:
                quirks.refused |= named
                return True
        return False

    def _back_off(self, fault: Fault, backoff: float | None) -> Steps[None]:
        self.healthy = self.healthy or not fault.outage
        if fault.passing and backoff is not None and not self._endpoint.breaker.is_open:
            pause = max(fault.retry_after, backoff * random.uniform(0.5, 1))
            if pause < self._deadline.remaining():
                return (yield from sleep(pause))
        raise SamplingError(f"sampling failed: {fault.description}")


def _tokens_of(replies: Replies) -> Usage:
    if isinstance(total := replies.token_usage, Mapping) and total:
        prompt, completion = total.get("prompt_tokens") or 0, total.get("completion_tokens") or 0
    else:
        prompt, completion = replies.choices[0].input_tokens, sum(each.output_tokens or 0 for each in replies.choices)
    counted = sum(len(reply.entries) for reply in replies.choices)  # llama.cpp counts one choice only.
    return Usage(input_tokens=prompt, output_tokens=max(completion, counted))
