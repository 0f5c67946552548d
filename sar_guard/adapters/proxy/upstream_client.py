"""The server behind `sar-guard serve`. A call is a request's own JSON, which is sent on as it is."""

from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel

from sar_guard.adapters.langchain.clients.base import Batch, Replies
from sar_guard.adapters.langchain.clients.openai import PROBE_SECONDS, OpenAIClient
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.backends.servers import ollama
from sar_guard.backends.servers.base import Server
from sar_guard.core.backend import SampleRequest
from sar_guard.core.waiting import Deadline, Steps, Wait

_COMMON_LIMITS = ("max_tokens", "max_completion_tokens")


class UpstreamClient(OpenAIClient):
    def check(self, call: ModelCall, *, logprobs: bool) -> None:
        pass

    def url(self, model: BaseChatModel) -> str:
        return str(vars(model)["link"].base_url) + "/"

    def list_models(self, call: ModelCall, deadline: Deadline) -> Steps[object]:
        model: Any = call.model
        seconds = min(PROBE_SECONDS, deadline.remaining() / 4)
        return iter(Wait.only_async(lambda: model.get("models", seconds), deadline))

    def token_limit(self, call: ModelCall) -> Any:
        """A limit that the server ignores for the answer would cut the samples alone, and they would look sure."""
        return super().token_limit(call) if any(map(call.kwargs["extra_body"].get, _COMMON_LIMITS)) else None

    def with_logprobs(self, call: ModelCall, server: Server | None) -> ModelCall:
        added = {"logprobs": True, "top_logprobs": call.setting("top_logprobs") or 1}
        whole = bool(call.setting("tools")) and not (server and server.streams_logprobs_with_tools)
        return replace(call, kwargs={**call.kwargs, "extra_body": call.kwargs["extra_body"] | added, "whole": whole})

    def _ask_for_choices(self, call: ModelCall, batch: Batch) -> Steps[Replies]:
        model: Any = call.model
        return iter(Wait.only_async(lambda: model.choices(self._body(call, batch)), batch.deadline))

    def _ask_ollama(self, call: ModelCall, batch: Batch) -> Steps[Any]:
        model: Any = call.model
        url, body = ollama.native_url(self.url(model)), ollama.native_request(self._body(call, batch))
        return iter(Wait.only_async(lambda: model.post(url, body), batch.deadline))

    def _body(self, call: ModelCall, batch: Batch) -> dict[str, Any]:
        old, new = map(call.kwargs["extra_body"].get, _COMMON_LIMITS)
        if batch.server.token_limit == "max_tokens" and not old and batch.max_tokens == new:
            batch = replace(batch, max_tokens=max(new, SampleRequest.default_tokens))
        settings = self._sample_settings(call, batch)[1]
        return {**settings.pop("extra_body"), **settings}
