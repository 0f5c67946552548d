"""Holds a claim against records, such as a tool's JSON, where a value belongs to its key."""

import re
from collections.abc import Iterator, Sequence

from sar_guard.signals.documents.clashes import MOST_VALUES, PART_BREAK
from sar_guard.signals.documents.passages import Excerpt
from sar_guard.signals.documents.values import is_among, stems_beside_values, values_in
from sar_guard.signals.documents.words import stems_of
from sar_guard.signals.text.terms import NOT, terms_of

_FIELD = re.compile(r"(?:^|, )([^\W\d][\w ]{0,40}): ?([^,]{1,40})(?=,|$)")
_IS_NOT = re.compile(r"\b(?:out|off|un\w{4,}|dis\w{4,}|in(?:active|valid)|yet)\b", re.IGNORECASE)
_TRUTHS = {"true": True, "false": False}


def field_clash(claim: str, near: Sequence[Excerpt]) -> Excerpt | None:
    """A record whose field is named in a part of the claim that gives it another value, if no record agrees."""
    fields = list(_fields(near))
    for part in PART_BREAK.split(claim)[:MOST_VALUES]:
        stems = stems_beside_values(part)
        named = [(_agrees(part, value, fields), excerpt) for key, value, excerpt in fields if key <= stems]
        if not any(agrees for agrees, _ in named) and (against := [each for agrees, each in named if agrees is False]):
            return against[0]
    return None


def _fields(near: Sequence[Excerpt]) -> Iterator[tuple[frozenset[str], str, Excerpt]]:
    for excerpt in near:
        for key, value in _FIELD.findall(excerpt.text):
            if stems := frozenset(each for each in stems_of(key) if len(each) > 1):  # Not the unit of `high_c`.
                yield stems, value.strip(), excerpt


def _agrees(part: str, value: str, fields: Sequence[tuple[frozenset[str], str, Excerpt]]) -> bool | None:
    """None unless the part gives this field's value, or another field's in its place."""
    if (truth := _TRUTHS.get(value.lower())) is not None:
        return truth != bool(_IS_NOT.search(part) or any(term.key == NOT for term in terms_of(part)))
    claimed = values_in(part)[:MOST_VALUES]

    def is_claimed(text: str) -> bool:
        return any(is_among(each, values_in(text)) for each in claimed)

    if is_claimed(value):
        return True
    return False if values_in(value) and any(is_claimed(other) for _, other, _ in fields) else None
