"""Recognises a sentence that only announces the tool call beside it. Any other is judged as a claim."""

import re

from sar_guard.signals.text.terms import terms_of

_OPENINGS = (
    r"let(?: me|['\u2019]s)|i(?:['\u2019]ll| will| need to| should)|i(?:['\u2019]m| am) \w+ing",
    r"(?:check|look|search|send|fetch|gett|call)ing|to (?:\w+ ){1,12}?\w+, i",
    r"ich (?:werde|schaue|pr\u00fcfe|suche|sehe)|lass(?:en)?|je (?:vais|v\u00e9rifie|cherche)|voy a|d\u00e9j[ae]me",
)
_ANNOUNCES = re.compile(
    rf"(?:\w+(?: \w+)?[,!] )?(?:{'|'.join(_OPENINGS)})\b"
    r"|.{0,4}(?:\u6211[\u6765\u5c06\u4f1a\u5148\u5e2e\u53bb]|\u8ba9\u6211|\u6b63\u5728)",
    re.IGNORECASE,
)


def is_narration(sentence: str, known: str) -> bool:
    """It may have no name or number beyond the `known` text of the request and the call."""
    words = {term.key for term in terms_of(known)} | {"i", "i'll", "i'm"}
    new = (sentence[term.start] for term in terms_of(sentence) if term.start and term.key not in words)
    has_nouns_in_capitals = sentence.startswith(("Ich ", "Lass"))
    has_details = any(first.isdigit() or (first.isupper() and not has_nouns_in_capitals) for first in new)
    return bool(_ANNOUNCES.match(sentence)) and not has_details
