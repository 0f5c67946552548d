"""A client whose call is a request for a chat completion, and which can send the server other JSON too."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from sar_guard.backends import chat_completions
from sar_guard.backends.chat_completions import Json
from sar_guard.backends.client import Batch, Client, Replies
from sar_guard.backends.faults import JunkReplyError
from sar_guard.backends.servers import ollama
from sar_guard.backends.servers.base import Server
from sar_guard.backends.servers.registry import OLLAMA
from sar_guard.backends.step_down import NARROWING, TOKEN_LIMIT
from sar_guard.core.waiting import Deadline, Steps


class JsonClient(Client):
    @abstractmethod
    def ask_for_choices(self, batch: Batch) -> Steps[Replies]: ...

    @abstractmethod
    def request_for(self, batch: Batch) -> Steps[Json]:
        """What `ask_for_choices` would send."""

    @abstractmethod
    def send_json(self, url: str, body: Json, deadline: Deadline) -> Steps[Any]: ...

    @abstractmethod
    def response_format(self) -> Any: ...

    def post(self, path: str, body: Json, deadline: Deadline) -> Steps[Any]:
        """To a path under the base URL, or with a leading slash beside it."""
        base = (self.url() or "").rstrip("/")
        url = base.removesuffix("/v1") + path if path.startswith("/") else f"{base}/{path}"
        return self.send_json(url, body, deadline)

    def ask(self, batch: Batch) -> Steps[Replies]:
        if batch.server is not OLLAMA:
            return (yield from self.ask_for_choices(batch))
        if batch.caller.has_native_route:
            body = ollama.native_request((yield from self.request_for(batch)))
            try:
                reply = yield from self.post("/api/chat", body, batch.deadline)
            except Exception as error:
                if getattr(error, "status_code", None) not in (403, 404, 405):
                    raise
                batch.caller.has_native_route = False
            else:
                try:
                    return Replies([ollama.native_reply(reply)])
                except (KeyError, TypeError, ValueError):
                    raise JunkReplyError from None
        return (yield from self.ask_for_choices(batch))._replace(warning=ollama.NO_NATIVE_ROUTE)

    def has_a_grammar(self) -> bool:
        declared = (tool.get("function", tool) for tool in self.tools() if isinstance(tool, Mapping))
        is_strict = any(tool.get("strict") for tool in declared) and self.setting("tool_choice") != "none"
        is_named = any(map(self.setting, chat_completions.GRAMMARS))
        return self.response_format() is not None or self.must_call_a_tool() or is_strict or is_named

    def optional_settings(self, server: Server) -> list[frozenset[str]]:
        newer_name = {server.token_limit} - {"max_tokens"}
        extras = {"seed", "top_logprobs", *server.defaults, *server.unnarrowed} - NARROWING
        narrowing = [{name} for name in sorted(NARROWING & server.unnarrowed.keys())]
        return list(map(frozenset, [newer_name, {TOKEN_LIMIT}, extras, *narrowing, {"logprobs"}]))
