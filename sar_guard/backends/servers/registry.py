"""Tells which kind of server is there."""

import re
from collections.abc import Mapping

from sar_guard.backends.servers.base import Other, Server
from sar_guard.backends.servers.llama_cpp import LlamaCpp
from sar_guard.backends.servers.ollama import Ollama
from sar_guard.backends.servers.sglang import SGLang
from sar_guard.backends.servers.tgi import TGI
from sar_guard.backends.servers.vllm import VLLM

OTHER = Other()
OLLAMA = Ollama()
SERVERS = (VLLM(), SGLang(), LlamaCpp(), OLLAMA, TGI(), OTHER)


def named(name: str) -> Server:
    for server in SERVERS:
        if isinstance(name, str) and _letters(name) == _letters(server.name):
            return server
    raise ValueError(f"server must be one of {', '.join(server.name for server in SERVERS)}, not {name!r}")


def by_fingerprint(fingerprint: object) -> Server | None:
    return next((s for s in SERVERS if s.fingerprint and re.match(s.fingerprint, str(fingerprint))), None)


def by_listing(listing: object, model: str) -> Server:
    """`listing` is the reply to `GET /models`. A gateway lists several servers' models, so ours decides."""
    items = listing.get("data") if isinstance(listing, Mapping) else None
    models = [item for item in items if isinstance(item, Mapping)] if isinstance(items, list) else []
    ours = [item for item in models if item.get("id") == model] or models
    return next((server for server in SERVERS if ours and all(map(server.lists, ours))), OTHER)


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())
