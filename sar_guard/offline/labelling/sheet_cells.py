"""A conversation, and a list of texts, as one cell that a person can read and that reads back the same.

A text's further lines are indented, so that none of them can pose as a turn or an item.
"""

import re
from collections.abc import Iterable

from sar_guard.core.turns import Turn

SPEAKERS = {"system": "System", "human": "User", "ai": "Assistant", "tool": "Tool"}

_INDENT = "    "
_NEXT_ITEM = re.compile(r"\n(?=\S)")
_NUMBER = re.compile(r"\[\d+\] ?")


def conversation_cell(turns: Iterable[Turn]) -> str:
    return "\n".join(f"{SPEAKERS[turn.role]}: {_indented(turn.text)}" for turn in turns)


def list_cell(texts: Iterable[str]) -> str:
    return "\n".join(f"[{number}] {_indented(text)}" for number, text in enumerate(texts, 1))


def turns_in(cell: str) -> list[Turn]:
    roles, turns = {speaker: role for role, speaker in SPEAKERS.items()}, []
    for item in _items(cell):
        speaker, _, text = item.partition(":")
        turns.append(Turn(roles[speaker], text.strip()) if speaker in roles else Turn("human", item))
    return turns


def texts_in(cell: str) -> list[str]:
    """A person may write a text on each line, with no numbers."""
    return [item[found.end() :] if (found := _NUMBER.match(item)) else item for item in _items(cell)]


def _indented(text: str) -> str:
    return f"\n{_INDENT}".join(text.splitlines())


def _items(cell: str) -> list[str]:
    return [item.replace(f"\n{_INDENT}", "\n").strip() for item in _NEXT_ITEM.split(cell) if item.strip()]
