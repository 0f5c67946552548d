"""Reads a ready table: a row a prompt, a column that names it, a column a system."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from sar_guard.core.evidence import Floats
from sar_guard.core.limits import MAX_COMPARED_PROMPTS
from sar_guard.offline.data_file import DataError, Grid, column_key
from sar_guard.offline.variability.prompt_column import Column, numbers_the_rows, prompt_column
from sar_guard.offline.variability.table import METRICS, Metric, Table, check_size, listed

_LARGEST = 1e15
_MISSING = re.compile(r"|[-\u2013\u2014?]+|n/?a|n\.a\.|nan|null|none|missing|#[\w/]+[!?]?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d{1,3})?%?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,. '])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_STATISTIC = (
    r"means?|averages?|avg|median|totals?|sum|count|min|max|var|variance|sd|std|st ?d? ?dev|standard deviation"
    r"|t ?test|p ?values?|mittelwert|durchschnitt|gesamt|summe|moyenne|promedio|overall|runs|temperature"
)
_QUALIFIER = r"grand|column|overall|paired|(?:two|2) ?tailed|vs|versus|baseline|all|of|p"
_SUMMARY = re.compile(rf"(?:(?:{_QUALIFIER}) )*(?:{_STATISTIC})(?: (?:{_STATISTIC}|{_QUALIFIER}))*(?: vs .*)?")
_MAY_BE_A_TASK = re.compile("totals?|sum|count|min|max|var|overall")
_UNDER_THE_PROMPTS = re.compile(r"(?:mean|average|avg|median|std|(?:paired )?t ?test|p ?value)(?: \S+){1,3}")
_BESIDE_THE_SYSTEMS = re.compile("runs|diff|difference|delta|change|mean|average|total", re.IGNORECASE)
_FEWEST_SUMMED = 3
_KEPT_AS_TEXT = re.compile(r"^'(?=[^A-Za-z]|(?i:true|false)\s*$)")  # Our own CSV has this mark.

_Row = tuple[int, list[str]]


def table_of_grid(grid: Grid, baseline: str, metric: str | None) -> Table:
    header = [_name(cell) for cell in grid.header]
    lines = list(islice(grid.rows, 2 * MAX_COMPARED_PROMPTS))
    check_size(len(lines), sum(map(bool, header)) - 1)
    seen = [_column(name, [cells[at] for _, cells in lines]) for at, name in enumerate(header)]
    naming = prompt_column(seen, baseline) or 0
    rows, warnings = _prompt_rows(lines, naming)
    numbers = _Numbers([cell for _, cells in rows for cell in cells[:naming] + cells[naming + 1 :]], grid.delimiter)
    columns: dict[str, Floats] = {}
    for at, name in enumerate(header):
        cells = [(line, cells[at].strip()) for line, cells in rows]
        if at == naming or not (name or any(cell for _, cell in cells)):
            continue
        if not name or not any(numbers.reads(cell) for _, cell in cells):
            warnings.append(
                f"column {at + 1} is left out: " + (f"{name!r} holds no numbers" if name else "it has no name")
            )
        elif _BESIDE_THE_SYSTEMS.fullmatch(name):
            warnings.append(f"column {at + 1} is left out: {name!r} looks like a summary; rename it if it is a system")
        elif column_key(name) != column_key(baseline) and numbers_the_rows(seen, at):
            warnings.append(
                f"column {at + 1} is left out: {name!r} seems to number the rows; rename it if it is a system"
            )
        elif name in columns:
            raise DataError(f"two columns are named {name!r}")
        else:
            columns[name] = np.array([numbers.value(cell, f"line {line}, column {name!r}") for line, cell in cells])
    if rows and header[naming] and all(_NUMBER.fullmatch(cells[naming].strip()) for _, cells in rows):
        if column_key(header[naming]) == column_key(baseline):
            raise DataError("no column names the prompts; add one, with the header 'prompt'")
        warnings.append(f"column {naming + 1}, {header[naming]!r}, holds numbers; it is taken to name the prompts")
    if not columns:
        raise DataError("it holds no numbers under a header, and lacks the columns system, prompt and response")
    prompts = [_name(cells[naming]) for _, cells in rows]
    warnings += _sums_among(prompts, np.column_stack(list(columns.values())))
    if repeated := [name for name, count in Counter(prompts).items() if count > 1]:
        warnings.append(f"each row counts as a prompt of its own, though {listed(repeated)} stand in several")
    return Table(prompts, columns, _metric(metric, columns.values()), warnings=warnings)


def numbers_of_frame(frame: Any, baseline: str) -> dict[str, Any]:
    """From a pandas DataFrame, by system and prompt. Unless a column names the prompts, its index does."""
    seen = []
    for name, cells in frame.items():
        numbers = [str(cell) for cell in cells.dropna() if not isinstance(cell, str)]
        seen.append(Column(str(name), cells.count() - len(numbers), numbers))
    at = prompt_column(seen, baseline)
    if at is None or seen[at].may_be_a_system:
        return dict(frame.to_dict())
    by_system = frame.set_index(frame.columns[at]).to_dict()
    ids = {column.name for column in seen if column.is_headed_number} - {baseline}
    return {name: values for name, values in by_system.items() if str(name) not in ids}


def table_of_mapping(given: Mapping[str, Any], metric: str | None) -> Table:
    """Each system has its numbers in a list, or by prompt."""
    given = {name: values.to_dict() if hasattr(values, "to_dict") else values for name, values in given.items()}
    by_prompt = {
        str(name): dict(values) if isinstance(values, Mapping) else dict(enumerate(values, 1))
        for name, values in given.items()
    }
    if len({len(values) for values in given.values() if not isinstance(values, Mapping)}) > 1:
        raise DataError("the systems' lists differ in length; put None where a number is missing")
    prompts = list(dict.fromkeys(prompt for values in by_prompt.values() for prompt in values))
    check_size(len(prompts), len(given))
    columns = {
        name: np.array([checked_number(values.get(prompt), f"{name!r}, prompt {prompt!r}") for prompt in prompts])
        for name, values in by_prompt.items()
    }
    return Table(list(map(str, prompts)), columns, _metric(metric, columns.values()))


def checked_number(value: object, place: str) -> float:
    if value is None:
        return math.nan
    if isinstance(value, bool) or not isinstance(value, Real) or abs(value) > _LARGEST:  # type: ignore[operator]
        raise DataError(f"{place}: {value!r:.40} is not a number up to {_LARGEST:g}")
    return float(value)


class _Numbers:
    """Whether 1,234 is a thousand is told by the file's other cells, else by its delimiter, or else not at all."""

    def __init__(self, cells: Sequence[str], delimiter: str) -> None:
        clear = [text for text in map(_plain, cells) if self.reads(text) and not _EITHER_WAY.fullmatch(text)]
        marks = {mark for text in clear if (mark := _decimal_mark(text))}
        # Sheets exports with commas between cells even where decimals have commas.
        has_points = delimiter == "," and not marks and not any("," in cell and self.reads(cell) for cell in cells)
        self._mark = marks.pop() if len(marks) == 1 else "." if has_points else None

    @staticmethod
    def reads(cell: str) -> bool:
        return bool(_NUMBER.fullmatch(text := _plain(cell)) or _GROUPED.fullmatch(text))

    def value(self, cell: str, place: str) -> float:
        if _MISSING.fullmatch(text := _plain(cell)):
            return math.nan
        if not self.reads(text):
            raise DataError(f"{place}: {cell!r:.40} is not a number; leave the cell empty if there is none")
        mark = _decimal_mark(text)
        if _EITHER_WAY.fullmatch(text) and not (mark := self._mark):
            raise DataError(
                f"{place}: {cell!r} may be a decimal or thousands; write it without, or with a fourth decimal"
            )
        digits = "".join("." if each == mark else each for each in text if each == mark or each not in ",. '%")
        return checked_number(float(digits) / (100 if text.endswith("%") else 1), place)


def _decimal_mark(text: str) -> str | None:
    grouped = _GROUPED.fullmatch(text)
    return next((each for each in text if each in ".," and not (grouped and each == grouped[1])), None)


def _plain(cell: str) -> str:
    text = (
        " ".join(unicodedata.normalize("NFKC", cell).split())
        .replace("\u2212", "-")
        .replace("\u2019", "'")
        .replace(" %", "%")
    )
    return text.removeprefix("'").removeprefix('="').removesuffix('"')


def _name(cell: str) -> str:
    return _KEPT_AS_TEXT.sub("", cell.strip())


def _column(name: str, cells: list[str]) -> Column:
    filled = [text for text in map(_plain, cells) if not _MISSING.fullmatch(text)]
    numbers = list(filter(_Numbers.reads, filled))
    return Column(name, len(filled) - len(numbers), numbers)


def _prompt_rows(lines: list[_Row], naming: int) -> tuple[list[_Row], list[str]]:
    """A sheet has its means and tests under the prompts. As a prompt, one would bend every figure."""
    rows: list[_Row] = []
    warnings, is_at_the_foot = [], True
    for line, cells in reversed(lines):
        label, others = cells[naming].strip(), cells[:naming] + cells[naming + 1 :]
        words = " ".join(re.findall(r"[^\W_]+", label.casefold()))
        is_summary = _SUMMARY.fullmatch(words) and not _MAY_BE_A_TASK.fullmatch(words)
        if not label:
            warnings.append(f"line {line} is left out, as it names no prompt")
        elif is_summary or (is_at_the_foot and (_SUMMARY.fullmatch(words) or _UNDER_THE_PROMPTS.fullmatch(words))):
            warnings.append(f"line {line} is left out, as {label!r} looks like a summary and not a prompt")
        else:
            rows.append((line, cells))
            is_at_the_foot = is_at_the_foot and sum(map(_Numbers.reads, others)) < 2
    return rows[::-1], warnings[::-1]


def _sums_among(prompts: list[str], values: Floats) -> list[str]:
    """A label in any language may head one."""
    totals = np.nansum(values, axis=0)
    sums = np.isclose(2 * values, totals).all(axis=1) & (values > 0).all(axis=1) & (len(values) > _FEWEST_SUMMED)
    return [
        f"{prompts[at]!r} is the sum of the other rows; delete it if it is no prompt" for at in np.flatnonzero(sums)
    ]


def _metric(name: str | None, columns: Iterable[Floats]) -> Metric:
    if name:
        return METRICS[name]
    are_whole = all(np.all(np.isnan(column) | (column % 1 == 0)) for column in columns)
    return Metric("table", "", METRICS["lists"].least_margin if are_whole else 0, is_count=are_whole)
