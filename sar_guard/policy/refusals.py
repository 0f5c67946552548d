"""Recognises an answer in which the model says that it does not know."""

import inspect
from collections.abc import Callable, Sequence

from sar_guard.core.errors import ScoringError
from sar_guard.signals.text.claims import read

Refusals = bool | Sequence[str] | Callable[[str], bool]

_OPENING_CHARACTERS = 1000


def recogniser(refusals: Refusals) -> Callable[[str], bool] | None:
    if isinstance(refusals, bool):
        return (lambda text: read(text).refuses) if refusals else None
    if callable(refusals) and not inspect.iscoroutinefunction(refusals):
        return lambda text: _ask(refusals, text)
    is_list = isinstance(refusals, Sequence) and not isinstance(refusals, str) and refusals
    if not is_list or not all(isinstance(phrase, str) and phrase.strip() for phrase in refusals):  # type: ignore[union-attr]
        raise TypeError(
            "refusals must be True, a list of phrases, or a plain function from the answer to True or False"
        )
    phrases = [_plain(phrase).casefold().rstrip(".") for phrase in refusals]  # type: ignore[union-attr]
    return lambda text: any(phrase in _opening(text).casefold() for phrase in phrases)


def _opening(text: str) -> str:
    """Up to the first claim. What comes later only qualifies an answer that was given."""
    text = text[:_OPENING_CHARACTERS]
    claims = read(text).claims
    return _plain(text[: claims[0].end] if claims else text)


def _plain(text: str) -> str:
    return " ".join(text.replace("\u2019", "'").split())


def _ask(function: Callable[[str], bool], text: str) -> bool:
    try:
        return bool(function(text))
    except Exception as error:
        raise ScoringError(f"the refusals function raised {type(error).__name__}") from error
