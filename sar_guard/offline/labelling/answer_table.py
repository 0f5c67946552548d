"""Accepted answers from a table of their own, found by a row's id or its question."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sar_guard.offline.data_file import DataError, read_data
from sar_guard.offline.labelling.case import case_of
from sar_guard.offline.recording.cells import text_of, texts_of, unpacked
from sar_guard.offline.recording.columns import Columns, names_of


@dataclass
class AnswerTable:
    by_id: dict[str, tuple[str, list[str]]] = field(default_factory=dict)
    """With the question, if the table has it."""
    by_question: dict[str, list[str]] = field(default_factory=dict)
    without_an_id: dict[str, list[str]] = field(default_factory=dict)
    """By question too."""
    names_calls: bool = False
    """Whether its ids are those of the log."""

    def beside(self, rows: Iterable[Mapping[str, Any]]) -> "AnswerTable":
        return replace(self, names_calls=any(map(self._by_id, rows)))

    def of(self, row: Mapping[str, Any]) -> tuple[str, ...]:
        # What answers "How much is it?" in one conversation does not in another.
        is_its_own = self.names_calls and sum(turn.role == "human" for turn in case_of(row).turns) > 1
        by_question = self.without_an_id if is_its_own else self.by_question
        return tuple(dict.fromkeys(self._by_id(row) or by_question.get(_plain(row.get("question")), [])))

    def _by_id(self, row: Mapping[str, Any]) -> list[str]:
        question = _plain(row.get("question"))
        for name in ("id", "run_id"):
            asked, answers = self.by_id.get(str(row.get(name)), ("", []))
            # Ids such as 1, 2, 3 may be another file's.
            if answers and asked in ("", question):
                return answers
        return []


def read_answer_table(path: Path, encoding: str | None = None) -> AnswerTable:
    """Rows with the same id or question add up."""
    table, columns = AnswerTable(), Columns()
    try:
        for place, fields in read_data(path, columns.known, encoding):
            try:
                _add(table, fields, columns)
            except DataError as error:
                raise DataError(f"{place}: {error}") from None
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    if not (table.by_id or table.by_question):
        raise DataError(f"{path} holds no accepted answers; it needs the column `answers`, and `id` or `question`")
    return table


def _add(table: AnswerTable, fields: Mapping[str, Any], columns: Columns) -> None:
    answers = list(filter(None, texts_of(unpacked(columns.values(fields, "answers"), None), "answers")))
    identity, question = (text_of((columns.values(fields, name) or [None])[0], name) for name in ("id", "question"))
    if answers and not (identity or question):
        raise DataError(f"it has no id and no question, among {names_of(fields)}")
    if answers and identity:
        table.by_id.setdefault(identity, (_plain(question), []))[1].extend(answers)
    if answers and question:
        table.by_question.setdefault(_plain(question), []).extend(answers)
    if answers and not identity:
        table.without_an_id.setdefault(_plain(question), []).extend(answers)


def _plain(question: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(question or "")).casefold().split())
