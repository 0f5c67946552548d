"""Reads a JSON Lines file of traces, one row at a time."""

import io
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from sar_guard.core.limits import MAX_ROW_CHARACTERS


class Row(NamedTuple):
    line: int
    value: Any = None
    problem: str | None = None


class NotJSONLinesError(ValueError):
    pass


def read_rows(file: "io.BufferedReader[Any]") -> Iterator[Row]:
    """Blank lines are passed over. A line that cannot be read is a row with a problem."""
    # A bad byte must spoil its own row and no other, so it is kept here and found below.
    text = io.TextIOWrapper(file, encoding=json.detect_encoding(file.peek(4)[:4]), errors="surrogateescape")
    number, first = 0, True
    try:
        while line := text.readline(MAX_ROW_CHARACTERS + 1):
            number += 1
            # Files that were joined with `cat` have a byte-order mark in the middle.
            content = line.lstrip("\ufeff").strip()
            if first and (content in ("[", "{") or content.startswith("[{")):
                raise NotJSONLinesError("it is one JSON document; write one row a line, as `jq -c` does")
            first = first and not content
            if len(line) > MAX_ROW_CHARACTERS and not line.endswith("\n"):
                yield Row(number, problem=f"the row is over the limit of {MAX_ROW_CHARACTERS:,} characters")
                while line and not line.endswith("\n"):
                    line = text.readline(MAX_ROW_CHARACTERS)
            elif content:
                yield _parse(number, content)
    except UnicodeError:
        yield Row(number + 1, problem="the file is not valid text from here on; save it as UTF-8")
    finally:
        if not file.closed:
            text.detach()


def _parse(number: int, line: str) -> Row:
    try:
        return Row(number, json.loads(line.encode()))
    except UnicodeError:
        return Row(number, problem="the row is not UTF-8; save the file as UTF-8")
    except json.JSONDecodeError as error:
        return Row(number, problem=f"the row is not JSON: {error.msg} (column {error.colno})")
    except (RecursionError, ValueError):
        return Row(number, problem="the row is nested too deeply, or holds a number too long to read")
