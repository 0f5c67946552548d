"""What the guard adds to the app's own request, and how it does without where the server refuses that."""

from typing import Any, NamedTuple

from sar_guard.backends.client import Client
from sar_guard.backends.faults import Fault
from sar_guard.backends.servers.base import Server
from sar_guard.backends.step_down import Lesson
from sar_guard.core.evidence import HIDDEN_STATE, TOKEN_ALTERNATIVES
from sar_guard.core.limits import ALTERNATIVES

_TIMES_TO_LEARN = 5  # Many, since the calls that follow lose evidence by it.


class Additions(NamedTuple):
    logprobs: bool
    checks: bool
    """A count of all tokens, which shows up lost values."""
    for_the_server: dict[str, Any]
    alternatives: int = 0
    """For each token. One shows up invented values."""
    hidden_state: bool = False


_LOGPROBS_ALONE, _NOTHING = Additions(True, False, {}), Additions(False, False, {})


def tries_for(client: Client, server: Server | None, wanted: frozenset[str]) -> list[Additions]:
    """The most first. `wanted` names evidence. The last try is the request as the app made it."""
    extra = {**server.for_answers, **server.keeps_streamed_pieces} if server else {}
    checked = Additions(True, True, extra, alternatives=1)
    is_wanted = "logprobs" in wanted and not client.setting("logprobs")
    tries = [checked, _LOGPROBS_ALONE, _NOTHING] if is_wanted else [_NOTHING]
    if TOKEN_ALTERNATIVES in wanted and client.url() and not client.setting("top_logprobs"):
        tries.insert(0, tries[0]._replace(alternatives=ALTERNATIVES))
    return [each._replace(hidden_state=HIDDEN_STATE in wanted) for each in tries]


class DraftSettings:
    """For one call."""

    def __init__(self, tries: list[Additions], lesson: Lesson[int]) -> None:
        self._tries = tries
        known = lesson.recall() if len(tries) > 1 else 0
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
