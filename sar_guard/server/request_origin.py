"""What a record says of the request behind it: its id, its user, its metadata and its trace."""

import re
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from starlette.datastructures import Headers
from starlette.requests import Request

from sar_guard.telemetry.origin import Origin

ID_HEADER = "x-request-id"
ID_IN_SCOPE = "sar_guard.request_id"

_NAMES_OF_THE_ID = (ID_HEADER, "x-litellm-call-id")
_FIT_FOR_A_HEADER = re.compile(r"[!-~]{1,200}")
_NAMES_OF_THE_USER = ("user", "safety_identifier")
_MOST_TAGS = 32


def request_id(headers: Headers) -> str:
    """The caller's, if it can be sent back as it is."""
    named = (headers.get(name, "") for name in _NAMES_OF_THE_ID)
    return next(filter(_FIT_FOR_A_HEADER.fullmatch, named), None) or uuid4().hex


def origin_of(request: Request, body: Mapping[str, Any]) -> Origin:
    """A field of the wrong type is left out. Whether it is an error is for the upstream server to say."""
    metadata = given if isinstance(given := body.get("metadata"), dict) else {}
    return Origin(
        run_id=request.scope[ID_IN_SCOPE],
        user=next((user for name in _NAMES_OF_THE_USER if isinstance(user := body.get(name), str) and user), None),
        metadata=metadata,
        tags=_tags(metadata.get("tags")),
        traceparent=request.headers.get("traceparent"),
    )


def _tags(given: object) -> list[str]:
    """LiteLLM's clients send a list. OpenAI's metadata holds only texts."""
    listed = given.split(",") if isinstance(given, str) else given if isinstance(given, list) else []
    return [tag.strip() for tag in listed[:_MOST_TAGS] if isinstance(tag, str) and tag.strip()]
