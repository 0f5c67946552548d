"""`sar_auto`: one logistic blend gives each part of a reply its chance of being right, whatever the reply's kind."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import Evidence, Part, Support
from sar_guard.scoring.combiner import Combiner, FieldScore, Score, SentenceScore
from sar_guard.signals.signal import Input

AUTO = "sar_auto"
BLEND_VERSION = 1
"""Raised by any change to its signals or weights, since a profile's threshold holds for one version."""
FITTED_SAMPLES = 5
WEIGHTS: dict[str, dict[str, float]] = json.loads(files(__package__).joinpath("blend.json").read_bytes())
"""`benchmarks/conversation/fit.py` writes them."""
_LEAST_CONFIDENCE = 1e-6
# In log odds: the most that samples add to the log-probabilities, if they are copies of the answer and if they are not.
_OF_COPIES, _OF_OTHERS = 1.0, 4.0


def features(support: Support | None, surprise: float | None) -> dict[str, float]:
    found = {"constant": 1.0, **(support._asdict() if support else {})}
    return found if surprise is None else found | {"surprise": math.sqrt(surprise)}


def chance(support: Support | None, surprise: float | None, samples: int) -> float:
    if support is None and surprise is None:
        raise ScoringError("answer.logprobs: with no samples, the answer needs log-probabilities, and it has none")
    alone = 0.0 if surprise is None else _log_odds("alone", None, surprise)
    log_odds = alone
    if support:
        # Fewer samples than were fitted on say less.
        share = min(1.0, samples / (samples + 1) * (FITTED_SAMPLES + 1) / FITTED_SAMPLES)
        log_odds = share * _log_odds("with_samples", support, surprise) + (1 - share) * alone
    if support and surprise is not None:
        # Copies of an unlikely answer come from a server that narrows its samples, and not from knowledge.
        log_odds = min(log_odds, alone + _OF_OTHERS - (_OF_OTHERS - _OF_COPIES) * support.wording)
    return max(_LEAST_CONFIDENCE, (1 + math.tanh(log_odds / 2)) / 2)


def _log_odds(table: str, support: Support | None, surprise: float | None) -> float:
    return sum(WEIGHTS[table].get(name, 0.0) * value for name, value in features(support, surprise).items())


@dataclass(frozen=True, kw_only=True)
class Blend(Combiner):
    """A reply is as sure as its weakest part, so its length alone does not count against it."""

    parts: str
    """The signal that measures them."""

    def score(self, evidence: Evidence) -> Score:
        parts: list[Part] = getattr(evidence, self.parts)
        samples = len(evidence.samples)
        scored = [(part, chance(part.support, part.surprise, samples)) for part in parts]
        tools = dict.fromkeys(part.tool for part in parts if part.tool is not None)
        calls = {tool: _of_a_call([part for part in parts if part.tool == tool], samples) for tool in tools}
        used = {
            "logprobs": any(part.surprise is not None for part in parts),
            "relevance": any(part.is_weighed for part in parts),
            "samples": any(part.support for part in parts),
        }
        return Score(
            self.name,
            -math.log(min([*(confidence for _, confidence in scored), *calls.values()])),
            [FieldScore(part.path, part.tool, confidence) for part, confidence in scored if part.path is not None],
            [SentenceScore(*part.span, confidence) for part, confidence in scored if part.span],
            calls,
            [name for name, counted in used.items() if counted],
        )


def _of_a_call(parts: Sequence[Part], samples: int) -> float:
    """A call is one claim, whose words are its name and its arguments."""
    supports = [part.support for part in parts if part.support]
    surprises = [part.surprise for part in parts if part.surprise is not None]
    return chance(min(supports, default=None), sum(surprises) if surprises else None, samples)


def blend_of(parts: str) -> Blend:
    optional = {Input.SAMPLES, Input.ANSWER_LOGPROBS, Input.SIMILARITY_MODEL, Input.STANCE_MODEL}
    return Blend(name=AUTO, parts=parts, needs=frozenset({parts}), welcomes=frozenset(optional))
