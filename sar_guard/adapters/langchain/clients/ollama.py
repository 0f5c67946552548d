"""`ChatOllama`. A call's `options=` would discard all the others, so ours are added to the request itself."""

import json
import ssl
from collections.abc import AsyncGenerator, Generator
from dataclasses import replace
from functools import cache
from typing import Any

import httpx
from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from sar_guard.adapters.langchain.clients.base import ModelClient
from sar_guard.adapters.langchain.isolation import quiet_copy
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.backends.client import Batch, without
from sar_guard.backends.draft_settings import Additions
from sar_guard.backends.reply import Reply
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.ollama import NO_TRUNCATION
from sar_guard.backends.servers.registry import OLLAMA


class OllamaClient(ModelClient):
    def read(self, message: BaseMessage) -> Reply:
        return replace(super().read(message), is_unfinished=not message.response_metadata.get("done"))

    def url(self) -> str:
        return vars(self.call.model).get("base_url") or "ollama"

    def known_server(self) -> Server:
        return OLLAMA

    def token_limit(self) -> object:
        return self._option("num_predict")

    def seed(self) -> object:
        return self._option("seed")

    def response_format(self) -> Any:
        schema = self.call.setting("format")
        if isinstance(schema, dict):
            return {"type": "json_schema", "json_schema": {"name": schema.get("title", "output"), "schema": schema}}
        return {"type": "json_object"} if schema == "json" else super().response_format()

    def optional_settings(self, server: Server) -> list[frozenset[str]]:
        return [frozenset({"logprobs"})]

    def refusals(self) -> tuple[type[Exception], ...]:
        from ollama import ResponseError

        return (ResponseError,)

    def with_additions(self, call: ModelCall, additions: Additions, server: Server | None) -> ModelCall:
        call = super().with_additions(call, additions, server)
        is_wanted = additions.alternatives > 1
        return replace(call, kwargs={**call.kwargs, "top_logprobs": additions.alternatives}) if is_wanted else call

    def for_samples(self, batch: Batch) -> ModelCall:
        """The model is built anew, since that is the public way to give it another HTTP client."""
        call, model = self.call, self.call.model
        options = {name: value for name, value in OLLAMA.defaults.items() if self._option(name) is None}
        options |= {"temperature": batch.temperature, "num_predict": batch.max_tokens or -1, "seed": batch.seed}
        fields: dict[str, Any] = {name: getattr(model, name) for name in model.model_fields_set}
        fields["validate_model_on_init"] = False
        for name in ("sync_client_kwargs", "async_client_kwargs"):
            given = {**(fields.get("client_kwargs") or {}), **(fields.get(name) or {})}
            auth = _WithOptions(options | dict(OLLAMA.unnarrowed), given.get("auth"))
            ours = {"auth": auth, "timeout": batch.deadline.remaining(), "follow_redirects": False}
            ours |= {} if given.keys() & {"verify", "cert", "trust_env"} else {"verify": _certificates()}
            fields[name] = (fields.get(name) or {}) | ours
        is_asked = batch.logprobs and "logprobs" not in batch.left_out
        asks = {"logprobs": True, "top_logprobs": batch.alternatives} if is_asked else {}
        kwargs = {**call.kwargs, "stream": False, **asks}
        BaseModel.__init__(twin := model.model_copy(), **fields)  # A subclass's own may take other arguments.
        return replace(call, model=quiet_copy(twin), kwargs=kwargs)

    def _option(self, name: str) -> Any:
        options = self.call.kwargs.get("options")
        return self.call.setting(name) if options is None else options.get(name)


class _WithOptions(httpx.Auth):
    """Adds what Ollama's client has no argument for. Of httpx's hooks, only this one may replace a request."""

    def __init__(self, options: dict[str, Any], own_auth: Any) -> None:
        self._options = options
        self._own = httpx.Client(auth=own_auth, transport=httpx.BaseTransport(), trust_env=False).auth or httpx.Auth()

    def sync_auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        return self._own.sync_auth_flow(self._completed(request))

    def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        return self._own.async_auth_flow(self._completed(request))

    def _completed(self, request: httpx.Request) -> httpx.Request:
        body = json.loads(request.content)
        body |= {**NO_TRUNCATION, "options": {**body.get("options", {}), **self._options}}
        headers = without(request.headers, "content-length") | {"connection": "close"}  # Its client is used once.
        return httpx.Request(request.method, request.url, headers=headers, json=body, extensions=request.extensions)


@cache
def _certificates() -> ssl.SSLContext:
    """Reading them would take longer than all else that a new client does."""
    return httpx.create_ssl_context()
