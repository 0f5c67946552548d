"""What the guard adds to the app's own request, and how it does without where the server refuses that."""

from typing import Any, NamedTuple

from sar_guard.backends.faults import Fault
from sar_guard.backends.servers.base import Server
from sar_guard.backends.step_down import Lesson

_TIMES_TO_LEARN = 5  # Many, since the calls that follow lose evidence by it.


class Additions(NamedTuple):
    logprobs: bool
    checks: bool
    """An alternative for each token and a count of them all, which show up invented and lost values."""
    for_the_server: dict[str, Any]


def fullest(server: Server | None) -> Additions:
    return Additions(True, True, {**server.for_answers, **server.keeps_streamed_pieces} if server else {})


LOGPROBS_ALONE, NOTHING = Additions(True, False, {}), Additions(False, False, {})


class DraftSettings:
    """For one call. Its last try is always the request as the app made it."""

    def __init__(self, server: Server | None, lesson: Lesson[int], *, needs_logprobs: bool) -> None:
        self._tries = [fullest(server), LOGPROBS_ALONE, NOTHING] if needs_logprobs else [NOTHING]
        known = lesson.recall() if needs_logprobs else 0
        self._at, self._to_learn = known or 0, lesson if known is None else None

    @property
    def now(self) -> Additions:
        return self._tries[self._at]

    def step_down(self, fault: Fault) -> bool:
        """Whether the request is worth sending again, with less."""
        if not fault.may_blame_a_setting or self._at + 1 == len(self._tries):
            return False
        # An error of the server's own may have any cause: it is worth one more try, and teaches nothing.
        self._at, self._to_learn = (len(self._tries) - 1, None) if fault.outage else (self._at + 1, self._to_learn)
        return True

    def worked(self) -> None:
        lesson, self._to_learn = self._to_learn, None
        if lesson:
            lesson.learn(self._at or None, after=_TIMES_TO_LEARN)
