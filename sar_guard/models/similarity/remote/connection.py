"""Requests to a similarity service. No error repeats a reply, since that may quote a withheld answer."""

import os
import random
import time
from typing import Any

import httpx

from sar_guard.core.errors import ScoringError
from sar_guard.core.waiting import Deadline, current_deadline

KEY_VARIABLE = "SAR_GUARD_SIMILARITY_KEY"
BACKOFF_SECONDS = (0.1, 0.3, 0.9)

_SECONDS_WITHOUT_DEADLINE = 300
_PASSING = (429, 502, 503, 504)
_CAUSES = {
    401: f"it wants another key in {KEY_VARIABLE}",
    403: f"it wants another key in {KEY_VARIABLE}",
    409: "it now serves another model",
    413: "the texts are too long for it",
    429: "it is overloaded",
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
        self._client = httpx.Client(base_url=root, headers={"authorization": f"Bearer {key}"} if key else {})

    def ask(self, path: str, body: object = None) -> Any:
        """Tries again after an overload or a lost connection, while the caller's time lasts."""
        deadline = current_deadline.get() or Deadline(_SECONDS_WITHOUT_DEADLINE, "the similarity service").start()
        for backoff in BACKOFF_SECONDS:
            try:
                return self._once(path, body, deadline)
            except ScoringError as error:
                may_pass = isinstance(error, _UnreachableError) or getattr(error, "status", None) in _PASSING
                if not may_pass or backoff >= deadline.remaining():
                    raise
            time.sleep(backoff * random.uniform(0.5, 1))
        return self._once(path, body, deadline)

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
