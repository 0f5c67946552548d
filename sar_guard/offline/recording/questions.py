"""From a file's rows to the questions that are asked."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sar_guard.core.limits import MAX_PROMPT_CHARACTERS
from sar_guard.offline.data_file import DataError, read_data
from sar_guard.offline.recording import layouts
from sar_guard.offline.recording.cells import option_key, option_meant, options_by_key, text_of, texts_of, unpacked
from sar_guard.offline.recording.columns import Columns, names_of


@dataclass(frozen=True)
class Question:
    id: str | int
    question: str
    answers: tuple[str, ...] = ()
    context: str = ""
    options: tuple[str, ...] = ()


def read_questions(path: Path, columns: Columns, encoding: str | None = None) -> list[Question]:
    """All of them, so that a bad row is found before any is asked. A repeat of a row, id and all, counts once."""
    rows = list(read_data(path, columns.known, encoding))
    first_key = columns.first_option
    if first_key is None:
        first_key = layouts.first_medmcqa_key(row.fields for row in rows)
    written = []
    for row in rows:
        with _at(row.place):
            written += [(row.place, *_question_of(each, columns)) for each in layouts.flatten(row.fields, first_key)]
    # "B" may be an option's text as well as its letter. The other rows show which a file means.
    by_key = all(option_key(answer) in keys for _, question, keys in written if keys for answer in question.answers)
    questions: dict[str, tuple[str, Question]] = {}
    without_id: Counter[str] = Counter()
    for place, question, keys in written:
        with _at(place):
            question = replace(
                question,
                id=_id_from_content(question, without_id) if question.id == "" else question.id,
                answers=tuple(dict.fromkeys(option_meant(a, keys, by_key) if keys else a for a in question.answers)),
            )
            first_place, first = questions.setdefault(str(question.id), (place, question))
            if first != question:
                raise DataError(f"the id {question.id!r} is also that of {first_place}, a different row")
    if not questions:
        raise DataError("it holds no questions; a CSV file needs a header row")
    return [question for _, question in questions.values()]


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {error}") from None


def _question_of(fields: Mapping[str, Any], columns: Columns) -> tuple[Question, dict[str, str]]:
    """The question with its answers as they are written, and its options by key."""
    if not (asked := columns.values(fields, "question")):
        raise DataError(f"there is no question column among {names_of(fields)}; name it with --question-column")
    question = text_of(asked[0], "question")
    if not question:
        raise DataError("the question is empty")
    context = "\n\n".join(filter(None, texts_of(columns.values(fields, "context"), "context")))
    keys = options_by_key(columns.values(fields, "options"), columns.separator, columns.first_option)
    answers = tuple(filter(None, texts_of(unpacked(columns.values(fields, "answers"), columns.separator), "answers")))
    if sum(map(len, (question, context, *keys.values(), *answers))) > MAX_PROMPT_CHARACTERS:
        raise DataError(f"the row is over the limit of {MAX_PROMPT_CHARACTERS:,} characters")
    [given] = columns.values(fields, "id") or [None]
    given = given if type(given) is int else text_of(given, "id")
    return Question(given, question, answers, context, tuple(keys.values())), keys


def _id_from_content(question: Question, seen: Counter[str]) -> str:
    """Not from the line number: a recording must resume after rows were added or sorted."""
    content = json.dumps([question.question, question.context, question.options])
    digest = hashlib.sha256(content.encode()).hexdigest()[:12]
    seen[digest] += 1
    return digest if seen[digest] == 1 else f"{digest}-{seen[digest]}"
