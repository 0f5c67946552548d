"""Reads any client's exception as a fault: what the server said, and whether asking again can help."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sar_guard.core.errors import ScoringError, describe_error, without_secrets

_PASSING_STATUSES = (429, 502, 503, 504)
_BACKEND_FAILED = 424  # TGI's.
_MAY_BLAME_A_SETTING = (400, 403, 413, 422, 500, 501)
_BEFORE_GENERATING = (401, 403, 404, 405, 413, 429)
# With no status, the model did answer, and the client's parser quotes that.
_PARSER_ERRORS = {
    *("ValidationError", "OutputParserException", "OpenAIRefusalError"),
    *("LengthFinishReasonError", "ContentFilterFinishReasonError"),
}
_ABOUT_THE_REQUEST = re.compile(
    r"maximum context length is \d+ tokens|exceeds the (?:available )?context \w+|(?:prompt|input) is too long"
    r"|`max_new_tokens` must be <= \d+|requires --[a-z-]+(?: and --[a-z-]+)?|does not support tools"
)
_NOT_REPEATED = "the server's words are left out, since they may quote the model's output; see its log"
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
    may_blame_a_setting: bool = False
    """A plainer request may work."""
    may_quote_output: bool = False
    is_unparsed_answer: bool = False

    @property
    def is_down(self) -> bool:
        """A rate limit is an outage for the call, but it comes from a server that is up."""
        return self.outage and self.status != 429


def read_fault(
    error: Exception,
    secrets: Sequence[str],
    texts: Iterable[str] = (),
    *,
    remote: bool = True,
    parses_output: bool = False,
) -> Fault:
    """`parses_output`: the call has tools or a schema, so the server may refuse it after generating."""
    kinds = {base.__name__ for base in type(error).__mro__}
    status = getattr(error, "status_code", None)
    if isinstance(status, int) and status >= 300:
        return _of_status(status, without_secrets(_server_message(error), secrets), error, parses_output)
    if kinds & _CONNECTION_ERRORS:
        description = "the request timed out" if kinds & _TIMEOUTS else "the connection failed or was dropped"
        return Fault(description, passing=True, outage=True)
    described = describe_error(error, texts, secrets)
    if remote and _is_junk(error, kinds):
        description = f"the server's reply is not a chat completion ({type(error).__name__})"
        return Fault(description, outage=True, may_blame_a_setting="APIError" in kinds, may_quote_output=True)
    if parses_output and kinds & _PARSER_ERRORS:
        description = f"the answer is cut off, or does not fit its schema ({type(error).__name__})"
        return Fault(description, may_quote_output=True, is_unparsed_answer=True)
    return Fault(described, said=str(error), may_blame_a_setting=isinstance(error, TypeError))


def _of_status(status: int, said: str, error: Exception, parses_output: bool) -> Fault:
    passing = status in _PASSING_STATUSES
    outage = passing or status >= 500 or status == _BACKEND_FAILED
    has_parsed = parses_output or "input_value=" in said or "Failed to parse" in said
    may_quote = status not in _BEFORE_GENERATING and (outage or has_parsed)
    words = said if not may_quote else about[0] if (about := _ABOUT_THE_REQUEST.search(said)) else _NOT_REPEATED
    description = f"HTTP {status}" if may_quote and outage else f"HTTP {status}: {words[:300]}"
    return Fault(
        description, status, said, passing, outage, _retry_after(error), status in _MAY_BLAME_A_SETTING, may_quote
    )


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


def without_output(error: Exception, fault: Fault) -> Exception:
    """An error to raise in its place. One with a status keeps its class, so that the app's handling still works."""
    if fault.status is None:
        return JunkReplyError(fault.description)
    error.args, error.__cause__, error.__context__ = (fault.description,), None, None
    for name in vars(error).keys() & {"message", "error"}:
        setattr(error, name, fault.description)
    if "body" in vars(error):
        vars(error)["body"] = {"message": fault.description}
    response: Any = vars(error).get("response")
    if hasattr(response, "request"):
        vars(error)["response"] = type(response)(fault.status, text=fault.description, request=response.request)
    return error.with_traceback(None)


def _scrubbed(value: Any, secrets: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {key: _scrubbed(part, secrets) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_scrubbed(part, secrets) for part in value)
    return without_secrets(value, secrets) if isinstance(value, str) else value
