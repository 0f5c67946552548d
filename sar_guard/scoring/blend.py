"""`sar_auto`: one logistic blend gives each part of a reply its chance of being right, whatever the reply's kind."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import (
    FURTHER_EVIDENCE,
    GROUNDING,
    HIDDEN_STATE,
    TOKEN_ALTERNATIVES,
    Backing,
    Evidence,
    Part,
)
from sar_guard.scoring.combiner import Combiner, FieldScore, Score
from sar_guard.scoring.formulas import logistic
from sar_guard.scoring.grounding import finding_of, is_contradicted, sentence_score, support_of
from sar_guard.scoring.weights import BUILT_IN, Table, Weights
from sar_guard.signals.signal import Input

AUTO = "sar_auto"
BLEND_VERSION = 1
"""Raised by any change to its signals or weights, since a profile's threshold holds for one version."""
FITTED_SAMPLES = 5
OVERLAP = f"{TOKEN_ALTERNATIVES}.overlap"
_LEAST_CONFIDENCE = 1e-6
# In log odds: the most that samples add to the log-probabilities, if they are copies of the answer and if they are not.
_OF_COPIES, _OF_OTHERS = 1.0, 4.0
_BESIDE_DOCUMENTS = 0.5  # The share of its log odds that the model's own evidence keeps.


def features(part: Part) -> Table:
    found = {"constant": 1.0} if part.support or part.surprise is not None else {}
    found |= part.support._asdict() if part.support else {}
    found |= {} if part.surprise is None else {"surprise": math.sqrt(part.surprise)}
    if TOKEN_ALTERNATIVES in part.clues:  # They tell some of what the others do, which must not count twice.
        others = BUILT_IN.with_samples if part.support else BUILT_IN.alone
        found[OVERLAP] = sum(others[name] * value for name, value in found.items())
    return found | dict(part.clues)


def chance(part: Part, samples: int, weights: Weights = BUILT_IN) -> float:
    if not part.backing or not _counts(part.backing):
        return _chance_of(_own_log_odds(part, samples, weights))
    support = support_of(part.backing)
    if is_contradicted(part.backing) or (part.support is None and part.surprise is None):
        return support
    own = _own_log_odds(part, samples, weights)
    joined = _chance_of(math.log(support / (1 - support)) + _BESIDE_DOCUMENTS * own)
    # A model that is sure of what its documents lack is the very case that they are checked for.
    return joined if finding_of(part.backing) == "supported" else min(joined, support)


def _counts(backing: Backing) -> bool:
    return backing.is_owed or finding_of(backing) != "not_found"


def _chance_of(log_odds: float) -> float:
    return max(_LEAST_CONFIDENCE, logistic(log_odds))


def _own_log_odds(part: Part, samples: int, weights: Weights) -> float:
    if part.support is None and part.surprise is None:
        raise ScoringError("answer.logprobs: with no samples, the answer needs log-probabilities, and it has none")
    log_odds = alone = _log_odds(weights.alone, part._replace(support=None))
    if part.support:
        # Fewer samples than were fitted on say less.
        share = min(1.0, samples / (samples + 1) * (FITTED_SAMPLES + 1) / FITTED_SAMPLES)
        log_odds = share * _log_odds(weights.with_samples, part) + (1 - share) * alone
    if part.support and part.surprise is not None:
        # Copies of an unlikely answer come from a server that narrows its samples, and not from knowledge.
        log_odds = min(log_odds, alone + _OF_OTHERS - (_OF_OTHERS - _OF_COPIES) * part.support.wording)
    return log_odds


def _log_odds(table: Table, part: Part) -> float:
    return sum(table.get(name, 0.0) * value for name, value in features(part).items())


def source_of(clue: str) -> str:
    return clue.partition(".")[0]


@dataclass(frozen=True, kw_only=True)
class Blend(Combiner):
    """A reply is as sure as its weakest part, so its length alone does not count against it."""

    parts: str
    """The signal that measures them."""
    weights: Weights = BUILT_IN
    scores_sentences = True

    def score(self, evidence: Evidence) -> Score:
        parts: list[Part] = getattr(evidence, self.parts)
        if GROUNDING in self.needs:
            parts = _with_backings(parts, evidence.grounding, are_claims=self.parts == "claims")
        if self.weights.probe and evidence.hidden_state is not None:
            probed = {HIDDEN_STATE: self.weights.probe(evidence.hidden_state)}
            parts = [part.with_clues(probed) for part in parts]
        samples = len(evidence.samples)
        scored = [(part, chance(part, samples, self.weights)) for part in parts]
        tools = dict.fromkeys(part.tool for part in parts if part.tool is not None)
        calls = {
            tool: chance(_as_one([part for part in parts if part.tool == tool]), samples, self.weights)
            for tool in tools
        }
        sources = {source_of(clue) for part in parts for clue in part.clues}
        sources |= {GROUNDING for part in parts if part.backing}
        used = {
            "logprobs": any(part.surprise is not None for part in parts),
            "relevance": any(part.is_weighed for part in parts),
            "samples": any(part.support for part in parts),
            **{name: name in sources for name in FURTHER_EVIDENCE},
        }
        return Score(
            self.name,
            -math.log(min([*(confidence for _, confidence in scored), *calls.values()])),
            [FieldScore(part.path, part.tool, confidence) for part, confidence in scored if part.path is not None],
            [sentence_score(part.span, confidence, part.backing) for part, confidence in scored if part.span],
            calls,
            [name for name, counted in used.items() if counted],
            parts,
        )


def _with_backings(parts: Sequence[Part], backings: Sequence[Backing], *, are_claims: bool) -> list[Part]:
    left = {each.span: each if are_claims else each._replace(is_owed=each.is_owed_in_a_sum) for each in backings}
    backed = [part._replace(backing=left.pop(part.span, None)) if part.span else part for part in parts]
    if are_claims:  # The others only speak of the documents.
        backed = [part for part in backed if part.backing] or backed
    faults = [each for each in left.values() if _counts(each) and finding_of(each) != "supported"]
    return sorted(
        [*backed, *(Part(None, None, each.span, backing=each) for each in faults)], key=lambda part: part.span or (0, 0)
    )


def _as_one(parts: Sequence[Part]) -> Part:
    """A call is one claim, whose words are its name and its arguments."""
    supports = [part.support for part in parts if part.support]
    surprises = [part.surprise for part in parts if part.surprise is not None]
    return Part(min(supports, default=None), sum(surprises) if surprises else None)


def blend_of(parts: str) -> Blend:
    optional = {Input.SAMPLES, Input.ANSWER_LOGPROBS, Input.SIMILARITY_MODEL, Input.STANCE_MODEL, Input.CHECKER}
    return Blend(name=AUTO, parts=parts, needs=frozenset({parts, "hidden_state"}), welcomes=frozenset(optional))
