"""Forecasts the confidence that all samples would give. Where it is far from every threshold, no more are drawn."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sar_guard.core.evidence import SECOND_OPINION, Floats

Bounds = float | Floats

FIRST_SAMPLES = 2
FITTED_TEMPERATURE = 0.5
_LONGEST_ANSWER = 64  # In tokens. The forecasts were fitted on answers of up to a sentence.

# In standard errors: wider margins draw more samples, and change fewer decisions.
_MARGIN_OF_ANSWER = 1.5
_MARGIN_OF_TWO = 1.2


class Guess(NamedTuple):
    confidence: float
    low: float
    high: float


NO_GUESS = Guess(math.nan, math.nan, math.nan)


def stages_in(record: Mapping[str, Any]) -> list[Guess]:
    """The forecasts in a line of a shadow log."""
    return [Guess(*map(float, each)) for each in record.get("stages") or ()]


def stops_if_not_adaptive(stages: Sequence[Guess], evidence: Collection[str]) -> Sequence[Guess]:
    """Such a guard still does without a second opinion where it can."""
    return stages[-1:] if SECOND_OPINION in evidence else ()


def settles(low: Bounds, high: Bounds, thresholds: Sequence[float]) -> Any:
    """Whether a forecast is clear of every threshold. With none, nothing is settled.

    Calibration asks this of whole columns, where NaN stands for no forecast.
    """
    is_clear = [np.logical_or(level < low, level > high) for level in thresholds]
    return np.all(is_clear, axis=0) & bool(thresholds)


class _Forecast(NamedTuple):
    """Linear in log-odds."""

    weights: tuple[float, ...]
    error: float

    def guess(self, inputs: Sequence[float], margin: float) -> Guess:
        centre = sum(weight * value for weight, value in zip(self.weights, inputs, strict=True))
        confidence, low, high = (1 / (1 + math.exp(-centre - side * margin * self.error)) for side in (0, -1, 1))
        # Behind an input at its floor, the truth may be any amount lower.
        return Guess(confidence, low if min(inputs) > log_odds(0) else 0.0, high)


# From the answer alone, then with two samples. `benchmarks/fit_early_stopping.py` prints this table.
RULES: dict[str, tuple[_Forecast, _Forecast]] = {
    "sar": (_Forecast((-0.32, 0.12, 0.84), 0.64), _Forecast((-0.07, 0.05, 0.3, 0.61), 0.38)),
    "sar_plus": (_Forecast((-1.11, 0.65, 0.69), 0.98), _Forecast((-0.29, 0.14, 0.16, 0.79), 0.52)),
    "sent_sar": (_Forecast((-0.61, 0.95, 0.1), 0.76), _Forecast((-0.25, 0.51, 0.06, 0.42), 0.55)),
    "token_sar": (_Forecast((-0.26, 0.08, 0.96), 0.67), _Forecast((-0.09, 0.02, 0.26, 0.73), 0.36)),
    "pe": (_Forecast((-0.74, 1.07, 0.1), 1.09), _Forecast((-0.28, 0.38, 0.03, 0.65), 0.69)),
    "ln_pe": (_Forecast((-0.24, 0.04, 1.0), 0.41), _Forecast((-0.1, 0.02, 0.38, 0.62), 0.27)),
    "lexical_similarity": (_Forecast((1.44, 0.52, 1.18), 2.54), _Forecast((1.46, 0.4, 0.66, 0.27), 2.12)),
    "semantic_entropy": (_Forecast((2.96, 0.67, 0.73), 2.65), _Forecast((0.4, 0.37, 0.49, 0.57), 2.11)),
    "cocoa": (_Forecast((3.36, 0.76, 0.37), 1.12), _Forecast((0.95, 0.25, 0.17, 0.66), 0.71)),
}


def obstacle(logprobs: Sequence[float] | None) -> str | None:
    """Why no forecast can be made for an answer, if so."""
    if not logprobs:
        return "the answer has no log-probabilities"
    return f"the answer has over {_LONGEST_ANSWER} tokens" if len(logprobs) > _LONGEST_ANSWER else None


def from_answer(estimator: str, logprobs: Sequence[float]) -> Guess:
    return RULES[estimator][0].guess(clues(logprobs), _MARGIN_OF_ANSWER)


def from_two_samples(estimator: str, logprobs: Sequence[float], confidence: float) -> Guess:
    return RULES[estimator][1].guess([*clues(logprobs), log_odds(confidence)], _MARGIN_OF_TWO)


def around(confidence: float, margin: float) -> Guess:
    """For a confidence that was blended from less evidence. `margin` is in log-odds."""
    low, high = (1 / (1 + math.exp(-log_odds(confidence) - side * margin)) for side in (-1, 1))
    return Guess(confidence, min(low, confidence), max(high, confidence))


def clues(logprobs: Sequence[float]) -> list[float]:
    """A constant, the answer's probability, and that of its average token."""
    return [1.0, log_odds(math.exp(sum(logprobs))), log_odds(math.exp(sum(logprobs) / len(logprobs)))]


def log_odds(probability: float) -> float:
    bounded = min(max(probability, 1e-4), 1 - 1e-3)
    return math.log(bounded / (1 - bounded))
