"""Finds out which kind of similarity service a URL leads to."""

from collections.abc import Mapping
from contextvars import copy_context
from typing import Any

from sar_guard.core.errors import ModelLoadError, ScoringError, logger
from sar_guard.core.waiting import Deadline, current_deadline
from sar_guard.models.similarity.remote.connection import Connection
from sar_guard.models.similarity.remote.services import TEI, VLLM, OwnService, Remote

_SECONDS_TO_CONNECT = 10
_ALIKE, _UNLIKE = ("The sky is blue.", "The sky is blue."), ("The sky is blue.", "He sold nine old tractors.")
_SIGMOID_OF_ONE = 0.7311


def connect(url: str, shown: str) -> Remote:
    """`shown` is the URL without its password."""
    try:
        return copy_context().run(_connect, url)
    except ScoringError as error:
        raise ModelLoadError(f"could not use the similarity service at {shown}: {error}") from None


def _connect(url: str) -> Remote:
    current_deadline.set(Deadline(_SECONDS_TO_CONNECT, "connecting").start())
    root, _, route = url.rstrip("/").rpartition("/")
    if route not in ("predict", "score") or root.endswith("/"):
        root, route = url.rstrip("/"), ""
    connection = Connection(root.removesuffix("/v1") + "/")
    info = _mapping(connection.ask_if_there("info"))
    if "sar_guard" in info:
        return OwnService(connection, info)
    model: Remote
    if route != "score" and ("model_id" in info or connection.ask_if_there("predict", {"inputs": [_ALIKE]})):
        model = TEI(connection, info)
    else:
        cards = _mapping(connection.ask_if_there("v1/models")).get("data")
        model = VLLM(connection, _mapping(cards[0]) if isinstance(cards, list) and cards else {})
    if all(0.5 <= score <= _SIGMOID_OF_ONE for score in model([_ALIKE, _UNLIKE])):
        logger.warning("sar-guard: the similarity service seems to give no logits; it must serve a cross-encoder")
    return model


def _mapping(reply: object) -> Mapping[str, Any]:
    return reply if isinstance(reply, Mapping) else {}
