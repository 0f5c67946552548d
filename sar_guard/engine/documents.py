"""Finds the documents that a live call was given. Where they are only its tools' results, the trace shows that."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from sar_guard.backends.client import Client
from sar_guard.core.errors import ScoringError
from sar_guard.core.limits import MAX_DOCUMENT_CHARACTERS
from sar_guard.core.records import whole_characters
from sar_guard.core.turns import Turn
from sar_guard.engine.chain_context import ChainContext
from sar_guard.engine.engine import Engine
from sar_guard.engine.user_functions import called

_TEXT_KEYS = ("text", "page_content", "content")
_LONGEST_NAME = 300


class Document(NamedTuple):
    text: str
    name: str | None = None


def documents_of(engine: Engine, client: Client, around: ChainContext) -> list[Document] | None:
    if not engine.settings.reads_documents:
        return None
    if engine.documents:
        named = called("documents", engine.documents, client.messages(), around.input)
        return None if named is None else as_documents(named)
    return _found(engine, client, around)


def unchecked_documents(engine: Engine, client: Client, around: ChainContext) -> list[str]:
    """For the record of an answer that was given documents and is not held against them."""
    with suppress(ScoringError):
        found = [] if engine.documents else [each.text for each in _found(engine, client, around) or ()]
        return found if sum(map(len, found)) <= MAX_DOCUMENT_CHARACTERS else []
    return []


def _found(engine: Engine, client: Client, around: ChainContext) -> list[Document] | None:
    given = around.input if isinstance(around.input, Mapping) else {}
    results = [Document(whole_characters(turn.text)) for turn in engine.origin.turns if turn.role == "tool"]
    if around.retrieved is not None:
        return as_documents(around.retrieved) + results
    if given.get("documents") is not None:
        return as_documents(given["documents"]) + results
    for each in (given.get("context"), client.setting("documents")):
        with suppress(ScoringError):  # A chain's "context" may be anything, and is often left empty.
            if each is not None and each != "":
                return as_documents(each) + results
    return None


def documents_in_the_prompt(turns: Sequence[Turn], question: str) -> list[Document] | None:
    """For a guard that has nothing else to go by. A question takes things for granted, so it is blanked out."""
    if any(turn.role == "tool" for turn in turns):
        return None
    has_system = any(turn.role == "system" for turn in turns)
    # Beside a system turn, a line of the user's is only what the user believes.
    texts = [
        turn.text
        for turn in turns
        if turn.role == "system" or (turn.role == "human" and (not has_system or "\n" in turn.text.strip()))
    ]
    blanked = [whole_characters(text).replace(question, " " * len(question)) for text in texts]
    if not any(map(str.strip, blanked)):  # As in "Summarise this: ...".
        blanked = [] if question.rstrip().endswith(("?", "\uff1f")) else list(map(whole_characters, texts))
    return list(map(Document, blanked)) or None


def as_documents(given: object) -> list[Document]:
    is_one = isinstance(given, str | Mapping) or hasattr(given, "page_content")
    return [_document(each) for each in (given if isinstance(given, Iterable) and not is_one else [given])]


def _document(given: object) -> Document:
    if isinstance(given, tuple) and given:  # With its score, as a vector store gives it.
        given = given[0]
    if isinstance(given, Mapping):
        text, names = (
            next((given[key] for key in _TEXT_KEYS if key in given), None),
            [given.get(key) for key in ("source", "id", "title")],
        )
    else:
        text = getattr(given, "page_content", given)
        names = [getattr(given, "metadata", {}).get("source"), getattr(given, "id", None)]
    if not isinstance(text, str):
        raise ScoringError('the documents must be texts, Documents, or objects with a "text"')
    name = next((whole_characters(str(each)[:_LONGEST_NAME]) for each in names if each is not None), None)
    return Document(whole_characters(text), name)
