"""Reads any client's exception as a fault: what the server said, and whether asking again can help."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sar_guard.errors import ScoringError, describe_error, without_secrets

_PASSING_STATUSES = (429, 502, 503, 504)
# By name, since openai, httpx and httpx2 each have their own.
_CONNECTION_ERRORS = {"APIConnectionError", "TransportError", "ConnectionError", "TimeoutError"}
_TIMEOUTS = {"APITimeoutError", "TimeoutException", "TimeoutError"}
# How LangChain reports a reply that is not a completion.
_JUNK_MESSAGES = ("Unexpected response type", "Response missing 'choices'", "null value for 'choices'")


class JunkReplyError(Exception):
    pass


class SamplingError(ScoringError):
    """Some samples did not arrive. Those that did may still be enough."""


@dataclass(frozen=True)
class Fault:
    description: str
    """Safe to put in a verdict."""
    status: int | None = None
    said: str = ""
    """The server's or client's own words. They may quote a sample."""
    passing: bool = False
    outage: bool = False
    """The server is at fault, not the request."""
    retry_after: float = 0.0


def read_fault(error: Exception, secrets: Sequence[str], texts: Iterable[str] = ()) -> Fault:
    kinds = {base.__name__ for base in type(error).__mro__}
    status = getattr(error, "status_code", None)
    if isinstance(status, int) and status >= 300:
        said = without_secrets(_server_message(error), secrets)
        # A refused request generated nothing, so only then can the server's words be repeated.
        description = f"HTTP {status}: {said[:300]}" if status < 500 else f"HTTP {status}"
        passing = status in _PASSING_STATUSES
        return Fault(description, status, said, passing, passing or status >= 500, _retry_after(error))
    if kinds & _CONNECTION_ERRORS:
        description = "the request timed out" if kinds & _TIMEOUTS else "the connection failed or was dropped"
        return Fault(description, passing=True, outage=True)
    if isinstance(error, json.JSONDecodeError | JunkReplyError) or any(junk in str(error) for junk in _JUNK_MESSAGES):
        return Fault("the server's reply is not a chat completion", outage=True)
    return Fault(describe_error(error, texts, secrets), said=str(error))


def _server_message(error: Exception) -> str:
    """Servers put their message under `error`, in an object there, or at the top."""
    body = getattr(error, "body", None) or getattr(error, "error", None)
    while isinstance(body, Mapping) and (inner := body.get("error") or body.get("message") or body.get("detail")):
        body = inner
    return str(body or error)


def _retry_after(error: Exception) -> float:
    headers = getattr(getattr(error, "response", None), "headers", {})
    try:
        return max(0.0, float(headers.get("retry-after", 0)))
    except ValueError:  # A date.
        return 0.0


def remove_secrets(error: BaseException | None, secrets: Sequence[str]) -> None:
    """From the text of an error that is about to be raised again: a server may repeat the key that it refuses."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        error.args = tuple(without_secrets(part, secrets) if isinstance(part, str) else part for part in error.args)
        for name in ("message", "error"):
            if isinstance(text := vars(error).get(name), str):
                setattr(error, name, without_secrets(text, secrets))
        error = error.__cause__ or error.__context__
