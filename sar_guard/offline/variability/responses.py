"""Stored responses: a system, a prompt and what it answered."""

import json
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from sar_guard.offline.data_file import DataError, DataRow, column_key
from sar_guard.offline.recording.columns import names_of

_COLUMNS = {
    "system": ("system", "version", "variant", "model"),
    "prompt": ("prompt", "question", "input", "query"),
    "response": ("response", "answer", "output", "completion"),
}
KNOWN_COLUMNS = frozenset(name for names in _COLUMNS.values() for name in names)


class Response(NamedTuple):
    system: str
    prompt: str
    text: str
    confidence: float = math.nan


def are_responses(columns: Iterable[str]) -> bool:
    keys = set(map(column_key, columns))
    return all(keys.intersection(names) for names in _COLUMNS.values())


def response_of(row: DataRow, *, with_confidence: bool) -> Response:
    system, prompt, text = (_cell(row, name) for name in _COLUMNS)
    if not system or not prompt:
        raise DataError(f"{row.place}: the {'prompt' if system else 'system'} is empty")
    return Response(system, prompt.replace("\xa0", " "), text, _confidence(row) if with_confidence else math.nan)


def rows_of(given: Iterable[Any]) -> Iterable[DataRow]:
    for index, item in enumerate(given, 1):
        if isinstance(item, tuple | list) and len(item) == len(_COLUMNS):
            item = dict(zip(_COLUMNS, item, strict=True))
        if not isinstance(item, Mapping):
            raise DataError(f"item {index}: a response is a dictionary, or a tuple of system, prompt and response")
        yield DataRow(f"item {index}", {column_key(str(key)): value for key, value in item.items()})


def written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)


def _cell(row: DataRow, name: str) -> str:
    if (column := next((each for each in _COLUMNS[name] if each in row.fields), None)) is None:
        raise DataError(f"{row.place}: there is no column {name!r}; the row has {names_of(row.fields)}")
    value = row.fields[column]
    return "" if value is None else written(value).encode(errors="replace").decode().strip()


def _confidence(row: DataRow) -> float:
    if (given := row.fields.get("confidence")) in (None, ""):
        return math.nan
    with suppress(ValueError):
        if 0 <= (confidence := float(str(given).replace(",", "."))) <= 1:
            return confidence
    raise DataError(f"{row.place}: the confidence {given!r:.40} is not a number from 0 to 1")
