"""Gathers the pairs that one trace needs, so that the model sees each distinct pair once."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import Floats
from sar_guard.core.waiting import stop_if_abandoned
from sar_guard.models.similarity.protocol import Pair, PairModel
from sar_guard.signals.text.piece_matching import Pieces
from sar_guard.signals.text.pieces import Cutter

_ROUNDING = 0.01


class PairTable:
    """Each question to the table returns a function, whose value is ready after `compute`."""

    def __init__(self, model: PairModel, question: str) -> None:
        self._model = model
        self._cutter = Cutter(model, question)
        self._rows: dict[Pair, int] = {}
        self._scores: Floats = np.empty(0)
        self._cut: dict[str, Pieces] = {}

    def relevance(self, tokens: Sequence[str]) -> Callable[[], Floats]:
        """R_i = 1 - |g(x+s, x+s without z_i)|, where in a long text s is the token's sentence or a window."""
        if len(tokens) == 1:
            return lambda: np.ones(1)
        text = "".join(tokens)
        spans = [(0, len(text))] if self._cutter.is_short(text) else self._cutter.sentences(text)
        bounds = [0, *accumulate(map(len, tokens))]
        positions, rows = [], []
        for start, end in spans:
            sentence, position = text[start:end], bisect_right(bounds, start) - 1
            while bounds[position] < end:
                before, after = max(0, bounds[position] - start), bounds[position + 1] - start
                left, right = self._cutter.window(sentence, before, after)
                positions.append(position)
                rows.append(self._row(sentence[left:right], sentence[left:before] + sentence[after:right]))
                position += 1

        def read() -> Floats:
            relevance = np.zeros(len(tokens))
            # A token that straddles two pieces takes the larger of its relevances.
            np.maximum.at(relevance, positions, 1 - np.abs(self._scores[rows]))
            return relevance

        return read

    def similarity(self, first: str, second: str) -> Callable[[], float]:
        """g(x+first, x+second); for long texts, its mean over their matched pieces."""
        rows, weights = self._matched_rows(first, second)
        if len(rows) == 1:
            return lambda: max(0.0, float(self._scores[rows[0]]))
        return lambda: float(np.average(self._scores[rows].clip(min=0), weights=weights))

    def entails(self, first: str, second: str) -> Callable[[], bool]:
        """Whether entailment is more likely than not; for long texts, in all their matched pieces."""
        rows, _ = self._matched_rows(first, second)
        return lambda: bool((self._scores[rows] > 0.5).all())

    def compute(self) -> None:
        """Score the pairs that were added since the last time."""
        known = len(self._scores)
        if pairs := sorted(list(self._rows)[known:], key=lambda pair: len(pair[0]) + len(pair[1])):
            scores = checked_scores(self._model.of_one_trace(pairs), len(pairs))
            self._scores = np.append(self._scores, scores[np.argsort([self._rows[pair] for pair in pairs])])

    def _matched_rows(self, first: str, second: str) -> tuple[list[int], list[int]]:
        stop_if_abandoned()
        if self._cutter.fits(first) and self._cutter.fits(second):
            return [self._row(first, second)], [1]
        matches = self._pieces(first).matched_with(self._pieces(second))
        return [self._row(a, b) for a, b, _ in matches], [weight for _, _, weight in matches]

    def _pieces(self, text: str) -> Pieces:
        if text not in self._cut:
            spans = self._cutter.sentences(text)
            self._cut[text] = Pieces([piece for start, end in spans if (piece := text[start:end].strip())])
        return self._cut[text]

    def _row(self, first: str, second: str) -> int:
        question = self._cutter.question
        pair = (f"{question} {first.strip()}", f"{question} {second.strip()}")
        return self._rows.setdefault(pair, len(self._rows))


def checked_scores(given: Sequence[float], pairs: int) -> Floats:
    scores = np.asarray(given, dtype=np.float64)
    if scores.shape != (pairs,):
        raise ScoringError(f"the similarity gave {scores.size} scores for {pairs} pairs")
    if not math.isfinite(largest := np.abs(scores).max()):
        raise ScoringError("the similarity gave a score that is NaN or infinite")
    if largest > 1 + _ROUNDING:
        raise ScoringError("the similarity gave a score outside -1..1; logits need a sigmoid")
    return scores.clip(-1, 1)
