"""Any LangChain chat model: a setting goes in the field of its name if there is one, else in the call."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration
from pydantic import SecretStr

from sar_guard.adapters.langchain.isolation import isolated, quiet_copy
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.backends.endpoints import Quirks
from sar_guard.backends.faults import Fault, read_fault
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.registry import OTHER
from sar_guard.core.waiting import Deadline, Steps

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_new_tokens")


@dataclass(frozen=True)
class Batch:
    """One request for samples."""

    count: int
    temperature: float
    max_tokens: int
    seed: int
    logprobs: bool
    deadline: Deadline
    server: Server
    quirks: Quirks


class Replies(NamedTuple):
    messages: list[BaseMessage]
    token_usage: Mapping[str, Any] | None = None
    """That of the whole request, where each message only repeats it."""
    warning: str | None = None


class Client:
    def check(self, call: ModelCall, *, logprobs: bool) -> None:
        """Refuse, with a `ValueError`, a model that cannot be sampled."""

    def url(self, model: BaseChatModel) -> str | None:
        return None

    def known_server(self, model: BaseChatModel) -> Server | None:
        """The server, if the class alone tells."""
        return OTHER

    def shares_work_with_the_answer(self, call: ModelCall) -> bool:
        """Whether samples cost less beside the answer than after it, whatever the server."""
        return False

    def list_models(self, call: ModelCall, deadline: Deadline) -> Steps[object]:
        """The reply to `GET /models`. Needed only where `known_server` gives None."""
        raise NotImplementedError

    def secrets(self, model: BaseChatModel) -> list[str]:
        fields = vars(model)
        found = [value.get_secret_value() for value in fields.values() if isinstance(value, SecretStr)]
        found.append(unquote(urlsplit(str(fields.get("base_url") or self.url(model) or "")).password or ""))
        for headers in (fields.get("default_headers"), (fields.get("client_kwargs") or {}).get("headers")):
            secret = (value for name, value in dict(headers or {}).items() if name.lower().endswith(("ization", "key")))
            found += [str(value).rpartition(" ")[2] for value in secret]
        return found

    def read_fault(self, error: Exception, model: BaseChatModel, texts: Iterable[str] = ()) -> Fault:
        return read_fault(error, self.secrets(model), texts, remote=self.url(model) is not None)

    def was_broken_off(self, reply: BaseMessage) -> bool:
        return reply.response_metadata.get("finish_reason") in ("abort", "error")

    def forces_tokens(self, call: ModelCall) -> bool:
        return call.structured or self.response_format(call) is not None

    def token_limit(self, call: ModelCall) -> Any:
        return call.setting(*TOKEN_LIMITS)

    def seed(self, call: ModelCall) -> Any:
        return call.setting("seed")

    def response_format(self, call: ModelCall) -> Any:
        """The call's schema or JSON mode in OpenAI's form, which other providers take too. None for plain text."""
        response_format = call.setting("response_format")
        return None if response_format == {"type": "text"} else response_format

    def may_refuse(self, server: Server) -> tuple[str, ...]:
        return ("n", "stream", "max_tokens", "logprobs")

    def with_logprobs(self, call: ModelCall, server: Server | None) -> ModelCall:
        """The app's own call, made to return log-probabilities."""
        as_field = "logprobs" in type(call.model).model_fields
        model = call.model.model_copy(update={"logprobs": True}) if as_field else call.model
        return replace(call, model=model, kwargs={**call.kwargs, "logprobs": True})

    def ask(self, call: ModelCall, batch: Batch) -> Steps[Replies]:
        sent = self.for_samples(call, batch)
        result = yield from isolated(
            lambda: sent.model.generate([sent.messages], stop=sent.stop, **sent.kwargs),
            lambda: sent.model.agenerate([sent.messages], stop=sent.stop, **sent.kwargs),
            batch.deadline,
        )
        messages = [choice.message for choice in result.generations[0] if isinstance(choice, ChatGeneration)]
        return Replies(messages, (result.llm_output or {}).get("token_usage"))

    def for_samples(self, call: ModelCall, batch: Batch) -> ModelCall:
        fields = type(call.model).model_fields
        limit = next((name for name in TOKEN_LIMITS if name in fields), "max_tokens")
        settings = {"n": batch.count, "temperature": batch.temperature, limit: batch.max_tokens}
        settings |= {"logprobs": True} if batch.logprobs else {}
        settings |= {"seed": batch.seed} if self.seed(call) is not None else {}
        settings |= {"top_p": 1.0} if call.setting("top_p") is not None else {}
        unset = {"top_k": None} if "top_k" in fields else {}
        in_fields = {name: value for name, value in settings.items() if name in fields} | unset
        kwargs = without(call.kwargs, "top_k", *TOKEN_LIMITS) | settings | {"stream": False}
        model = quiet_copy(call.model, **in_fields)
        return replace(call, model=model, kwargs=without(kwargs, *in_fields, *batch.quirks.refused))


def without(settings: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in names}
