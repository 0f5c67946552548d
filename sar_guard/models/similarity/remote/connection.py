"""Requests to a similarity service. No error repeats a reply, since that may quote a withheld answer."""

import os
import random
import time
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import httpx

from sar_guard.core.errors import ScoringError
from sar_guard.core.waiting import Deadline, current_deadline
from sar_guard.models.forks import reset_in_child

KEY_VARIABLE = "SAR_GUARD_SIMILARITY_KEY"
BACKOFF_SECONDS = (0.1, 0.3, 0.9)
OVERLOADED = 429

_SECONDS_WITHOUT_DEADLINE = 300
_PASSING = (502, 503, 504)
_CAUSES = {
    401: f"it wants another key in {KEY_VARIABLE}",
    403: f"it wants another key in {KEY_VARIABLE}",
    409: "it now serves another model",
    413: "the texts are too long for it",
    OVERLOADED: "it is overloaded",
}


class RefusedError(ScoringError):
    def __init__(self, status: int) -> None:
        cause = f": {_CAUSES[status]}" if status in _CAUSES else ""
        super().__init__(f"the similarity service replied HTTP {status}{cause}")
        self.status = status

    @property
    def has_no_such_route(self) -> bool:
        return self.status in (404, 405, 501)


class Connection:
    def __init__(self, root: str) -> None:
        key = os.environ.get(KEY_VARIABLE, "").strip()
        self._root, self._headers = root, {"authorization": f"Bearer {key}"} if key else {}
        # On sockets that they share, parent and child would read each other's replies.
        reset_in_child(self, lambda connection: vars(connection).pop("_client", None))

    @cached_property
    def _client(self) -> httpx.Client:
        return httpx.Client(base_url=self._root, headers=self._headers)

    def ask(self, path: str, body: object = None, *, waits_for_room: bool = True) -> Any:
        """Waits out an overload while the caller's time lasts. A service that may be gone gets only a few tries."""
        deadline = current_deadline.get() or Deadline(_SECONDS_WITHOUT_DEADLINE, "the similarity service").start()
        backoffs, tries_left = chain(BACKOFF_SECONDS, repeat(BACKOFF_SECONDS[-1])), len(BACKOFF_SECONDS)
        while True:
            try:
                return self._once(path, body, deadline)
            except ScoringError as error:
                if (status := getattr(error, "status", None)) == OVERLOADED:
                    may_pass = waits_for_room
                else:
                    tries_left -= 1
                    may_pass = tries_left >= 0 and (status in _PASSING or isinstance(error, _UnreachableError))
                if not may_pass or (backoff := next(backoffs)) >= deadline.remaining():
                    raise
            time.sleep(backoff * random.uniform(0.5, 1))

    def ask_if_there(self, path: str, body: object = None) -> Any:
        try:
            return self.ask(path, body)
        except RefusedError as error:
            if error.has_no_such_route:
                return None
            raise

    def _once(self, path: str, body: object, deadline: Deadline) -> Any:
        try:
            method = "GET" if body is None else "POST"
            reply = self._client.request(method, path, json=body, timeout=deadline.remaining())
        except httpx.RequestError as error:
            raise _UnreachableError(f"the similarity service did not answer ({type(error).__name__})") from None
        if reply.status_code != 200:
            raise RefusedError(reply.status_code)
        try:
            return reply.json()
        except ValueError:
            raise ScoringError("the similarity service's reply is not JSON") from None


class _UnreachableError(ScoringError):
    pass
