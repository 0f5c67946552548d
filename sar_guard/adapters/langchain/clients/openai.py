"""`ChatOpenAI`, in front of any server that speaks chat completions."""

from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel

from sar_guard.adapters.langchain.clients.base import TOKEN_LIMITS, Batch, Client, Replies, without
from sar_guard.adapters.langchain.isolation import isolated, quiet_copy
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.backends.faults import JunkReplyError
from sar_guard.backends.servers import ollama
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.registry import OLLAMA, OTHER
from sar_guard.core.waiting import Deadline, Steps

_RESPONSES_ONLY = ("reasoning", "include", "truncation", "context_management", "text", "previous_response_id")
_SET_FOR_SAMPLES = ("n", "temperature", "seed", "logprobs", "top_logprobs", "stream", "stream_options", *TOKEN_LIMITS)
_GRAMMARS = ("structured_outputs", "guided_", "grammar", "json_schema", "regex", "ebnf")
PROBE_SECONDS = 5.0


class OpenAIClient(Client):
    def check(self, call: ModelCall, *, logprobs: bool) -> None:
        options = [name for name in _RESPONSES_ONLY if call.setting(name) is not None]
        options += ["use_previous_response_id"] if call.setting("use_previous_response_id") else []
        if options:
            raise ValueError(
                f"{options[0]}= needs OpenAI's Responses API, which cannot return several samples"
                " with log-probabilities; remove that option"
            )

    def url(self, model: BaseChatModel) -> str | None:
        root = vars(model).get("root_async_client") or vars(model).get("root_client")
        return str(root.base_url) if root else None

    def known_server(self, model: BaseChatModel) -> Server | None:
        return None if self._is_self_hosted(model) else OTHER

    def list_models(self, call: ModelCall, deadline: Deadline) -> Steps[object]:
        model: Any = call.model
        options = _own_request(call, min(PROBE_SECONDS, deadline.remaining() / 4))
        return (
            yield from isolated(
                lambda: model.root_client.get("/models", cast_to=object, options=options),
                lambda: model.root_async_client.get("/models", cast_to=object, options=options),
                deadline,
            )
        )

    def token_limit(self, call: ModelCall) -> Any:
        # The client lays `extra_body` over the rest, so it wins. Which of several names a server obeys is unknown,
        # and samples that are shorter than the answer would look sure.
        given = [
            limit for name in ("n_predict", *TOKEN_LIMITS) if isinstance(limit := _extra_body(call).get(name), int)
        ]
        return max(filter(None, given), key=lambda limit: (limit < 0, limit), default=super().token_limit(call))

    def seed(self, call: ModelCall) -> Any:
        return _extra_body(call).get("seed", super().seed(call))

    def response_format(self, call: ModelCall) -> Any:
        given = _extra_body(call).get("response_format") or super().response_format(call)
        return None if given == {"type": "text"} else given

    def forces_tokens(self, call: ModelCall) -> bool:
        return super().forces_tokens(call) or any(
            value and name.startswith(_GRAMMARS) for name, value in _extra_body(call).items()
        )

    def may_refuse(self, server: Server) -> tuple[str, ...]:
        return server.may_refuse

    def with_logprobs(self, call: ModelCall, server: Server | None) -> ModelCall:
        fields: dict[str, Any] = {"use_responses_api": False}
        if not (server and server.streams_logprobs_with_tools) and not call.model.disable_streaming:
            fields |= {"streaming": False} if call.setting("tools") else {"disable_streaming": "tool_calling"}
        kwargs = {**call.kwargs, "logprobs": True, "top_logprobs": call.setting("top_logprobs") or 1}
        return replace(call, model=call.model.model_copy(update=fields), kwargs=kwargs)

    def ask(self, call: ModelCall, batch: Batch) -> Steps[Replies]:
        if batch.server is not OLLAMA:
            return (yield from self._ask_for_choices(call, batch))
        if batch.quirks.native_route:
            try:
                reply = yield from self._ask_ollama(call, batch)
            except Exception as error:
                if getattr(error, "status_code", None) not in (403, 404, 405):
                    raise
                batch.quirks.native_route = False
            else:
                try:
                    return Replies([ollama.native_reply(reply)])
                except (KeyError, TypeError, ValueError):
                    raise JunkReplyError from None
        return (yield from self._ask_for_choices(call, batch))._replace(warning=ollama.NO_NATIVE_ROUTE)

    def for_samples(self, call: ModelCall, batch: Batch) -> ModelCall:
        replaced, settings = self._sample_settings(call, batch)
        kwargs = without(call.kwargs, *replaced) | settings | {"timeout": batch.deadline.remaining()}
        model = quiet_copy(
            call.model,
            **{name: None for name in replaced if name in type(call.model).model_fields},
            **_one_shot_clients(call.model),
            use_responses_api=False,
            model_kwargs=without(call.setting("model_kwargs") or {}, *replaced),
        )
        return replace(call, model=model, kwargs=kwargs)

    def _sample_settings(self, call: ModelCall, batch: Batch) -> tuple[tuple[str, ...], dict[str, Any]]:
        """The names of the call's settings that samples do not keep, and what is sent in their place."""
        server = batch.server
        # OpenAI itself has no hidden defaults, and refuses the fields that would turn them off.
        unnarrowed = server.unnarrowed if self._is_self_hosted(call.model) else {"top_p": 1.0}
        replaced = (*_SET_FOR_SAMPLES, *unnarrowed, *server.never_sent, *batch.quirks.refused, "response_format")
        body = {**server.defaults, **without(_extra_body(call), *replaced), **unnarrowed}
        body |= {"seed": batch.seed, server.token_limit: batch.max_tokens}
        # One alternative a token shows up invented values. Left out, llama.cpp sends 20.
        body |= {"top_logprobs": 1} if batch.logprobs else {}
        if (response_format := self.response_format(call)) is not None:
            # In its usual place the client parses each choice, and one that is cut off loses them all.
            body["response_format"] = response_format_as_json(response_format)
        return replaced, {
            "n": batch.count,
            "temperature": batch.temperature,
            "stream": False,
            "extra_body": without(body, *batch.quirks.refused),
            **({"logprobs": True} if batch.logprobs else {}),
        }

    def _ask_for_choices(self, call: ModelCall, batch: Batch) -> Steps[Replies]:
        return super().ask(call, batch)

    def _ask_ollama(self, call: ModelCall, batch: Batch) -> Steps[Any]:
        call, deadline = self.for_samples(call, batch), batch.deadline
        model: Any = call.model
        payload = model._get_request_payload(call.messages, stop=call.stop, **call.kwargs)
        request = {
            "path": ollama.native_url(self.url(model) or ""),
            "body": ollama.native_request(payload | payload["extra_body"]),
            "options": _own_request(call, deadline.remaining()),
            "cast_to": object,
        }
        return (
            yield from isolated(
                lambda: model.root_client.post(**request), lambda: model.root_async_client.post(**request), deadline
            )
        )

    def _is_self_hosted(self, model: BaseChatModel) -> bool:
        url = self.url(model)
        return url is not None and ".openai.com/" not in url and not vars(model).get("azure_endpoint")


def response_format_as_json(response_format: Any) -> Any:
    if not isinstance(response_format, type):
        return response_format
    # The client's own conversion, so that the samples get the very schema that the answer did.
    from openai.lib._parsing._completions import type_to_response_format_param

    return type_to_response_format_param(response_format)


def _extra_body(call: ModelCall) -> dict[str, Any]:
    """That of the draft: a call's replaces the model's."""
    return dict(call.setting("extra_body") or {})


def _own_request(call: ModelCall, seconds: float) -> dict[str, Any]:
    headers = call.setting("extra_headers") or {}
    return {"timeout": seconds, "max_retries": 0, "follow_redirects": False, "headers": headers}


def _one_shot_clients(model: BaseChatModel) -> dict[str, Any]:
    clients = {}
    for root_name, name in (("root_client", "client"), ("root_async_client", "async_client")):
        if root := vars(model).get(root_name):
            clients[root_name] = _one_shot(root)
            clients[name] = clients[root_name].chat.completions
    return clients


def _one_shot(root: Any) -> Any:
    """A copy that follows no redirect, and leaves retries to the guard: its own would outlast the deadline."""
    client = root.with_options(max_retries=0)
    build = client._build_request

    def build_without_redirects(options: Any, **keywords: Any) -> Any:
        options.follow_redirects = False
        return build(options, **keywords)

    client._build_request = build_without_redirects
    return client
