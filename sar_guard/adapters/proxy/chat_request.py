"""What a client of the service may ask for. Unlike an app, it is not trusted with the guard's policy."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sar_guard.adapters.proxy.http_replies import RequestError
from sar_guard.backends.chat_completions import Json
from sar_guard.core.limits import MIN_SAMPLES
from sar_guard.engine.chain_context import ChainContext
from sar_guard.engine.engine import Engine
from sar_guard.wire import chat_request

_ADDRESSES = ("api_base", "base_url")  # A gateway such as LiteLLM would go there.


@contextmanager
def refusing_the_unfit() -> Iterator[None]:
    try:
        yield
    except chat_request.UnfitRequestError as error:
        raise RequestError(422, str(error)) from None


def check_it_names_no_server(body: Mapping[str, Any]) -> None:
    if named := [name for name in _ADDRESSES if name in body]:
        raise RequestError(403, f"{named[0]} is not allowed: a request cannot choose the upstream server")


def named_documents(asked: object) -> ChainContext:
    with refusing_the_unfit():
        return chat_request.named_documents(asked)


def own_settings(asked: object, engine: Engine, *, allow_overrides: bool, max_samples: int) -> Json:
    with refusing_the_unfit():
        configurable = chat_request.own_settings(asked)
    if not configurable:
        return {}
    if isinstance(count := configurable.get("sar_samples"), int) and count and not MIN_SAMPLES <= count <= max_samples:
        raise RequestError(422, f"sar.samples must be from {MIN_SAMPLES} to {max_samples}")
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
