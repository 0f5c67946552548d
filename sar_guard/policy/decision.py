"""From what was measured of an answer's parts to the decision, and to the verdict's account of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sar_guard.core.evidence import Claim, Field
from sar_guard.core.records import Sentence
from sar_guard.policy.bands import Decision, Policy
from sar_guard.scoring.weakest_part import doubt

UNGROUNDED = "the documents do not support the answer"
REFUSED = "the model says that it does not know"


@dataclass
class Findings:
    fields: Sequence[Field] = ()
    claims: Sequence[Claim] = ()
    parts_decide: bool = False
    """Else another estimator does, and the thresholds are not on the parts' scale."""
    grounding: Mapping[tuple[int, int], float] = field(default_factory=dict)
    is_refusal: bool = False


def decide(policy: Policy, confidence: float | None, findings: Findings) -> tuple[Decision, dict[str, Any]]:
    if confidence is None:
        return policy.decide(None), {}
    if findings.is_refusal:
        return policy.reject(), {"reason": REFUSED}
    if findings.fields and findings.fields[0].tool is not None and findings.parts_decide:
        return _of_tool_calls(policy, findings.fields)
    decision = policy.decide(confidence)
    if findings.fields:
        return decision, _fields(
            findings.fields, [policy.threshold if findings.parts_decide else None] * len(findings.fields)
        )
    sentences = _sentences(policy, findings, decision)
    if not findings.grounding:
        return decision, {"sentences": sentences}
    grounding, least = min(findings.grounding.values()), policy.grounding_threshold or 0
    account = {"sentences": sentences, "grounding": grounding, "grounding_threshold": least}
    if grounding < least:
        return policy.reject(), account | {"reason": UNGROUNDED}
    return decision._replace(status="confident") if least and decision.status == "scored" else decision, account


def _of_tool_calls(policy: Policy, fields: Sequence[Field]) -> tuple[Decision, dict[str, Any]]:
    """The value that lies farthest below its own tool's threshold decides."""
    policies = {part.tool: policy.for_tool(part.tool or "") for part in fields}
    judged = [(part, own) for part in fields if (own := policies[part.tool])] or [(part, policy) for part in fields]
    part, deciding = min(judged, key=lambda each: _confidence(each[0]) - (each[1].threshold or 0))
    account = _fields([part for part, _ in judged], [own.threshold for _, own in judged])
    whole = {"confidence": _confidence(part), "score": doubt(part) + 0.0}
    return deciding.decide(_confidence(part)), account | whole


def _fields(fields: Sequence[Field], thresholds: Sequence[float | None]) -> dict[str, Any]:
    found = {part.path: _confidence(part) for part in fields}
    weak = [part.path for part, least in zip(fields, thresholds, strict=True) if _confidence(part) < (least or 0)]
    return {"fields": found, "weak_fields": sorted(weak, key=found.__getitem__)}


def _sentences(policy: Policy, findings: Findings, decision: Decision) -> list[Sentence]:
    confidences = {(claim.start, claim.end): _confidence(claim) for claim in findings.claims}
    sentences = []
    for span in confidences or findings.grounding:
        confidence, grounding = confidences.get(span), findings.grounding.get(span)
        is_unsure = decision.status == "uncertain"
        if findings.parts_decide:
            is_unsure = confidences[span] < (policy.threshold or 0)
        is_weak = is_unsure or (grounding is not None and grounding < (policy.grounding_threshold or 0))
        sentences.append(Sentence(start=span[0], end=span[1], confidence=confidence, grounding=grounding, weak=is_weak))
    return sentences


def _confidence(part: Field | Claim) -> float:
    return min(1.0, math.exp(-doubt(part)))
