"""Picks the client for a chat model, by the name of its class, so that no provider's package is imported."""

from dataclasses import replace
from functools import lru_cache

from sar_guard.adapters.langchain.clients.base import ModelClient
from sar_guard.adapters.langchain.clients.ollama import OllamaClient
from sar_guard.adapters.langchain.clients.openai import OpenAIClient
from sar_guard.adapters.langchain.model_call import ModelCall, unguarded
from sar_guard.backends.client import Client
from sar_guard.backends.draft_settings import Additions
from sar_guard.backends.servers.base import Server
from sar_guard.core.errors import ModelLoadError
from sar_guard.models.loading import pick_device


class _TextOnlyClient(ModelClient):
    def with_remark(self, remark: str) -> None:
        """A check of an answer reads log-probabilities."""

    def check(self, *, logprobs: bool) -> None:
        if logprobs:
            raise ValueError(
                f"{type(self.call.model).__name__} returns no log-probabilities;"
                " use the default estimator with samples, or a self-hosted model"
            )

    def with_additions(self, call: ModelCall, additions: Additions, server: Server | None) -> ModelCall:
        return call


class _HuggingFaceClient(ModelClient):
    def check(self, *, logprobs: bool) -> None:
        # Under any estimator: the pipeline ignores a call's temperature, so all samples would agree.
        if _inherits(type(self.call.setting("llm")), "HuggingFacePipeline"):
            raise ValueError(
                "ChatHuggingFace on a local pipeline returns one text and no log-probabilities;"
                " use sar_guard.LocalChatModel with the same model name"
            )


class _LocalClient(ModelClient):
    def with_additions(self, call: ModelCall, additions: Additions, server: Server | None) -> ModelCall:
        call = super().with_additions(call, additions, server)
        return replace(call, kwargs={**call.kwargs, "hidden_state": True}) if additions.hidden_state else call

    def forced_to_say(self, text: str) -> Client:
        kwargs = {**self.call.kwargs, "forced_reply": text, "hidden_state": True}
        return replace(self, call=replace(self.call, kwargs=kwargs))

    def shares_work_with_the_answer(self) -> bool:
        # Which tokens share a pass changes the rounding, and a seeded call should repeat to the last digit.
        try:
            return self.seed() is None and pick_device(self.call.setting("device")) == "cpu"
        except ModelLoadError:  # The answer's own request reports it.
            return False


_CLIENTS: dict[str, type[ModelClient]] = {
    "LocalChatModel": _LocalClient,
    "BaseChatOpenAI": OpenAIClient,
    "ChatOllama": OllamaClient,
    "ChatHuggingFace": _HuggingFaceClient,
    **dict.fromkeys(("ChatAnthropic", "ChatBedrockConverse", "ChatGroq"), _TextOnlyClient),
}


def client_of(call: ModelCall) -> ModelClient:
    """For the model behind any guards."""
    bare = unguarded(call)
    return _client_of_class(type(bare.model))(bare)


@lru_cache(maxsize=128)
def _client_of_class(kind: type) -> type[ModelClient]:
    return next((client for name, client in _CLIENTS.items() if _inherits(kind, name)), ModelClient)


def _inherits(kind: type, class_name: str) -> bool:
    return any(base.__name__ == class_name for base in kind.__mro__)
