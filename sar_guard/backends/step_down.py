"""Finds a plainer request that a server accepts, by trying. Its words may suggest an order, and decide nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from sar_guard.core.limits import MAX_SAMPLES

T = TypeVar("T")

TOKEN_LIMIT = "the guard's own token limit"
"""Left out, the samples have the answer's limit, or none. The answer has shown that this fits the context."""
NARROWING = frozenset({"min_p", "top_k", "top_p"})
_USES = (4, 16, 64)


@dataclass(frozen=True)
class Concessions:
    most_choices: int = MAX_SAMPLES
    left_out: frozenset[str] = frozenset()

    def __or__(self, other: "Concessions") -> "Concessions":
        return Concessions(min(self.most_choices, other.most_choices), self.left_out | other.left_out)


class StepDown:
    """Concedes one thing more after each refusal. Once a request works, it takes back all but the last."""

    def __init__(self, known: Concessions, optional: Sequence[frozenset[str]], *, halves: bool) -> None:
        """`optional` are the groups of settings that can be left out, the most harmless first."""
        self.needed = self.now = known
        self._optional, self._halves = optional, halves
        self._last = Concessions()

    def after_refusal(self, count: int, said: str) -> bool:
        """Whether there is a plainer request to try."""
        left = [names for group in self._optional if (names := group - self.now.left_out)]
        if named := frozenset(re.findall(r"\w+", said[:300])) & frozenset().union(*left):
            return self._concede(Concessions(left_out=named))
        return self.to_fewer_choices(count) or (bool(left) and self._concede(Concessions(left_out=left[0])))

    def to_fewer_choices(self, count: int) -> bool:
        return count > 1 and self._concede(Concessions(most_choices=(count + 1) // 2 if self._halves else 1))

    def after_success(self) -> bool:
        """Whether the samples count: they do not if they were bent by a concession that may be needless."""
        conceded = self.now.left_out
        self.now = self.needed = self.needed | self._last
        return (conceded - self.needed.left_out).isdisjoint({TOKEN_LIMIT, "logprobs", *NARROWING})

    def _concede(self, step: Concessions) -> bool:
        self._last, self.now = step, self.now | step
        return True


class Lesson(Generic[T]):
    """What a server made calls give up. One odd call must not slow the rest, so it lasts as often as it recurs."""

    def __init__(self) -> None:
        self._learnt: T | None = None
        self._times = self._uses_left = 0

    def recall(self) -> T | None:
        """None has this call try afresh, and `learn` what it finds."""
        self._uses_left -= 1
        return self._learnt if self._uses_left >= 0 else None

    def learn(self, needed: T | None, *, after: int = 2) -> None:
        """It counts once it has been found `after` times in a row."""
        self._times = self._times + 1 if needed == self._learnt else 1
        is_sure = needed is not None and self._times >= after
        self._learnt, self._uses_left = needed, _USES[min(self._times - after, len(_USES) - 1)] if is_sure else 0
