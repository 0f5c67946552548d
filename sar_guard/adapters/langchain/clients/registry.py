"""Picks the client for a chat model, by the name of its class, so that no provider's package is imported."""

from functools import lru_cache

from langchain_core.language_models import BaseChatModel

from sar_guard.adapters.langchain.clients.base import Client
from sar_guard.adapters.langchain.clients.ollama import OllamaClient
from sar_guard.adapters.langchain.clients.openai import OpenAIClient
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.adapters.proxy.upstream_client import UpstreamClient
from sar_guard.core.errors import ModelLoadError
from sar_guard.models.loading import pick_device


class _TextOnlyClient(Client):
    def check(self, call: ModelCall, *, logprobs: bool) -> None:
        if logprobs:
            raise ValueError(
                f"{type(call.model).__name__} returns no log-probabilities; use estimator='lexical_similarity',"
                " or a self-hosted model"
            )


class _HuggingFaceClient(Client):
    def check(self, call: ModelCall, *, logprobs: bool) -> None:
        # Under any estimator: the pipeline ignores a call's temperature, so all samples would agree.
        if _inherits(type(call.setting("llm")), "HuggingFacePipeline"):
            raise ValueError(
                "ChatHuggingFace on a local pipeline returns one text and no log-probabilities;"
                " use sar_guard.LocalChatModel with the same model name"
            )


class _LocalClient(Client):
    def shares_work_with_the_answer(self, call: ModelCall) -> bool:
        # Which tokens share a pass changes the rounding, and a seeded call should repeat to the last digit.
        try:
            return self.seed(call) is None and pick_device(call.setting("device")) == "cpu"
        except ModelLoadError:  # The answer's own request reports it.
            return False


_CLIENTS = {
    "LocalChatModel": _LocalClient(),
    "BaseChatOpenAI": OpenAIClient(),
    "Upstream": UpstreamClient(),
    "ChatOllama": OllamaClient(),
    "ChatHuggingFace": _HuggingFaceClient(),
    **dict.fromkeys(("ChatAnthropic", "ChatBedrockConverse", "ChatGroq"), _TextOnlyClient()),
}
_ANY_MODEL = Client()


def client_of(model: BaseChatModel) -> Client:
    return _client_of_class(type(model))


@lru_cache(maxsize=128)
def _client_of_class(kind: type) -> Client:
    return next((client for name, client in _CLIENTS.items() if _inherits(kind, name)), _ANY_MODEL)


def _inherits(kind: type, class_name: str) -> bool:
    return any(base.__name__ == class_name for base in kind.__mro__)
