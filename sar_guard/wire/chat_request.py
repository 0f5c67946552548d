"""Checks a request for a chat completion, and reads what it asks of the guard."""

from numbers import Real
from typing import Any

from sar_guard.backends.chat_completions import Json
from sar_guard.core.errors import ScoringError
from sar_guard.engine.chain_context import ChainContext
from sar_guard.engine.documents import as_documents

_OWN_SETTINGS = ("threshold", "estimator", "samples", "documents")
_NAMES_OF_N = ("n", "n_cmpl")
_READ_BY_THE_GUARD: dict[str, Any] = {
    "model": str,
    "stream": bool,
    "logprobs": bool,
    "top_logprobs": int,
    "temperature": Real,
    "tools": list,
    "response_format": dict,
    "stop": (str, list),
}
_LONGEST_MODEL_NAME = 512
_HOTTEST = 1000


class UnfitRequestError(ValueError):
    """The guard could not judge the answer to it, so it is not sent."""


def check(body: Json) -> None:
    for name, kind in _READ_BY_THE_GUARD.items():
        if body.get(name) is not None and not isinstance(body[name], kind):
            raise UnfitRequestError(f"{name} cannot be a {type(body[name]).__name__}")
    if len(body.get("model") or "") > _LONGEST_MODEL_NAME:
        raise UnfitRequestError(f"model is over {_LONGEST_MODEL_NAME} characters")
    if not 0 <= (body.get("temperature") or 0) <= _HOTTEST:
        raise UnfitRequestError(f"temperature must be from 0 to {_HOTTEST}")
    for name in _NAMES_OF_N:
        if body.get(name) not in (None, 1):
            raise UnfitRequestError(f"{name} must be 1: a verdict is of one answer, so send a request for each")
    if body.get("functions"):
        raise UnfitRequestError("functions is not supported; use tools")
    turns = body.get("messages")
    if not isinstance(turns, list) or not turns or not all(isinstance(turn, dict) and "role" in turn for turn in turns):
        raise UnfitRequestError("messages must be a list of objects, each with a role")


def wants_usage(body: Json) -> bool:
    return isinstance(options := body.get("stream_options"), dict) and bool(options.get("include_usage"))


def named_documents(asked: object) -> ChainContext:
    """From the request's `sar` field."""
    if not isinstance(asked, dict) or (documents := asked.get("documents")) is None:
        return ChainContext()
    try:
        as_documents(documents)
    except ScoringError:
        raise UnfitRequestError('sar.documents must be a list of texts, or of objects with a "text"') from None
    return ChainContext({"documents": documents})


def own_settings(asked: object) -> Json:
    """From the request's `sar` field, in the form of LangChain's `configurable`."""
    if asked is None:
        return {}
    if not isinstance(asked, dict) or not set(asked) <= set(_OWN_SETTINGS):
        raise UnfitRequestError(f"sar must be an object with any of {', '.join(_OWN_SETTINGS)}")
    return {f"sar_{name}": value for name, value in asked.items() if name != "documents"}
