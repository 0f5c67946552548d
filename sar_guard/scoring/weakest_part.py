"""The estimators that judge an answer part by part. The whole is as sure as its weakest part."""

import math
from collections.abc import Iterable

from sar_guard.core.evidence import NEED_PARTS, Claim, Evidence, Field


def doubt(part: Field | Claim) -> float:
    """Its own surprise, and how little the samples support it."""
    return part.surprise - math.log((1 + float(part.support.sum())) / (1 + len(part.support)))


def fields(evidence: Evidence) -> float:
    return _weakest(evidence.fields)


def tool_calls(evidence: Evidence) -> float:
    return _weakest(evidence.tool_calls)


def sentences(evidence: Evidence) -> float:
    return _weakest(evidence.sentences)


def without_support(evidence: Evidence) -> Evidence:
    measured = vars(evidence)
    bare = {
        kind: [part._replace(support=part.support[:0]) for part in measured[kind]]
        for kind in NEED_PARTS.intersection(measured)
    }
    return Evidence(**measured | bare)


def _weakest(parts: Iterable[Field | Claim]) -> float:
    return max(map(doubt, parts))
