"""Draws samples from a LangChain chat model."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from pydantic import SecretStr

from sar_guard.errors import ScoringError, describe_error, without_secret
from sar_guard.limits import MIN_SAMPLES
from sar_guard.records import Generation, Usage
from sar_guard.sampling.call import ModelCall
from sar_guard.sampling.dialects import Batch, dialect_of
from sar_guard.sampling.isolation import isolated
from sar_guard.sampling.protocol import Drawn, SampleRequest
from sar_guard.sampling.replies import read_reply
from sar_guard.waiting import Deadline, OutOfTimeError, Steps

_DEFAULT_SAMPLE_TOKENS = 512
_SEEDS = 2**30  # Leaves room below 2**31, where servers' seeds end.


@dataclass(frozen=True)
class ChatSampler:
    """A finished call and its reply, the draft."""

    call: ModelCall
    draft: BaseMessage

    def answer(self, warnings: list[str], *, logprobs: bool) -> Generation:
        try:
            return read_reply(self.draft, self.call, "answer", warnings, logprobs=True)
        except ScoringError:
            if logprobs:
                raise
            return read_reply(self.draft, self.call, "answer", warnings, logprobs=False)

    def draw(self, request: SampleRequest, into: Drawn) -> Steps[None]:
        """Ask for all samples at once, and again for as long as a server gives fewer."""
        dialect = dialect_of(self.call.model)
        try:
            dialect.check(self.call)
        except ValueError as error:
            raise ScoringError(str(error)) from None
        max_tokens = request.max_tokens or _capped(dialect.token_limit(self.call))
        seed = dialect.seed(self.call)
        first_seed = (seed + 1) % _SEEDS if isinstance(seed, int) and seed >= 0 else secrets.randbelow(_SEEDS)
        most_at_once = request.count
        while missing := request.count - len(into.samples):
            batch = Batch(
                count=min(missing, most_at_once),
                temperature=request.temperature,
                max_tokens=max_tokens,
                seed=first_seed + len(into.samples),  # Servers give choice i the seed + i.
                logprobs=request.logprobs,
                seconds=request.deadline.remaining(),
            )
            try:
                replies = yield from _ask(dialect.for_samples(self.call, batch), request.deadline, into)
            except OutOfTimeError:
                raise
            except Exception as error:
                if batch.count > 1 and _too_many_at_once(error):
                    most_at_once = (batch.count + 1) // 2
                    continue
                reason = f"sampling failed: {self._describe(error)}"
                if len(into.samples) < MIN_SAMPLES:
                    raise ScoringError(reason) from None
                into.warnings.append(reason)
                return
            for reply in replies[:missing]:
                name = f"samples[{len(into.samples)}]"
                into.samples.append(read_reply(reply, self.call, name, into.warnings, logprobs=request.logprobs))

    def _describe(self, error: Exception) -> str:
        status = getattr(error, "status_code", None)
        if not isinstance(status, int):
            described = describe_error(error, [self.draft.text])
        elif 400 <= status < 500:
            # A refused request generated nothing, so the server's words cannot quote a sample.
            body = getattr(error, "body", None)
            said = body.get("message") if isinstance(body, Mapping) else None
            described = f"HTTP {status}: {said or error}"
        else:
            described = f"HTTP {status}"
        for value in vars(self.call.model).values():
            if isinstance(value, SecretStr):
                described = without_secret(described, value.get_secret_value())
        return described[:400]


def _capped(limit: object) -> int:
    return min(limit, _DEFAULT_SAMPLE_TOKENS) if isinstance(limit, int) and limit > 0 else _DEFAULT_SAMPLE_TOKENS


def _too_many_at_once(error: Exception) -> bool:
    """llama.cpp takes as many choices as it has slots, four by default."""
    return getattr(error, "status_code", None) == 400 and "n_cmpl" in str(error)


def _ask(call: ModelCall, deadline: Deadline, into: Drawn) -> Steps[list[BaseMessage]]:
    into.usage = into.usage.model_copy(update={"requests": into.usage.requests + 1})
    result: LLMResult = yield from isolated(
        lambda: call.model.generate([call.messages], stop=call.stop, **call.kwargs),
        lambda: call.model.agenerate([call.messages], stop=call.stop, **call.kwargs),
        deadline,
    )
    replies = [generation.message for generation in result.generations[0] if isinstance(generation, ChatGeneration)]
    if not replies:
        raise ScoringError("the reply had no choices")
    into.usage = _plus_tokens(into.usage, result, replies)
    return replies


def _plus_tokens(usage: Usage, result: LLMResult, replies: list[BaseMessage]) -> Usage:
    if total := (result.llm_output or {}).get("token_usage"):
        # Each choice then repeats this total.
        prompt, completion = total.get("prompt_tokens") or 0, total.get("completion_tokens") or 0
    else:
        each = [getattr(reply, "usage_metadata", None) or {} for reply in replies]
        prompt, completion = each[0].get("input_tokens", 0), sum(one.get("output_tokens", 0) for one in each)
    # llama.cpp counts the tokens of one choice only.
    listed = [reply.response_metadata.get("logprobs") for reply in replies]
    counted = sum(len(entries.get("content") or ()) for entries in listed if isinstance(entries, Mapping))
    return Usage(
        requests=usage.requests,
        input_tokens=usage.input_tokens + prompt,
        output_tokens=usage.output_tokens + max(completion, counted),
    )
