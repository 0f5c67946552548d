"""Reads the rows of a JSON Lines, JSON or CSV file, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from sar_guard.core.errors import logger
from sar_guard.core.limits import MAX_DATA_BYTES, MAX_ROW_CHARACTERS

WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 30
_BETWEEN_VALUES = re.compile(r"(?:[\s\ufeff,]+|(?:```|#|//).*)*+")  # Code fences and comment lines too.
_JSON_START = re.compile(_BETWEEN_VALUES.pattern + r'(?:\{|\[\s*[\]{\["])')
_TORN_VERDICT = re.compile(r'\{"version": ?\d.*|\{[ ":a-z]{0,12}\Z')
_BEGINS_WITH_A_QUOTATION = re.compile(r"""(?:^|\t)"[^"\t\n]+"[^"\t\r\n]""", re.MULTILINE)
_BINARY_FORMATS = {b"PAR1": "Parquet", b"PK\x03\x04": "a workbook or ZIP archive", b"\x1f\x8b": "compressed"}


class DataError(ValueError):
    """A file cannot be used. The message says where and why."""


class NotUTF8Error(DataError):
    pass


class DataRow(NamedTuple):
    place: str
    fields: dict[str, Any]
    """By `column_key`."""


class Grid(NamedTuple):
    """A CSV file's cells, as they are written."""

    header: list[str]
    header_line: int
    delimiter: str
    rows: Iterator[tuple[int, list[str]]]
    """By line, each as wide as the header."""

    def data_rows(self, known_columns: Collection[str]) -> Iterator[DataRow]:
        keys = [column_key(cell) for cell in self.header]
        if repeated := [name for name in known_columns if keys.count(name) > 1]:
            raise DataError(f"line {self.header_line}: two columns are named {repeated[0]!r}")
        for line, cells in self.rows:
            yield DataRow(f"line {line}", dict(zip(keys, cells, strict=True)))


def column_key(name: str) -> str:
    return re.sub(r"[\s\ufeff_-]+", "_", name.casefold()).strip("_:")


def read_data(
    path: Path, known_columns: Collection[str], encoding: str | None = None, *, may_be_torn: bool = False
) -> Iterator[DataRow]:
    """`known_columns` tell a header from a title, and a row from an object that wraps the rows.

    A log `may_be_torn`: a line that its writer did not finish is passed over, with a warning.
    """
    found = read_rows_or_grid(path, known_columns, encoding, may_be_torn=may_be_torn)
    return found.data_rows(known_columns) if isinstance(found, Grid) else found


def read_rows_or_grid(
    path: Path, known_columns: Collection[str], encoding: str | None = None, *, may_be_torn: bool = False
) -> Iterator[DataRow] | Grid:
    text = _read_text(path, encoding)
    suffix = path.suffix.casefold()
    if suffix in (".json", ".jsonl") or (suffix not in (".csv", ".tsv") and _JSON_START.match(text)):
        return _json_rows(text, known_columns, may_be_torn)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    delimiter, header_line = _find_header(text, known_columns)
    records = (record for record in _csv_records(text, delimiter) if record[0] >= header_line)
    header = next(records, (0, []))[1]
    return Grid(header, header_line, delimiter, _under(header, records, delimiter))


def read_lines(path: Path, encoding: str | None) -> list[str]:
    """Those that are not blank."""
    return [line.strip() for line in re.split(r"[\r\n]+", _read_text(path, encoding)) if line.strip()]


def _read_text(path: Path, encoding: str | None) -> str:
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > MAX_DATA_BYTES
            content = b"" if too_large else file.read(MAX_DATA_BYTES + 1)
    except OSError as error:
        raise DataError(f"cannot be read: {error.strerror}") from None
    if too_large or len(content) > MAX_DATA_BYTES:
        raise DataError(f"it is over the limit of {MAX_DATA_BYTES // 2**20} MB")
    for signature, kind in _BINARY_FORMATS.items():
        if content.startswith(signature):
            raise DataError(f"it is {kind}; save it as CSV or JSON Lines")
    try:
        return content.decode(encoding or json.detect_encoding(content)).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise NotUTF8Error(
            f"line {line} is not {encoding or 'UTF-8'}; save the file as UTF-8, or name its encoding,"
            " such as --encoding cp1252 for Excel's plain CSV in western Europe and the Americas"
        ) from None
    except (LookupError, UnicodeError):
        raise DataError(f"there is no text encoding named {encoding!r}") from None


def _json_rows(text: str, known_columns: Collection[str], may_be_torn: bool) -> Iterator[DataRow]:
    for line, value in _json_values(text, may_be_torn):
        if isinstance(value, dict) and not (_keyed(value).keys() - {"id"}) & set(known_columns):
            lists = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
            value = lists[0] if len(lists) == 1 else value
        placed = (
            [(f"item {index}", item) for index, item in enumerate(value, 1)]
            if isinstance(value, list)
            else [(f"line {line}", value)]
        )
        for place, item in placed:
            if not isinstance(item, dict):
                raise DataError(f"{place}: a row must be a JSON object")
            yield DataRow(place, _keyed(item))


def _json_values(text: str, may_be_torn: bool) -> Iterator[tuple[int, Any]]:
    """One value after another, each with its first line: JSON Lines and a single document alike."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            if may_be_torn and (torn := _TORN_VERDICT.match(text, start)):
                logger.warning("sar-guard: line %d of a log is not whole JSON, and is left out", line)
                end = torn.end()
                continue
            begun = "" if error.lineno == line else f", in the value that begins on line {line}"
            raise DataError(f"line {error.lineno} is not JSON: {error.msg} (column {error.colno}){begun}") from None
        except (RecursionError, ValueError):
            raise DataError(f"line {line} is nested too deeply, or holds a number too long to read") from None
        yield line, value


def _keyed(row: dict[str, Any]) -> dict[str, Any]:
    return {column_key(name): value for name, value in row.items()}


def _under(
    header: list[str], records: Iterator[tuple[int, list[str]]], delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    keys = [column_key(cell) for cell in header]
    widths: dict[int, int] = {}
    for line, cells in records:
        widths.setdefault(len(cells), line)
        if any(cell.strip() for cell in cells[len(header) :]):
            raise DataError(
                f"line {line} has {len(cells)} cells under a header of {len(header)};"
                f" put a cell that holds {delimiter!r} in double quotes"
            )
        # Files that were joined repeat their header.
        if [column_key(cell) for cell in cells] != keys:
            yield line, [*cells, *[""] * len(header)][: len(header)]
    if len(widths) > 1:
        uneven = ", ".join(f"{width} on line {line}" for width, line in widths.items())
        logger.warning(
            "sar-guard: the rows differ in their number of cells (%s); check for an unquoted %r", uneven, delimiter
        )


def _find_header(text: str, known_columns: Collection[str]) -> tuple[str, int]:
    """The delimiter and line that show the most known columns; among equals, the most cells, then the first."""
    best, found = (-1, 0), (",", 1)
    for delimiter in _DELIMITERS:
        try:
            for line, cells in islice(_csv_records(text, delimiter), _HEADER_WITHIN_ROWS):
                names = {column_key(cell) for cell in cells} - {""}
                width = len(names) + (len(names) > 1 and not cells[0].strip())  # A table's corner may be blank.
                if (fit := (len(names.intersection(known_columns)), width)) > best:
                    best, found = fit, (delimiter, line)
        except DataError:
            continue
    return found


def _csv_records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    # Plain tab-separated files quote nothing, so a cell there may begin with a quotation.
    is_plain = delimiter == "\t" and _BEGINS_WITH_A_QUOTATION.search(text)
    reader = csv.reader(
        io.StringIO(text, newline=None),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() not in ("", "```") for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"line {line} is not CSV: {error}; check its double quotes") from None
