"""What the `openai` package has no public way to tell."""

from typing import Any

from openai import AsyncOpenAI, OpenAI
from openai._base_client import AsyncHttpxClientWrapper, SyncHttpxClientWrapper


def http_client_of(client: OpenAI | AsyncOpenAI) -> Any:
    return client._client


def is_a_default_client(http: object) -> bool:
    """Whether the app gave no `http_client`, so that a new one would do just the same."""
    return type(http) in (SyncHttpxClientWrapper, AsyncHttpxClientWrapper)
