"""Reads any client's exception as a fault: what the server said, and whether asking again can help."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sar_guard.core.errors import ScoringError, describe_error, without_secrets

_PASSING_STATUSES = (429, 502, 503, 504)
# By name, since openai, httpx and httpx2 each have their own.
_CONNECTION_ERRORS = {"APIConnectionError", "TransportError", "ConnectionError", "TimeoutError"}
_TIMEOUTS = {"APITimeoutError", "TimeoutException", "TimeoutError"}
_JUNK_ERRORS = {
    *("JunkReplyError", "JSONDecodeError", "UnicodeDecodeError", "LookupError", "AttributeError"),
    *("APIError", "ResponseError", "IncompleteStreamError"),  # With no status, an error inside a stream.
}
_JUNK_MESSAGES = (
    "Unexpected response type",
    "Response missing 'choices'",
    "null value for 'choices'",
    "No data received",
    "the JSON object must be str",
)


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


def read_fault(error: Exception, secrets: Sequence[str], texts: Iterable[str] = (), *, remote: bool = True) -> Fault:
    kinds = {base.__name__ for base in type(error).__mro__}
    status = getattr(error, "status_code", None)
    if isinstance(status, int) and status >= 300:
        said = without_secrets(_server_message(error), secrets)
        # A refused request generated nothing, so only then can the server's words be repeated.
        description = f"HTTP {status}: {said[:300]}" if status < 500 and not quotes_output(said) else f"HTTP {status}"
        passing = status in _PASSING_STATUSES
        return Fault(description, status, said, passing, passing or status >= 500, _retry_after(error))
    if kinds & _CONNECTION_ERRORS:
        description = "the request timed out" if kinds & _TIMEOUTS else "the connection failed or was dropped"
        return Fault(description, passing=True, outage=True)
    described = describe_error(error, texts, secrets)
    if remote and _is_junk(error, kinds):
        return Fault(f"the server's reply is not a chat completion ({type(error).__name__})", outage=True)
    return Fault(described, said=str(error))


def quotes_output(said: str) -> bool:
    """vLLM refuses with a 400 a forced tool call that it has generated and cannot parse."""
    return "input_value=" in said or "failed_generation" in said


def _is_junk(error: Exception, kinds: set[str]) -> bool:
    """Clients have no one error for a 200 that they cannot read: it is whatever their parsing runs into."""
    holds_error_object = isinstance(error, ValueError) and any(isinstance(part, Mapping) for part in error.args)
    return (
        bool(kinds & _JUNK_ERRORS)
        or holds_error_object
        or getattr(error, "title", None) == "ChatResponse"  # Ollama's reply did not validate.
        or any(junk in str(error) for junk in _JUNK_MESSAGES)
    )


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
        error.args = _scrubbed(error.args, secrets)
        for name in vars(error).keys() & {"message", "error", "body"}:
            setattr(error, name, _scrubbed(getattr(error, name), secrets))
        error = error.__cause__ or error.__context__


def _scrubbed(value: Any, secrets: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {key: _scrubbed(part, secrets) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_scrubbed(part, secrets) for part in value)
    return without_secrets(value, secrets) if isinstance(value, str) else value
