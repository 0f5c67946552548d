"""From `--base-url` and `--model` to a chat model."""

import os
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from sar_guard.cli.shared import refuse

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

BASE_URL_HELP = "An OpenAI-compatible server. Its key is OPENAI_API_KEY."

ServerName = Annotated[
    str | None, typer.Option(metavar="NAME", help="vllm, sglang, llama.cpp, ollama, tgi or other. Detected by default.")
]


def check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return
    except ValueError:
        pass
    refuse("--base-url must be an http or https URL, such as http://localhost:8000/v1")


def describe(error: Exception) -> str:
    from sar_guard.sampling.faults import read_fault

    return read_fault(error, [os.environ.get("OPENAI_API_KEY", "")]).description


def served_model(base_url: str, name: str | None, max_tokens: int, timeout: float) -> "BaseChatModel":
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
    return ChatOpenAI(**connection, model=name, temperature=0, extra_body={"max_tokens": max_tokens})
