"""`ChatOpenAI`, in front of any server that speaks chat completions."""

from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from sar_guard.adapters.langchain.clients.base import ModelClient, response_format_as_json
from sar_guard.adapters.langchain.isolation import isolated, quiet_copy
from sar_guard.adapters.langchain.messages import reply_of
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.backends import chat_completions
from sar_guard.backends.chat_completions import Json, SampleSettings
from sar_guard.backends.client import Batch, Replies, without
from sar_guard.backends.draft_settings import Additions
from sar_guard.backends.json_client import JsonClient
from sar_guard.backends.reply import Reply
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.registry import OTHER
from sar_guard.core.waiting import Deadline, Steps, Wait

_RESPONSES_ONLY = ("reasoning", "include", "truncation", "context_management", "text", "previous_response_id")


class OpenAIClient(JsonClient, ModelClient):
    def read(self, message: BaseMessage) -> Reply:
        """LangChain ends a stream that was cut as it ends a whole one. Only the missing finish reason tells."""
        reply, was_streamed = reply_of(message), "token_usage" not in message.response_metadata
        is_unfinished = was_streamed and not reply.finish_reason and not self._needs_responses()
        return replace(reply, was_streamed=was_streamed, is_unfinished=is_unfinished and reply.verdict is None)

    def read_sample(self, message: BaseMessage) -> Reply:
        return reply_of(message)

    def check(self, *, logprobs: bool) -> None:
        if options := self._options_of_responses():
            raise ValueError(
                f"{options[0]}= needs OpenAI's Responses API, which cannot return several samples"
                " with log-probabilities; remove that option"
            )

    def url(self) -> str | None:
        root = vars(self.call.model).get("root_async_client") or vars(self.call.model).get("root_client")
        return str(root.base_url) if root else None

    def known_server(self) -> Server | None:
        return None if self._is_self_hosted() else OTHER

    def list_models(self, deadline: Deadline) -> Steps[object]:
        return iter(self._request("get", "/models", deadline, chat_completions.probe_seconds(deadline)))

    def token_limit(self) -> object:
        # The client lays `extra_body` over the rest, so it wins.
        return chat_completions.token_limit_in(self.extra_body()) or super().token_limit()

    def seed(self) -> object:
        return self.extra_body().get("seed", super().seed())

    def response_format(self) -> Any:
        return chat_completions.unless_plain_text(self.setting("response_format") or None)

    def forces_tokens(self) -> bool:
        return super().forces_tokens() or chat_completions.has_grammar(self.extra_body())

    def refusals(self) -> tuple[type[Exception], ...]:
        import openai

        own = (openai.BadRequestError, openai.PermissionDeniedError, openai.UnprocessableEntityError)
        return (*own, openai.InternalServerError)

    def with_additions(self, call: ModelCall, additions: Additions, server: Server | None) -> ModelCall:
        if self._options_of_responses():
            return call
        if additions.alternatives:
            most = call.setting("top_logprobs") or additions.alternatives
            call = replace(call, kwargs={**call.kwargs, "top_logprobs": most})
        if not additions.logprobs:
            return call
        fields: dict[str, Any] = {"use_responses_api": False}
        if not (server and server.streams_logprobs_with_tools) and not call.model.disable_streaming:
            fields |= {"streaming": False} if call.setting("tools") else {"disable_streaming": "tool_calling"}
        kwargs = {**call.kwargs, "logprobs": True}
        if additions.checks:
            fields["stream_usage"] = True
        if additions.for_the_server:
            kwargs["extra_body"] = self.extra_body() | additions.for_the_server
        return replace(call, model=call.model.model_copy(update=fields), kwargs=kwargs)

    def ask_for_choices(self, batch: Batch) -> Steps[Replies]:
        return ModelClient.ask(self, batch)

    def request_for(self, batch: Batch) -> Steps[Json]:
        """The model builds it as it did the answer's, so it has the very same prompt."""
        try:
            yield from self.send(self.for_samples(batch, only_build=True), batch.deadline)
        except _BuiltRequest as built:
            return dict(built.args[0])
        raise TypeError("the model did not use its own client")

    def send_json(self, url: str, body: Json, deadline: Deadline) -> Steps[Any]:
        return iter(self._request("post", url, deadline, deadline.remaining(), body=body))

    def for_samples(self, batch: Batch, *, only_build: bool = False) -> ModelCall:
        call, (replaced, standard, extra) = self.call, self._sample_settings(batch)
        kwargs = without(call.kwargs, *replaced) | standard
        kwargs |= {"extra_body": extra, "timeout": batch.deadline.remaining()}
        model = quiet_copy(
            call.model,
            **{name: None for name in replaced if name in type(call.model).model_fields},
            **_one_shot_clients(call.model, only_build=only_build),
            use_responses_api=False,
            model_kwargs=without(call.setting("model_kwargs") or {}, *replaced),
        )
        return replace(call, model=model, kwargs=kwargs)

    def _sample_settings(self, batch: Batch) -> SampleSettings:
        response_format = response_format_as_json(self.response_format())
        return chat_completions.sample_settings(
            self.extra_body(), response_format, batch, self_hosted=self._is_self_hosted()
        )

    def _options_of_responses(self) -> list[str]:
        options = [name for name in _RESPONSES_ONLY if self.call.setting(name) is not None]
        return options + ["use_previous_response_id"] * bool(self.call.setting("use_previous_response_id"))

    def _needs_responses(self) -> bool:
        return bool(self.call.setting("use_responses_api") or self._options_of_responses())

    def _request(self, method: str, path: str, deadline: Deadline, seconds: float, **body: Any) -> Wait[Any]:
        """Through the model's own client, which has its key, proxy and certificates."""
        model: Any = self.call.model
        headers = self.call.setting("extra_headers") or {}
        options = {"timeout": seconds, "max_retries": 0, "follow_redirects": False, "headers": headers}
        return isolated(
            lambda: getattr(model.root_client, method)(path, cast_to=object, options=options, **body),
            lambda: getattr(model.root_async_client, method)(path, cast_to=object, options=options, **body),
            deadline,
        )

    def _is_self_hosted(self) -> bool:
        return chat_completions.is_self_hosted(self.url()) and not vars(self.call.model).get("azure_endpoint")


class _BuiltRequest(Exception):
    """Carries a request's body out, in place of sending it."""


def _one_shot_clients(model: BaseChatModel, *, only_build: bool) -> dict[str, Any]:
    clients = {}
    for root_name, name in (("root_client", "client"), ("root_async_client", "async_client")):
        if root := vars(model).get(root_name):
            clients[root_name] = _one_shot(root, only_build=only_build)
            clients[name] = clients[root_name].chat.completions
    return clients


def _one_shot(root: Any, *, only_build: bool) -> Any:
    """A copy that follows no redirect, and leaves retries to the guard: its own would outlast the deadline."""
    client = root.with_options(max_retries=0)
    post = client.post

    def post_without_redirects(path: str, *, options: dict[str, Any], **keywords: Any) -> Any:
        if only_build:
            raise _BuiltRequest(keywords["body"] | options["extra_json"])
        return post(path, options={**options, "follow_redirects": False}, **keywords)

    client.post = post_without_redirects
    return client
