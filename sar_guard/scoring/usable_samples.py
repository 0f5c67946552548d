"""Picks the generations of a trace that count, or says why the trace cannot be scored."""

from typing import Any, NamedTuple

from sar_guard.core.alignment import join_empty_tokens
from sar_guard.core.errors import ScoringError
from sar_guard.core.limits import MIN_SAMPLES
from sar_guard.core.records import Generation, Trace

CURE = "set logprobs=True on the model, on a server that returns them, or use the default estimator with samples"


class Selection(NamedTuple):
    trace: Trace
    empty_samples: int
    warnings: list[str]


def check_answer(answer: Generation, *, logprobs: bool) -> None:
    if not answer.text.strip():
        why = ", as it met its token limit first, which reasoning can use up; raise max_tokens" * answer.was_cut_off
        raise ScoringError(f"answer.text: the answer is empty{why}")
    if logprobs and not answer.logprobs:
        raise ScoringError(f"answer.{answer.why_unread or f'logprobs: the answer has no log-probabilities; {CURE}'}")


def select(trace: Trace, count: int, *, logprobs: bool, is_prose: bool = True, are_optional: bool = False) -> Selection:
    """Keep those of the first `count` samples that have text, and log-probabilities if they are needed."""
    first = trace.samples[:count]
    usable = {index: sample for index, sample in enumerate(first) if has_text(sample, is_prose=is_prose)}
    empty = len(first) - len(usable)
    if len(usable) < min(len(first) if are_optional else count, MIN_SAMPLES):
        raise ScoringError(f"samples: {MIN_SAMPLES} usable samples are needed; found {len(usable)}, and {empty} empty")
    unread = [index for index, sample in usable.items() if logprobs and not sample.logprobs]
    warnings = []
    if unread:
        why = usable[unread[0]].why_unread or f"logprobs: the sample has no log-probabilities; {CURE}"
        # What sets them apart may be what they say, and then the rest would agree too well.
        if 2 * len(unread) >= len(usable):
            raise ScoringError(f"samples[{unread[0]}].{why}")
        warnings.append(f"{len(unread)} of {len(first)} samples were left out; samples[{unread[0]}].{why}")
        usable = {index: sample for index, sample in usable.items() if index not in unread}
    if len(first) < count:
        warnings.append(f"only {len(first)} of {count} samples are there")
    if empty:
        warnings.append(f"{empty} of {len(first)} samples had no text and were left out")
    if cut := sum(sample.was_cut_off for sample in usable.values()):
        warnings.append(f"{cut} of {len(first)} samples were cut off at the token limit, and scored as they stand")
    whole = {"answer": _whole_characters(trace.answer), "samples": list(map(_whole_characters, usable.values()))}
    return Selection(trace.model_copy(update=whole), empty, warnings)


def has_text(sample: Generation, *, is_prose: bool) -> bool:
    """Beside prose a tool call has none: calls that agree with each other would vouch for the answer."""
    return not is_prose if sample.calls else bool(sample.text.strip())


def _whole_characters(generation: Generation) -> Generation:
    """Deleted alone, an empty token would look irrelevant, and its log-probability would not count."""
    if not generation.tokens or not generation.logprobs or all(generation.tokens):
        return generation
    joined = join_empty_tokens(zip(generation.tokens, generation.logprobs, strict=True))
    changes: dict[str, Any] = {"tokens": [each.token for each in joined], "logprobs": [each.logprob for each in joined]}
    listed = generation.token_alternatives
    kept = [own for token, own in zip(generation.tokens, listed or (), strict=False) if token]
    changes["token_alternatives"] = kept if len(kept) == len(joined) else listed and []
    return generation.model_copy(update=changes)
