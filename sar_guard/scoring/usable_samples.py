"""Picks the generations of a trace that count, or says why the trace cannot be scored."""

from typing import NamedTuple

from sar_guard.core.alignment import join_empty_tokens
from sar_guard.core.errors import ScoringError
from sar_guard.core.limits import MIN_SAMPLES
from sar_guard.core.records import Generation, Trace

CURE = "set logprobs=True on the model, on a server that returns them, or use estimator='lexical_similarity'"


class Selection(NamedTuple):
    trace: Trace
    empty_samples: int
    warnings: list[str]


def check_answer(answer: Generation, *, logprobs: bool) -> None:
    if not answer.text.strip():
        raise ScoringError("answer.text: the answer is empty")
    if logprobs and not answer.logprobs:
        raise ScoringError(f"answer.logprobs: the answer has no log-probabilities; {CURE}")


def select(trace: Trace, count: int, *, logprobs: bool, is_prose: bool = True) -> Selection:
    """Keep those of the first `count` samples that have text."""
    first = trace.samples[:count]
    usable = {index: sample for index, sample in enumerate(first) if has_text(sample, is_prose=is_prose)}
    empty = len(first) - len(usable)
    if len(usable) < min(count, MIN_SAMPLES):
        raise ScoringError(f"samples: {MIN_SAMPLES} usable samples are needed; found {len(usable)}, and {empty} empty")
    for index, sample in usable.items():
        if logprobs and not sample.logprobs:
            raise ScoringError(f"samples[{index}].logprobs: the sample has no log-probabilities; {CURE}")

    warnings = []
    if len(first) < count:
        warnings.append(f"only {len(first)} of {count} samples are there")
    if empty:
        warnings.append(f"{empty} of {len(first)} samples had no text and were left out")
    if cut := sum(sample.finish_reason == "length" for sample in usable.values()):
        warnings.append(f"{cut} of {len(first)} samples were cut off at the token limit, and scored as they stand")
    whole = {"answer": _whole_characters(trace.answer), "samples": list(map(_whole_characters, usable.values()))}
    return Selection(trace.model_copy(update=whole), empty, warnings)


def has_text(sample: Generation, *, is_prose: bool) -> bool:
    """Beside prose a tool call has none: calls that agree with each other would vouch for the answer."""
    return bool(sample.text.strip()) and not (is_prose and sample.calls)


def _whole_characters(generation: Generation) -> Generation:
    """Deleted alone, an empty token would look irrelevant, and its log-probability would not count."""
    if not generation.tokens or not generation.logprobs or all(generation.tokens):
        return generation
    joined = join_empty_tokens(zip(generation.tokens, generation.logprobs, strict=True))
    return generation.model_copy(update={"tokens": [e.token for e in joined], "logprobs": [e.logprob for e in joined]})
