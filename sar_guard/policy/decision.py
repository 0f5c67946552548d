"""From the scores of an answer and of its parts to the decision, and to the verdict's account of the parts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sar_guard.core.records import Sentence
from sar_guard.policy.bands import Decision, Policy
from sar_guard.scoring.combiner import FieldScore, Score, SentenceScore

UNGROUNDED = "the documents do not support the answer"
CONTRADICTED = "the documents contradict the answer"
CUT_OFF = "the answer was cut off before its end, so it may say less than the model meant; raise max_tokens"
REFUSED = "the model says that it does not know"


@dataclass(frozen=True)
class Ruling:
    """A decision, with its grounds."""

    decision: Decision
    reason: str | None = None
    score: float | None = None
    confidence: float | None = None
    fields: dict[str, float] = field(default_factory=dict)
    weak_fields: list[str] = field(default_factory=list)
    sentences: list[Sentence] = field(default_factory=list)
    grounding: float | None = None


def on_failure(policy: Policy, reason: str) -> Ruling:
    return Ruling(policy.decide(None), reason)


def on_refusal(policy: Policy) -> Ruling:
    return Ruling(policy.reject(), REFUSED, confidence=0.0)


def on_cut_off(policy: Policy, ruling: Ruling) -> Ruling:
    """Its score is that of the words so far, and "The dose is 2" is as sure as "The dose is 2.5 mg"."""
    if ruling.decision.status == "scored":
        return replace(ruling, reason=CUT_OFF)
    sentences = [*ruling.sentences[:-1], *(last.model_copy(update={"weak": True}) for last in ruling.sentences[-1:])]
    return replace(ruling, decision=policy.reject(), reason=CUT_OFF, sentences=sentences)


def on_scores(policy: Policy, scores: Sequence[Score], confidence: float) -> Ruling:
    """The first score decides, and `confidence` is its own."""
    deciding = scores[0]
    if deciding.calls:
        return _of_tool_calls(policy, deciding)
    ruling = Ruling(policy.decide(confidence), score=deciding.value, confidence=confidence)
    if deciding.fields:
        return _with_fields(ruling, [(part, policy.threshold) for part in deciding.fields])
    return _with_sentences(ruling, deciding.sentences, policy.threshold or 0)


def _of_tool_calls(policy: Policy, score: Score) -> Ruling:
    """What lies farthest below its own threshold decides: a tool's calls, or a claim beside them."""
    policies = {tool: own for tool in score.calls if (own := policy.for_tool(tool))}
    judged = [(score.calls[tool], own) for tool, own in policies.items()]
    judged += [(each.confidence, policy) for each in score.sentences if policy.bands]
    confidence, deciding = min(judged, key=lambda each: each[0] - (each[1].threshold or 0))
    ruling = Ruling(deciding.decide(confidence), score=-math.log(confidence), confidence=confidence)
    fields = [(part, policies[part.tool].threshold) for part in score.fields if part.tool in policies]
    return _with_sentences(_with_fields(ruling, fields), score.sentences, policy.threshold or 0)


def _with_fields(ruling: Ruling, with_thresholds: Sequence[tuple[FieldScore, float | None]]) -> Ruling:
    found = {part.path: part.confidence for part, _ in with_thresholds}
    weak = [part.path for part, least in with_thresholds if part.confidence < (least or 0)]
    return replace(ruling, fields=found, weak_fields=sorted(weak, key=found.__getitem__))


def _with_sentences(ruling: Ruling, scored: Sequence[SentenceScore], least: float) -> Ruling:
    sentences = [Sentence(**each._asdict(), weak=each.confidence < least) for each in scored]
    found = {each.support for each in sentences if each.weak}
    return replace(
        ruling,
        reason=CONTRADICTED if "contradicted" in found else UNGROUNDED if "not_found" in found else None,
        sentences=sentences,
        grounding=min((each.grounding for each in scored if each.grounding is not None), default=None),
    )
