"""JSON replies, and errors in OpenAI's form."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from sar_guard.backends.faults import Fault, remove_secrets
from sar_guard.core.json_text import to_json
from sar_guard.wire.link import StatusError

_SHORTEST_SECRET = 5  # "none" and "x" stand in for a key.
_KINDS = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 429: "rate_limit_error"}


class RequestError(Exception):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers

    @property
    def body(self) -> dict[str, Any]:
        kind = _KINDS.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"error": {"message": str(self), "type": kind, "param": None, "code": None}}

    def reply(self) -> Response:
        return json_reply(self.body, self.status, self.headers)


def json_reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(value), status, headers, "application/json")


def json_object(body: bytes) -> dict[str, Any]:
    try:
        value = json.loads(body)
    except (RecursionError, ValueError):
        raise RequestError(400, "the body is not JSON, or is nested too deeply") from None
    if not isinstance(value, dict):
        raise RequestError(422, "the body must be a JSON object")
    return value


def upstream_failure(error: Exception, key: str, told_instead: Fault | None = None) -> Response:
    """`told_instead` replaces the server's own words, which may quote a draft."""
    if isinstance(error, TimeoutError):
        return RequestError(504, "the upstream server did not answer in time").reply()
    if isinstance(error, ConnectionError):
        return RequestError(502, "the upstream server cannot be reached, or dropped the connection").reply()
    if not isinstance(error, StatusError) or error.status_code < 400:
        return RequestError(502, "the upstream server's reply is not a chat completion").reply()
    remove_secrets(error, [key] if len(key) >= _SHORTEST_SECRET else [])
    status, wait = error.status_code, error.response.headers.get("retry-after", "")
    headers = {"retry-after": wait} if wait.isascii() and wait.isprintable() and wait else None
    if told_instead:
        return RequestError(status, f"the upstream server replied {told_instead.description}", headers).reply()
    if isinstance(error.body, dict):
        return json_reply(error.body, status, headers)
    return RequestError(status, str(error.body)[:1000] or f"the upstream server replied {status}", headers).reply()
