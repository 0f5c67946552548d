"""How each kind of LangChain chat model is asked for samples."""

from dataclasses import dataclass, replace
from typing import Any

from langchain_core.language_models import BaseChatModel

from sar_guard.sampling.call import ModelCall
from sar_guard.sampling.isolation import quiet_copy

_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")
_ANY_TOKEN_LIMITS = (*_TOKEN_LIMITS, "max_new_tokens")


@dataclass(frozen=True)
class Batch:
    """One request for samples."""

    count: int
    temperature: float
    max_tokens: int
    seed: int
    logprobs: bool
    seconds: float


class Dialect:
    """Any chat model: a setting goes in the field of its name if there is one, else in the call."""

    def check(self, call: ModelCall) -> None:
        """Refuse a model that cannot be sampled."""

    def token_limit(self, call: ModelCall) -> Any:
        return call.setting(*_ANY_TOKEN_LIMITS)

    def seed(self, call: ModelCall) -> Any:
        return call.setting("seed")

    def with_logprobs(self, call: ModelCall) -> ModelCall:
        as_field = "logprobs" in type(call.model).model_fields
        model = call.model.model_copy(update={"logprobs": True}) if as_field else call.model
        return replace(call, model=model, kwargs={**call.kwargs, "logprobs": True})

    def for_samples(self, call: ModelCall, batch: Batch) -> ModelCall:
        fields = type(call.model).model_fields
        limit = next((name for name in _ANY_TOKEN_LIMITS if name in fields), "max_tokens")
        settings = {"n": batch.count, "temperature": batch.temperature, limit: batch.max_tokens}
        settings |= {"logprobs": True} if batch.logprobs else {}
        settings |= {"seed": batch.seed} if self.seed(call) is not None else {}
        settings |= {"top_p": 1.0} if call.setting("top_p") is not None else {}
        unset = {"top_k": None} if "top_k" in fields else {}
        in_fields = {name: value for name, value in settings.items() if name in fields} | unset
        kwargs = _without(_without(call.kwargs, "top_k", *_ANY_TOKEN_LIMITS) | settings | {"stream": False}, *in_fields)
        return replace(call, model=quiet_copy(call.model, **in_fields), kwargs=kwargs)


class OpenAIDialect(Dialect):
    """`ChatOpenAI`, in front of any server that speaks chat completions."""

    _RESPONSES_ONLY = ("reasoning", "include", "truncation", "context_management", "text", "previous_response_id")
    _SET_FOR_SAMPLES = ("n", "temperature", "seed", "top_p", "logprobs", "stream", "stream_options", *_TOKEN_LIMITS)

    def check(self, call: ModelCall) -> None:
        options = [name for name in self._RESPONSES_ONLY if call.setting(name) is not None]
        options += ["use_previous_response_id"] if call.setting("use_previous_response_id") else []
        if options:
            raise ValueError(
                f"{options[0]}= needs OpenAI's Responses API, which cannot return several samples"
                " with log-probabilities; remove that option"
            )

    def token_limit(self, call: ModelCall) -> Any:
        # The server sees `extra_body` last, so it wins.
        return next(filter(None, map(self._extra_body(call).get, _TOKEN_LIMITS)), super().token_limit(call))

    def seed(self, call: ModelCall) -> Any:
        return self._extra_body(call).get("seed", super().seed(call))

    def with_logprobs(self, call: ModelCall) -> ModelCall:
        kwargs = {**call.kwargs, "logprobs": True, "top_logprobs": call.setting("top_logprobs") or 1}
        return replace(call, model=call.model.model_copy(update={"use_responses_api": False}), kwargs=kwargs)

    def for_samples(self, call: ModelCall, batch: Batch) -> ModelCall:
        extra_body = _without(self._extra_body(call), *self._SET_FOR_SAMPLES)
        if call.setting("openai_api_base"):
            # Self-hosted servers narrow their samples by default, which hides doubt. OpenAI has no such fields.
            extra_body |= {"top_k": -1, "min_p": 0}
        if (response_format := call.setting("response_format")) is not None:
            # In its usual place the client parses each choice, and one that is cut off loses them all.
            extra_body["response_format"] = response_format_as_json(response_format)
        replaced = (*self._SET_FOR_SAMPLES, "response_format")
        model_kwargs = _without(call.setting("model_kwargs") or {}, *replaced)
        kwargs = _without(call.kwargs, *replaced) | {
            "n": batch.count,
            "temperature": batch.temperature,
            "max_tokens": batch.max_tokens,
            "seed": batch.seed,
            "top_p": 1.0,
            "stream": False,
            "extra_body": extra_body,
            "timeout": batch.seconds,
        }
        # Left out, llama.cpp sends 20 alternatives for each token.
        kwargs |= {"logprobs": True, "top_logprobs": 1} if batch.logprobs else {}
        model = quiet_copy(call.model, use_responses_api=False, model_kwargs=model_kwargs)
        return replace(call, model=model, kwargs=kwargs)

    def _extra_body(self, call: ModelCall) -> dict[str, Any]:
        """That of the draft: a call's replaces the model's."""
        return dict(call.setting("extra_body") or {})


class OllamaDialect(Dialect):
    """`ChatOllama`: one sample a request, and settings in fields, since `options=` discards the others."""

    def token_limit(self, call: ModelCall) -> Any:
        return self._option(call, "num_predict")

    def seed(self, call: ModelCall) -> Any:
        return self._option(call, "seed")

    def for_samples(self, call: ModelCall, batch: Batch) -> ModelCall:
        options = {
            "temperature": batch.temperature,
            "num_predict": batch.max_tokens,
            "seed": batch.seed,
            "top_k": -1,
            "top_p": 1.0,
            "repeat_penalty": self._option(call, "repeat_penalty") or 1.0,
        }
        kwargs: dict[str, Any] = {**call.kwargs, "stream": False, **({"logprobs": True} if batch.logprobs else {})}
        if kwargs.get("options") is not None:
            kwargs["options"] = {**dict(kwargs["options"]), **options, "min_p": 0.0}
        return replace(call, model=quiet_copy(call.model, **options), kwargs=kwargs)

    def _option(self, call: ModelCall, name: str) -> Any:
        options = call.kwargs.get("options")
        return call.setting(name) if options is None else options.get(name)


class HuggingFaceDialect(Dialect):
    def check(self, call: ModelCall) -> None:
        if _inherits(call.setting("llm"), "HuggingFacePipeline"):
            raise ValueError(
                "ChatHuggingFace on a local pipeline returns one text and no log-probabilities;"
                " use sar_guard.LocalChatModel with the same model name"
            )


# By name, so that no provider's package is imported, or needs to be installed.
_DIALECTS = {"BaseChatOpenAI": OpenAIDialect(), "ChatOllama": OllamaDialect(), "ChatHuggingFace": HuggingFaceDialect()}
_ANY_MODEL = Dialect()


def dialect_of(model: BaseChatModel) -> Dialect:
    return next((dialect for name, dialect in _DIALECTS.items() if _inherits(model, name)), _ANY_MODEL)


def response_format_as_json(response_format: Any) -> Any:
    if not isinstance(response_format, type):
        return response_format
    # The client's own conversion, so that the samples get the very schema that the answer did.
    from openai.lib._parsing._completions import type_to_response_format_param

    return type_to_response_format_param(response_format)


def _inherits(instance: object, class_name: str) -> bool:
    return any(base.__name__ == class_name for base in type(instance).__mro__)


def _without(settings: Any, *names: str) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in names}
