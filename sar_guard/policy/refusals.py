"""Recognises an answer in which the model says that it does not know."""

import inspect
import re
from collections.abc import Callable, Sequence

from sar_guard.core.errors import ScoringError
from sar_guard.signals.text.sentence_spans import sentences_of

Refusals = bool | Sequence[str] | Callable[[str], bool]

_SOURCE = r"(?:context|documents?|passages?|texts?|sources?|information|article|excerpts?)"
_ENGLISH = re.compile(
    r"\bI(?: really| simply| honestly)? (?:do not|don't|dont) (?:really )?"
    r"(?:know|have (?:\w+ ){0,2}(?:information|access|data|answer|context))\b"
    r"|\bI(?: am|'m) (?:not (?:sure|certain|able to (?:answer|say|tell|find|determine|provide))|unsure|unable to)\b"
    r"|\bI (?:cannot|can't|can not|could not|couldn't) (?:answer|say|tell|find|determine|provide|help with)\b"
    r"|\bI have no (?:idea|information|way)\b"
    rf"|\b(?:the|these|this|those) (?:given |provided |retrieved )?{_SOURCE}(?: provided| given)? "
    r"(?:(?:do(?:es)? not|do(?:es)?n't) (?:say|mention|contain|provide|specify|state|include|give|answer)"
    r"|(?:contains?|provides?|gives?|has|have) no (?:information|mention))\b"
    rf"|\b(?:not possible|impossible) to (?:determine|say|tell|answer)\b.*\b{_SOURCE}"
    rf"|\b(?:not|n't) (?:\w+ )?(?:mentioned|stated|specified|provided|given|found) in the (?:\w+ )?{_SOURCE}"
    r"|\b(?:there is|there's) (?:no|not enough|insufficient) information\b"
    r"|^\W*(?:unknown|not (?:known|sure|mentioned|stated|specified|enough information)"
    r"|no (?:idea|answer|information))\W*$",
    re.IGNORECASE,
)
_QUOTED = re.compile(r'"[^"]*"|\u201c[^\u201d]*\u201d')
_APOLOGY = re.compile(r"\W*(?:(?:I am|I'm) (?:so )?sorry|sorry|I apologi[sz]e|unfortunately|hmm+)\W*", re.IGNORECASE)
_OPENING_CHARACTERS = 1000


def recogniser(refusals: Refusals) -> Callable[[str], bool] | None:
    if isinstance(refusals, bool):
        return _in_english if refusals else None
    if callable(refusals) and not inspect.iscoroutinefunction(refusals):
        return lambda text: _ask(refusals, text)
    is_list = isinstance(refusals, Sequence) and not isinstance(refusals, str) and refusals
    if not is_list or not all(isinstance(phrase, str) and phrase.strip() for phrase in refusals):  # type: ignore[union-attr]
        raise TypeError(
            "refusals must be True, a list of phrases, or a plain function from the answer to True or False"
        )
    phrases = [_plain(phrase).casefold().rstrip(".") for phrase in refusals]  # type: ignore[union-attr]
    return lambda text: any(phrase in _opening(text).casefold() for phrase in phrases)


def _in_english(text: str) -> bool:
    opening = _opening(text).strip()
    # Within a sentence, a quotation is somebody else's "I".
    return bool(_ENGLISH.search(opening if _QUOTED.fullmatch(opening) else _QUOTED.sub("", opening)))


def _opening(text: str) -> str:
    """The first sentence that is more than an apology. A later one only qualifies an answer that was given."""
    text = text[:_OPENING_CHARACTERS]
    sentences = (_plain(text[start:end]) for start, end in sentences_of(text))
    return next((sentence for sentence in sentences if not _APOLOGY.fullmatch(sentence)), "")


def _plain(text: str) -> str:
    return " ".join(text.replace("\u2019", "'").split())


def _ask(function: Callable[[str], bool], text: str) -> bool:
    try:
        return bool(function(text))
    except Exception as error:
        raise ScoringError(f"the refusals function raised {type(error).__name__}") from error
