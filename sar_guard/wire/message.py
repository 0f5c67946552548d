"""A request's message, as the user's `question=` and `documents=` get it."""

from typing import Any

from sar_guard.backends.chat_completions import text_of

_TYPES = {"user": "human", "assistant": "ai", "tool": "tool"}


class Message(dict[str, Any]):
    """Its JSON, which also reads as a LangChain message does, so that one function serves every way in."""

    @property
    def role(self) -> str:
        return str(self["role"])

    @property
    def type(self) -> str:
        return _TYPES.get(self.role, "system")

    @property
    def content(self) -> Any:
        return self.get("content") or ""

    @property
    def text(self) -> str:
        return text_of(self.content)
