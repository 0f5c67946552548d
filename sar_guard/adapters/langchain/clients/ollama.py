"""`ChatOllama`. A call's `options=` would discard all the others, so ours are added to the request itself."""

from copy import copy
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from sar_guard.adapters.langchain.clients.base import Batch, Client
from sar_guard.adapters.langchain.isolation import quiet_copy
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.ollama import NO_TRUNCATION
from sar_guard.backends.servers.registry import OLLAMA


class OllamaClient(Client):
    def url(self, model: BaseChatModel) -> str:
        return vars(model).get("base_url") or "ollama"

    def known_server(self, model: BaseChatModel) -> Server:
        return OLLAMA

    def was_broken_off(self, reply: BaseMessage) -> bool:
        return not reply.response_metadata.get("done")

    def token_limit(self, call: ModelCall) -> Any:
        return _option(call, "num_predict")

    def seed(self, call: ModelCall) -> Any:
        return _option(call, "seed")

    def response_format(self, call: ModelCall) -> Any:
        schema = call.setting("format")
        if isinstance(schema, dict):
            return {"type": "json_schema", "json_schema": {"name": schema.get("title", "output"), "schema": schema}}
        return {"type": "json_object"} if schema == "json" else super().response_format(call)

    def may_refuse(self, server: Server) -> tuple[str, ...]:
        return ()

    def for_samples(self, call: ModelCall, batch: Batch) -> ModelCall:
        options = {name: value for name, value in OLLAMA.defaults.items() if _option(call, name) is None}
        options |= {"temperature": batch.temperature, "num_predict": batch.max_tokens, "seed": batch.seed}
        kwargs = {**call.kwargs, "stream": False, **({"logprobs": True, "top_logprobs": 1} if batch.logprobs else {})}
        model: Any = quiet_copy(call.model)
        for name in ("_client", "_async_client"):
            setattr(
                model,
                name,
                _sending(getattr(model, name), {**options, **OLLAMA.unnarrowed}, batch.deadline.remaining()),
            )
        return replace(call, model=model, kwargs=kwargs)


def _option(call: ModelCall, name: str) -> Any:
    options = call.kwargs.get("options")
    return call.setting(name) if options is None else options.get(name)


def _sending(client: Any, options: dict[str, Any], seconds: float) -> Any:
    """A copy of the client that adds what it has no argument for: `truncate`, `min_p` and a timeout."""
    send = client._request_raw

    def send_with_more(*arguments: Any, json: dict[str, Any], **keywords: Any) -> Any:
        body = {**json, **NO_TRUNCATION, "options": {**json.get("options", {}), **options}}
        return send(*arguments, json=body, timeout=seconds, follow_redirects=False, **keywords)

    client = copy(client)
    client._request_raw = send_with_more
    return client
