"""Any LangChain chat model: a setting goes in the field of its name if there is one, else in the call."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration
from pydantic import BaseModel, SecretStr, TypeAdapter

from sar_guard.adapters.langchain.isolation import isolated, quiet_copy
from sar_guard.adapters.langchain.messages import is_from_user, reply_of, turns_of
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.backends.chat_completions import TOKEN_LIMITS, content_with, schema_in, unless_plain_text
from sar_guard.backends.client import Batch, Client, Replies, Temperature, without
from sar_guard.backends.draft_settings import Additions
from sar_guard.backends.reply import Reply, stops_in
from sar_guard.backends.servers.base import Server
from sar_guard.backends.step_down import TOKEN_LIMIT
from sar_guard.core.turns import Turn
from sar_guard.core.waiting import Deadline, Steps


@dataclass(frozen=True)
class ModelClient(Client):
    call: ModelCall

    def read(self, message: BaseMessage) -> Reply:
        return reply_of(message)

    def read_sample(self, message: BaseMessage) -> Reply:
        return self.read(message)

    def turns(self) -> list[Turn]:
        return turns_of(self.call.messages)

    def messages(self) -> list[BaseMessage]:
        return self.call.messages

    def with_remark(self, remark: str) -> Self | None:
        *before, last = self.call.messages
        if is_from_user(last):
            added = [last.model_copy(update={"content": content_with(last.content, remark)})]
        else:
            added = [last, HumanMessage(remark)]
        return replace(self, call=replace(self.call, messages=[*before, *added]))

    def model_name(self) -> str | None:
        return name if isinstance(name := self.call.setting("model", "model_name"), str) else None

    def temperature(self) -> Temperature:
        call = self.call
        nested = (source.get("temperature") for name in ("extra_body", "options") if (source := call.setting(name)))
        for value in (*nested, call.setting("temperature")):
            if isinstance(value, int | float):
                return float(value)
        return "default" if "temperature" in vars(call.model) else None

    def setting(self, name: str) -> Any:
        return self.extra_body().get(name, self.call.setting(name))

    def token_limit(self) -> object:
        return self.call.setting(*TOKEN_LIMITS)

    def seed(self) -> object:
        return self.call.setting("seed")

    def stops(self) -> Sequence[str]:
        call = self.call
        return stops_in(call.stop or call.setting("stop") or (call.setting("options", "extra_body") or {}).get("stop"))

    def tools(self) -> Sequence[Any]:
        return self.call.setting("tools") or ()

    def answer_tools(self, called: Iterable[str]) -> list[str]:
        if not self.call.structured or self.response_format() is not None:
            return []
        return [name for name in called if name not in self.call.plain_tools]

    def response_format(self) -> Any:
        """The call's schema or JSON mode in OpenAI's form, which other providers take too. None for plain text."""
        return unless_plain_text(self.call.setting("response_format"))

    def forces_tokens(self) -> bool:
        return self.call.structured or self.response_format() is not None

    def schema(self) -> Mapping[str, Any] | None:
        return schema_in(response_format_as_json(self.response_format()), self.extra_body())

    def extra_body(self) -> dict[str, Any]:
        """That of the draft: a call's replaces the model's."""
        return dict(self.call.setting("extra_body") or {})

    def snapshot(self) -> Self:
        return replace(self, call=replace(self.call, messages=[each.model_copy() for each in self.call.messages]))

    def address(self) -> str:
        return self.url() or type(self.call.model).__name__

    def optional_settings(self, server: Server) -> list[frozenset[str]]:
        return [frozenset({name}) for name in (TOKEN_LIMIT, "n", "stream", "max_tokens", "logprobs")]

    def refusals(self) -> tuple[type[Exception], ...]:
        """What it raises for a setting that it or its server does not take."""
        return (TypeError,)

    def secrets(self) -> list[str]:
        fields = vars(self.call.model)
        found = [value.get_secret_value() for value in fields.values() if isinstance(value, SecretStr)]
        found.append(unquote(urlsplit(str(fields.get("base_url") or self.url() or "")).password or ""))
        for headers in (fields.get("default_headers"), (fields.get("client_kwargs") or {}).get("headers")):
            secret = (value for name, value in dict(headers or {}).items() if name.lower().endswith(("ization", "key")))
            found += [str(value).rpartition(" ")[2] for value in secret]
        return found

    def with_additions(self, call: ModelCall, additions: Additions, server: Server | None) -> ModelCall:
        """The app's own call, with what the guard adds. Its model may be a guard in front of ours."""
        if not additions.logprobs:
            return call
        as_field = "logprobs" in type(call.model).model_fields
        model = call.model.model_copy(update={"logprobs": True}) if as_field else call.model
        return replace(call, model=model, kwargs={**call.kwargs, "logprobs": True})

    def ask(self, batch: Batch) -> Steps[Replies]:
        return self.send(self.for_samples(batch), batch.deadline)

    def send(self, sent: ModelCall, deadline: Deadline) -> Steps[Replies]:
        result = yield from isolated(
            lambda: sent.model.generate([sent.messages], stop=sent.stop, **sent.kwargs),
            lambda: sent.model.agenerate([sent.messages], stop=sent.stop, **sent.kwargs),
            deadline,
        )
        choices = [self.read_sample(each.message) for each in result.generations[0] if isinstance(each, ChatGeneration)]
        return Replies(choices, (result.llm_output or {}).get("token_usage"))

    def for_samples(self, batch: Batch) -> ModelCall:
        call, fields = self.call, type(self.call.model).model_fields
        limit = next((name for name in TOKEN_LIMITS if name in fields), "max_tokens")
        settings = {"n": batch.count, "temperature": batch.temperature}
        settings |= {limit: batch.max_tokens} if batch.max_tokens else {}
        settings |= {"logprobs": True} if batch.logprobs else {}
        settings |= {"top_logprobs": batch.alternatives} if batch.logprobs and "top_logprobs" in fields else {}
        settings |= {"seed": batch.seed} if self.seed() is not None else {}
        settings |= {"top_p": 1.0} if call.setting("top_p") is not None else {}
        unset = {"top_k": None} if "top_k" in fields else {}
        in_fields = {name: value for name, value in settings.items() if name in fields} | unset
        kwargs = without(call.kwargs, "top_k", *TOKEN_LIMITS) | settings | {"stream": False}
        model = quiet_copy(call.model, **in_fields)
        return replace(call, model=model, kwargs=without(kwargs, *in_fields, *batch.left_out))


def response_format_as_json(response_format: Any) -> Any:
    """A class becomes the strict schema that OpenAI's client makes of it, so the samples get the answer's own."""
    if not isinstance(response_format, type):
        return response_format
    from openai import pydantic_function_tool

    name = response_format.__name__
    model: Any = response_format if issubclass(response_format, BaseModel) else TypeAdapter(response_format)
    schema = pydantic_function_tool(model, name=name)["function"]["parameters"]
    return {"type": "json_schema", "json_schema": {"schema": schema, "name": name, "strict": True}}
