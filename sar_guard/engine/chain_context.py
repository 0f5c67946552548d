"""What a way in knows of a call beside its messages."""

from typing import Any, NamedTuple


class ChainContext(NamedTuple):
    input: Any = None
    retrieved: list[Any] | None = None
