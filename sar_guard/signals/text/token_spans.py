"""Finds the tokens behind a stretch of a generation's text."""

from bisect import bisect_left, bisect_right
from itertools import accumulate

from sar_guard.core.records import Generation


class TokenSpans:
    def __init__(self, generation: Generation) -> None:
        tokens, text = generation.tokens or [], generation.text
        self.has_logprobs = bool(generation.logprobs)
        # Tokens and text may differ in the space at their ends.
        shift = _leading_space(text) - _leading_space("".join(tokens))
        self._bounds = list(accumulate(map(len, tokens), initial=shift))
        self._totals = list(accumulate(generation.logprobs or [], initial=0.0))

    def surprise(self, start: int, end: int) -> float:
        """The -log p of every token that holds one of these characters."""
        if not self.has_logprobs or start >= end:
            return 0.0
        first = max(0, bisect_right(self._bounds, start) - 1)
        last = min(bisect_left(self._bounds, end), len(self._totals) - 1)
        return max(0.0, self._totals[first] - self._totals[last])


def _leading_space(text: str) -> int:
    return len(text) - len(text.lstrip())
