"""A conversation, in no framework's terms."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Turn(NamedTuple):
    role: str
    """As the verdict log spells it: system, human, ai or tool."""
    text: str


def last_user_turn(turns: Sequence[Turn]) -> str:
    return ([turn for turn in turns if turn.role == "human"] or turns)[-1].text if turns else ""


def as_messages(turns: Sequence[Turn]) -> list[dict[str, str]]:
    """As a trace has them, in OpenAI's form."""
    return [
        {"role": {"human": "user", "ai": "assistant"}.get(turn.role, turn.role), "content": turn.text} for turn in turns
    ]


def last_user_text(messages: Sequence[Any] | None) -> str | None:
    turns = (each for each in reversed(messages or ()) if isinstance(each, Mapping))
    content = next((turn.get("content") for turn in turns if turn.get("role") in ("user", "human")), None)
    return content if isinstance(content, str) else None
