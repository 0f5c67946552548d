"""The documents of a trace: those that it names, or else what its tools returned."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from sar_guard.core.errors import ScoringError
from sar_guard.core.limits import MAX_DOCUMENT_CHARACTERS
from sar_guard.core.records import Trace
from sar_guard.signals.documents.passages import is_json
from sar_guard.signals.documents.words import stems_of

NO_DOCUMENTS = "documents: the call has none to check the answer against; a retriever, a tool or documents= gives them"

_LONGEST_RECEIPT, _FEW_WORDS = 60, 120  # Characters.
_BARE = re.compile(r"\s*(?:[-\d.,]*|null|None|[Tt]rue)\s*")
_SUCCESS = re.compile(
    r"\b(?:ok|okay|done|success\w*|created|sent|saved|updated|deleted|removed|added|booked|scheduled"
    r"|paid|completed|confirmed|submitted)\b",
    re.IGNORECASE,
)
_PARTICIPLE = re.compile(r"\w+ed\b")
_FAILURE = re.compile(r"\b(?:error|fail\w*|false|not|no|cannot|unable|denied|declined)\b|n't", re.IGNORECASE)
_DRAWN_FROM_THEM = 0.6


class Documents(NamedTuple):
    texts: tuple[str, ...]
    names: tuple[str | None, ...]
    are_current: bool = True
    """Else they were fetched for an earlier turn, and may have nothing to do with this one."""
    is_receipt: bool = False
    """A tool said no more than "ok", "Email sent" or "42", which means nothing without the question."""
    are_data: bool = False
    """They are records or a tool's few words, so an answer must find words of its own."""


def documents_in(trace: Trace) -> Documents | None:
    if trace.extra("check_documents") is False:
        return None
    if (texts := trace.extra("documents")) is None:
        found = _tool_results(trace)
    elif isinstance(texts, list) and all(isinstance(text, str) for text in texts):
        names = trace.extra("document_names")
        names = names if isinstance(names, list) and len(names) == len(texts) else [None] * len(texts)
        names = [name if isinstance(name, str) else None for name in names]
        found = Documents(tuple(texts), tuple(names), are_data=all(map(is_json, texts)))
    else:
        raise ScoringError("documents: it must be a list of texts")
    if found and sum(map(len, found.texts)) > MAX_DOCUMENT_CHARACTERS:
        raise ScoringError(f"documents: they are over {MAX_DOCUMENT_CHARACTERS:,} characters")
    return found


def draws_on(text: str, documents: Documents) -> bool:
    """As a summary does, and a poem does not."""
    stems = stems_of(text)
    return documents.are_current and len(stems & stems_of("\n".join(documents.texts))) > _DRAWN_FROM_THEM * len(stems)


def _is_receipt(text: str, request: str) -> bool:
    """As "cancelled" is, if the user asked to cancel."""
    if len(text) > _LONGEST_RECEIPT:
        return False
    did_it = not stems_of(" ".join(_PARTICIPLE.findall(text))).isdisjoint(stems_of(request[-2000:]))
    is_success = (did_it or _SUCCESS.search(text)) and not _FAILURE.search(text)
    return bool(is_success or _BARE.fullmatch(text))


def _tool_results(trace: Trace) -> Documents | None:
    turns = [each for each in trace.messages or () if isinstance(each, Mapping)]
    places = [
        at for at, turn in enumerate(turns) if turn.get("role") == "tool" and isinstance(turn.get("content"), str)
    ]
    if not places:
        return None
    asked_at = max((at for at, turn in enumerate(turns) if turn.get("role") in ("user", "human")), default=-1)
    fresh = [turns[at]["content"] for at in places if at > asked_at]
    texts = tuple(turns[at]["content"] for at in places)
    is_receipt = bool(fresh) and all(_is_receipt(text, trace.question) for text in fresh)
    are_data = all(is_json(text) or len(text) <= _FEW_WORDS for text in fresh or texts)
    return Documents(texts, (None,) * len(texts), bool(fresh), is_receipt, are_data)
