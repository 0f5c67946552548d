"""Checks a request for a chat completion, and what it asks of the guard."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from sar_guard.adapters.proxy.http_replies import RequestError
from sar_guard.backends.chat_completions import Json
from sar_guard.core.errors import ScoringError
from sar_guard.core.limits import MIN_SAMPLES
from sar_guard.engine.chain_context import ChainContext
from sar_guard.engine.documents import as_documents
from sar_guard.engine.engine import Engine

_OWN_SETTINGS = ("threshold", "estimator", "samples", "documents")
_NAMES_OF_N = ("n", "n_cmpl")
_ADDRESSES = ("api_base", "base_url")  # A gateway such as LiteLLM would go there.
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


def check(body: Json) -> None:
    for name, kind in _READ_BY_THE_GUARD.items():
        if body.get(name) is not None and not isinstance(body[name], kind):
            raise RequestError(422, f"{name} cannot be a {type(body[name]).__name__}")
    if len(body.get("model") or "") > _LONGEST_MODEL_NAME:
        raise RequestError(422, f"model is over {_LONGEST_MODEL_NAME} characters")
    if not 0 <= (body.get("temperature") or 0) <= _HOTTEST:
        raise RequestError(422, f"temperature must be from 0 to {_HOTTEST}")
    for name in _NAMES_OF_N:
        if body.get(name) not in (None, 1):
            raise RequestError(422, f"{name} must be 1: a verdict is of one answer, so send a request for each")
    if body.get("functions"):
        raise RequestError(422, "functions is not supported; use tools")
    check_it_names_no_server(body)
    turns = body.get("messages")
    if not isinstance(turns, list) or not turns or not all(isinstance(turn, dict) and "role" in turn for turn in turns):
        raise RequestError(422, "messages must be a list of objects, each with a role")


def check_it_names_no_server(body: Mapping[str, Any]) -> None:
    if named := [name for name in _ADDRESSES if name in body]:
        raise RequestError(403, f"{named[0]} is not allowed: a request cannot choose the upstream server")


def wants_usage(body: Json) -> bool:
    return isinstance(options := body.get("stream_options"), dict) and bool(options.get("include_usage"))


def named_documents(asked: object) -> ChainContext:
    """From the request's `sar` field."""
    if not isinstance(asked, dict) or (documents := asked.get("documents")) is None:
        return ChainContext()
    try:
        as_documents(documents)
    except ScoringError:
        raise RequestError(422, 'sar.documents must be a list of texts, or of objects with a "text"') from None
    return ChainContext({"documents": documents})


def own_settings(asked: object, engine: Engine, *, allow_overrides: bool, max_samples: int) -> Json:
    """From the request's `sar` field, in the form of LangChain's `configurable`."""
    if asked is None:
        return {}
    if not isinstance(asked, dict) or not set(asked) <= set(_OWN_SETTINGS):
        raise RequestError(422, f"sar must be an object with any of {', '.join(_OWN_SETTINGS)}")
    if isinstance(count := asked.get("samples"), int) and count and not MIN_SAMPLES <= count <= max_samples:
        raise RequestError(422, f"sar.samples must be from {MIN_SAMPLES} to {max_samples}")
    configurable = {f"sar_{name}": value for name, value in asked.items() if name != "documents"}
    try:
        own, wanted = engine.settings, engine.for_call(configurable, engine.origin).settings
    except (OverflowError, TypeError, ValueError) as error:
        raise RequestError(422, str(error).replace("sar_threshold", "sar.threshold")[:500]) from None
    is_looser = (wanted.policy.threshold or 0) < (own.policy.threshold or 0)
    if not allow_overrides and (
        is_looser or (wanted.samples, wanted.estimators[0]) != (own.samples, own.estimators[0])
    ):
        raise RequestError(403, "a request may only raise the threshold, unless the service has --allow-overrides")
    return configurable
