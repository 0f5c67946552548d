"""Calls the user's `question=` and `documents=`."""

from collections.abc import Callable, Sequence
from typing import Any

from sar_guard.core.errors import ScoringError


def called(name: str, function: Callable[[Any, Any], object], messages: Sequence[Any], chain_input: Any) -> object:
    try:
        return function(messages, chain_input)
    except Exception as error:
        raise ScoringError(f"the {name} function raised {error!r:.200}") from error
