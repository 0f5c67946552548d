"""Fits the probability of being right to the confidence, and checks the fit on answers that it has not seen."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from sar_guard.core.evidence import Floats
from sar_guard.policy.profile import Curve

Flags = NDArray[np.bool_]

_FOLDS = 5
_BINS = 10
_POINTS = 17
_LABELS_A_STEP = 40


class Fit(NamedTuple):
    curve: Curve
    error: float | None
    """The cross-validated calibration error: the mean gap between `predicted` and `observed`."""
    predicted: list[float]
    observed: list[float]
    sizes: list[int]


def fit(confidences: Floats, correct: Flags) -> Fit:
    """By a logistic curve or a free rising one, whichever predicts held-out answers better."""
    if len(correct) < 2 * _FOLDS:
        return Fit(_logistic(confidences, correct), None, [], [], [])
    folds = np.random.default_rng(0).permutation(len(correct)) % _FOLDS

    def held_out(method: Callable[[Floats, Flags], Curve]) -> Floats:
        predicted = np.empty(len(correct))
        for unseen in (folds == fold for fold in range(_FOLDS)):
            predicted[unseen] = method(confidences[~unseen], correct[~unseen])(confidences[unseen])
        return predicted

    tried = {method: held_out(method) for method in (_logistic, _rising)}
    best = min(tried, key=lambda method: float(np.mean((tried[method] - correct) ** 2)))
    bins = _in_bins(tried[best], _BINS)
    predicted, observed = ([float(values[rows].mean()) for rows in bins] for values in (tried[best], correct))
    sizes = [int(rows.sum()) for rows in bins]
    error = float(np.average(np.abs(np.subtract(predicted, observed)), weights=sizes))
    return Fit(best(confidences, correct), error, predicted, observed, sizes)


def _logistic(confidences: Floats, correct: Flags) -> Curve:
    if correct.any() and not correct.all():
        model = LogisticRegression(C=10).fit(_log_odds(confidences), correct)
        if model.coef_[0, 0] > 0:
            points = np.unique(np.quantile(confidences, np.linspace(0, 1, _POINTS)))
            return _curve(points, model.predict_proba(_log_odds(points))[:, 1])
    return Curve(confidence=[0.5], probability=[round(_share_right(correct), 4)])


def _rising(confidences: Floats, correct: Flags) -> Curve:
    bins = _in_bins(confidences, int(np.clip(len(correct) // _LABELS_A_STEP, 1, _POINTS)))
    points = np.array([np.median(confidences[rows]) for rows in bins])
    shares, sizes = [_share_right(correct[rows]) for rows in bins], [rows.sum() for rows in bins]
    return _curve(points, IsotonicRegression().fit_transform(np.arange(len(bins)), shares, sample_weight=sizes))


def _in_bins(values: Floats, count: int) -> list[Flags]:
    """Of about equal size. Ties stay together."""
    bin_of = np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)
    return [bin_of == index for index in np.unique(bin_of)]


def _share_right(correct: Flags) -> float:
    return float((correct.sum() + 0.5) / (len(correct) + 1))  # No number of labels proves a 0 or a 1.


def _log_odds(confidences: Floats) -> Floats:
    return np.asarray(logit(confidences.clip(1e-9, 1 - 1e-4)))[:, None]


def _curve(points: Floats, probabilities: Floats) -> Curve:
    rounded = [float(f"{point:.5g}") for point in points]
    return Curve(confidence=rounded, probability=probabilities.clip(1e-4, 1 - 1e-4).round(4).tolist())
