"""The distinct answers among a draft and its samples."""

from sar_guard.core.records import Generation, Trace
from sar_guard.scoring.words import agreement, wordings_of_texts

_LEAST_VOTES = 2
_LEAST_SHARE = 0.8


def split_between(trace: Trace, most: int) -> list[str] | None:
    """The answers, commonest first, if a few recur and those are nearly all that was said."""
    replies = [trace.answer, *trace.samples]
    groups = [group for group in _groups(trace.question, replies, least_agreement=0.5) if len(group) >= _LEAST_VOTES]
    if not 2 <= len(groups) <= most or sum(map(len, groups)) < _LEAST_SHARE * len(replies):
        return None
    return [group[0].text.strip() for group in groups]


def with_consensus(trace: Trace) -> Trace | None:
    """The trace in which the answer of most samples has changed places with a draft that contradicts it."""
    largest = next(iter(_groups(trace.question, trace.samples, least_agreement=1)), [])
    if 2 * len(largest) <= len(trace.samples):
        return None
    if agreement(*wordings_of_texts(trace.question, [largest[0].text, trace.answer.text])):
        return None
    others = [sample for sample in trace.samples if sample is not largest[0]]
    fits_in = bool(trace.answer.logprobs) or not largest[0].logprobs
    return trace.model_copy(update={"answer": largest[0], "samples": [*others, trace.answer] if fits_in else others})


def _groups(question: str, replies: list[Generation], least_agreement: float) -> list[list[Generation]]:
    """Largest first. What was cut off, or calls a tool, cannot be served."""
    whole = [reply for reply in replies if not reply.was_cut_off and not reply.calls]
    wordings = wordings_of_texts(question, [reply.text for reply in whole])
    groups: dict[int, list[Generation]] = {}
    for index, reply in enumerate(whole):
        leaders = (leader for leader in groups if agreement(wordings[leader], wordings[index]) >= least_agreement)
        groups.setdefault(next(leaders, index), []).append(reply)
    return sorted(groups.values(), key=len, reverse=True)
