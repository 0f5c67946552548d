"""JSON replies, errors in OpenAI's form, and a verdict as headers."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from sar_guard.core.json_text import to_json
from sar_guard.core.records import Verdict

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


def headers_of(verdict: Verdict) -> dict[str, str]:
    """Numbers and fixed words only: no text of a user reaches a header."""
    told = {"status": verdict.status, "action": verdict.action, "kind": verdict.kind, "confidence": verdict.confidence}
    told |= {"threshold": verdict.threshold, "p-correct": verdict.p_correct}
    return {f"x-sar-{name}": str(value) for name, value in told.items() if value is not None}
