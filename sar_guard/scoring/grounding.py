"""From what the documents say of a claim to the chance that they support it; and the estimator of that alone."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files

from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import GROUNDING, Backing, Evidence
from sar_guard.core.records import Finding
from sar_guard.scoring.combiner import Combiner, Score, SentenceScore
from sar_guard.scoring.formulas import logistic

WEIGHTS: Mapping[str, float] = json.loads(files(__package__).joinpath("grounding.json").read_bytes())
"""In log odds. `benchmarks/grounding/fit.py` writes them."""

_CONTRADICTED, _LEAST, _SURE = 0.01, 0.02, 0.99
_DENIED = 0.55
_WITHOUT_ITS_VALUE = 0.5


def is_contradicted(backing: Backing) -> bool:
    return (backing.features["denied"] if backing.checker_says is None else -backing.checker_says) >= _DENIED


def support_of(backing: Backing) -> float:
    if is_contradicted(backing):
        return _CONTRADICTED
    if (chance := backing.checker_says) is None:
        chance = logistic(sum(weight * backing.features[name] for name, weight in WEIGHTS.items()))
        chance *= _WITHOUT_ITS_VALUE if backing.features["value"] else 1  # The checker is poor at numbers.
    return _LEAST + (_SURE - _LEAST) * min(1.0, max(0.0, chance))


def finding_of(backing: Backing) -> Finding:
    return "contradicted" if is_contradicted(backing) else "supported" if support_of(backing) >= 0.5 else "not_found"


def sentence_score(span: tuple[int, int], confidence: float, backing: Backing | None) -> SentenceScore:
    if not backing:
        return SentenceScore(*span, confidence)
    finding = finding_of(backing)
    shown = {"supported": backing.sources, "contradicted": [backing.against] if backing.against else []}
    return SentenceScore(*span, confidence, support_of(backing), finding, shown.get(finding, []))


@dataclass(frozen=True, kw_only=True)
class Grounding(Combiner):
    """A reply is as well supported as its weakest claim."""

    scores_sentences = True

    def score(self, evidence: Evidence) -> Score:
        if not evidence.grounding:
            raise ScoringError("answer.text: it claims nothing that the documents could support")
        sentences = [sentence_score(each.span, support_of(each), each) for each in evidence.grounding]
        weakest = min(each.confidence for each in sentences)
        return Score(self.name, -math.log(weakest), sentences=sentences, evidence=[GROUNDING])


BY_DOCUMENTS = Grounding(name=GROUNDING, needs=frozenset({GROUNDING}))
