"""Asks a model whether a claim is correct, and whether it is wrong, and reads one token of each reply."""

import json
import math
from dataclasses import dataclass, replace
from functools import partial

from sar_guard.backends.client import Batch, Client
from sar_guard.backends.endpoints import Caller, Endpoint
from sar_guard.backends.faults import Fault
from sar_guard.backends.reply import Reply, alternatives_of
from sar_guard.backends.servers.base import Server
from sar_guard.backends.step_down import NARROWING
from sar_guard.core.backend import Receipt
from sar_guard.core.errors import ScoringError
from sar_guard.core.limits import ALTERNATIVES
from sar_guard.core.records import Usage
from sar_guard.core.waiting import Deadline, Steps, together

# A server reads a chat template's marks, such as <|im_end|> and [INST], wherever they stand.
_MARKS = {ord(mark): f"\\u{ord(mark):04x}" for mark in "<[|\uff5c\u0085\u2028\u2029"}
_LEAST_SHARE = 0.1  # With less on "Yes" and "No" together, the model is doing something else.
_LEAST_CHANCE = 1e-6


class RefusedError(ScoringError):
    """The server does not take such a request, so trying again will not help."""


def quoted(text: str) -> str:
    """So that it stays data in a prompt."""
    return json.dumps(text, ensure_ascii=False).translate(_MARKS)


def remark_on(claim: str, quality: str) -> str:
    return f"Proposed answer: {quoted(claim)}\nIs the proposed answer {quality}? Reply Yes or No."


@dataclass(frozen=True)
class Checker:
    client: Client
    server: Server
    endpoint: Endpoint
    caller: Caller
    deadline: Deadline
    receipt: Receipt

    def odds(self, claim: str) -> Steps[list[float] | None]:
        """The log odds of "Yes" to each question. None if the model says neither.

        A guard can do without them, so nothing is tried twice, and a server that refuses is left alone for a while.
        """
        if self.client.forces_tokens() or self.client.must_call_a_tool() or self.client.turns()[-1].role == "ai":
            return None
        lesson = self.caller.lessons["check", bool(self.client.tools())]
        if refusal := lesson.recall():
            raise RefusedError(refusal)
        asking = [self._ask(claim, quality) for quality in ("correct", "wrong")]
        if self.server.batches_requests:
            replies = yield from together(asking)
        else:
            replies = [(yield from asking[0])]
            if isinstance(replies[0], float):
                replies.append((yield from asking[1]))
        fault = next((each for each in replies if isinstance(each, Fault)), None)
        is_refused = fault is not None and fault.may_blame_a_setting and not fault.outage
        lesson.learn("the server refuses it" if is_refused else None)
        if fault:
            raise (RefusedError if is_refused else ScoringError)(fault.description)
        found = [each for each in replies if isinstance(each, float)]
        return found if len(found) == len(asking) else None

    def _ask(self, claim: str, quality: str) -> Steps[float | Fault | None]:
        if not (client := self.client.with_remark(remark_on(claim, quality))):
            return None
        batch = Batch(1, 0.0, 1, 0, True, self.deadline, self.server, self.caller, NARROWING | {"seed"}, ALTERNATIVES)
        self.receipt.costs.append(Usage(requests=1))
        try:
            reply = (yield from self.endpoint.in_flight.holding(partial(client.ask, batch), self.deadline)).choices[0]
        except ScoringError as error:
            return Fault(str(error), outage=True)
        except Exception as error:
            fault = client.read_fault(error, [claim])
            # This prompt holds the draft, and a server's words may repeat it.
            return replace(fault, description=f"HTTP {fault.status}") if fault.status else fault
        self.receipt.costs.append(Usage(input_tokens=reply.input_tokens, output_tokens=reply.output_tokens or 1))
        return _odds_of_yes(reply)


def _odds_of_yes(reply: Reply) -> float | None:
    listed = alternatives_of(reply.entries[0]) if reply.entries else []
    chances = [(token.strip(" \t\n*\"'.\u2581").casefold(), math.exp(logprob)) for token, logprob in listed]
    yes, no = (sum(chance for token, chance in chances if token == word) for word in ("yes", "no"))
    if yes + no < _LEAST_SHARE:
        return None
    unlisted = max(_LEAST_CHANCE, min(chances[-1][1], 1 - sum(chance for _, chance in chances)))
    return round(math.log((yes or unlisted) / (no or unlisted)), 4)
