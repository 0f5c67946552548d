"""A client of the `openai` package as a reroute target."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from openai import AsyncOpenAI, OpenAI, OpenAIError

from sar_guard.adapters.openai import _private
from sar_guard.adapters.openai.guarding import Guarding
from sar_guard.adapters.openai.link import from_a_thread
from sar_guard.backends.faults import remove_secrets
from sar_guard.core.waiting import Deadline, Wait
from sar_guard.wire.link import Lines, Link
from sar_guard.wire.target import LinkedModel


@dataclass(frozen=True)
class ClientTarget(Link, LinkedModel):
    """It asks through the client itself, so its own key, retries and errors apply."""

    runnable: OpenAI | AsyncOpenAI
    model: str | None

    @property
    def base_url(self) -> str:
        return str(self.runnable.base_url).rstrip("/")

    def link_beside(self, first: Link | None) -> Link:
        return self

    def secrets(self) -> list[str]:
        return [self.runnable.api_key] if self.runnable.api_key else []

    def check_unseen(self) -> None:
        if isinstance(_private.http_client_of(self.runnable), Guarding):
            raise ValueError("in_shadow needs a client that is not guarded, since its guard would report and act")
        self.check_for_threads()

    def check_for_threads(self) -> None:
        http = _private.http_client_of(self.runnable)
        if isinstance(self.runnable, AsyncOpenAI) and not _private.is_a_default_client(http):
            raise ValueError("this AsyncOpenAI can be used only from its event loop; give Reroute an OpenAI client")

    def ask(self, path: str, body: Any, deadline: Deadline | None, seconds: float | None = None) -> Wait[Any]:
        def post(client: Any) -> Any:
            options = {"timeout": deadline.remaining()} if deadline else {}
            # Azure's client knows the route of a deployment only with the slash.
            return client.post(f"/{path}", body=body, cast_to=object, options=options)

        def ask() -> Any:
            with self._without_the_key():
                return post(self.runnable)

        async def ask_async(http: Any = None) -> Any:
            with self._without_the_key():
                return await post(self.runnable.with_options(http_client=http) if http else self.runnable)

        if isinstance(self.runnable, OpenAI):
            return Wait(ask, deadline=deadline)
        return Wait(partial(from_a_thread, None, None, ask_async, deadline), ask_async, deadline)

    def open(self, path: str, body: object) -> Wait[Lines]:
        raise TypeError("a reroute target is asked for its whole answer")

    @contextmanager
    def _without_the_key(self) -> Iterator[None]:
        try:
            yield
        except OpenAIError as error:
            remove_secrets(error, self.secrets())
            raise
