"""From `--base-url` and `--model` to a chat model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from sar_guard.cli.help_pages import flag
from sar_guard.cli.shared import refuse
from sar_guard.core import extras
from sar_guard.core.urls import checked_url

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
BASE_URL_HELP = (
    "The address of an OpenAI-compatible server, such as http://localhost:8000/v1. It is sent the key in"
    " OPENAI_API_KEY, if that is set."
)

BaseURL = Annotated[str | None, flag("URL", BASE_URL_HELP)]
ServerName = Annotated[
    str | None,
    flag(
        "NAME",
        "The kind of server: vllm, sglang, llama.cpp, ollama, tgi or other. By default it is detected. Name"
        " it if a gateway hides it.",
    ),
]


def check_url(url: str) -> None:
    try:
        checked_url("--base-url", url)
    except ValueError as error:
        refuse(str(error))


def describe(error: Exception) -> str:
    from sar_guard.backends.faults import read_fault

    return read_fault(error, [os.environ.get("OPENAI_API_KEY", "")]).description


@contextmanager
def refusing_faults(base_url: str | None) -> Iterator[None]:
    from openai import OpenAIError

    try:
        yield
    except OpenAIError as error:
        refuse(f"the server did not answer: {describe(error)}. Check --base-url and --model.")
    except (OSError, ValueError) as error:
        refuse(describe(error) if base_url else str(error))


def _require_local() -> None:
    try:
        extras.require("local")
    except ImportError as error:
        refuse(f"with no --base-url the model runs in this process, and {error}")


def chat_model(
    base_url: str | None, name: str | None, max_tokens: int, timeout: float, device: str, temperature: float = 0
) -> "BaseChatModel":
    if base_url:
        return served_model(base_url, name, max_tokens, timeout, temperature)
    _require_local()
    from sar_guard.adapters.langchain.local_model import LocalChatModel

    return LocalChatModel(name or DEFAULT_MODEL, max_tokens=max_tokens, device=device, temperature=temperature)


def served_model(
    base_url: str, name: str | None, max_tokens: int, timeout: float, temperature: float = 0
) -> "BaseChatModel":
    """With no name, the server's only model."""
    from langchain_openai import ChatOpenAI
    from openai import DefaultHttpxClient, OpenAI

    connection: dict[str, Any] = {
        "base_url": base_url,
        "api_key": os.environ.get("OPENAI_API_KEY") or "none",
        "timeout": timeout,
        "http_client": DefaultHttpxClient(follow_redirects=False),
    }
    if name is None:
        try:
            names = [listed.id for listed in OpenAI(**connection).models.list()]
        except (AttributeError, TypeError, ValueError):  # The reply was some other page.
            names = []
        if len(names) != 1:
            refuse(f"name the model with --model; the server lists: {', '.join(names) or 'none'}")
        [name] = names
    # Every server knows max_tokens, but ChatOpenAI renames its own argument to one that Ollama ignores.
    return ChatOpenAI(**connection, model=name, temperature=temperature, extra_body={"max_tokens": max_tokens})
