"""A conversation, in no framework's terms."""

from collections.abc import Sequence
from typing import NamedTuple


class Turn(NamedTuple):
    role: str
    """As the verdict log spells it: system, human, ai or tool."""
    text: str


def last_user_turn(turns: Sequence[Turn]) -> str:
    return ([turn for turn in turns if turn.role == "human"] or turns)[-1].text if turns else ""
