"""Finds what a recording still lacks. One file holds one experiment, so a trace made in another way is refused."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sar_guard.offline.data_file import DataError
from sar_guard.offline.recording.questions import Question
from sar_guard.offline.recording.recorder import Recorder
from sar_guard.offline.recording.trace_log import TraceLog


class Resumed(NamedTuple):
    missing: list[Question]
    notes: list[str]


def resume(log: TraceLog, recorder: Recorder, known: Sequence[Question], wanted: Sequence[Question]) -> Resumed:
    """`known` are all the questions of the data, of which this run has `wanted`."""
    by_id = {str(question.id): question for question in known}
    recorded, strangers, outdated = set(), {}, []
    added: dict[int, dict[str, Any]] = {}
    for line, row in log.rows():
        question = by_id.get(str(row["id"]))
        if difference := _difference(row, recorder, question):
            raise DataError(f"line {line} has {difference}; choose another file with -o")
        recorded.add(str(row["id"]))
        if question is None:
            strangers[line] = str(row.get("question"))
        elif question.answers and not row.get("answers"):
            added[line] = row | {"answers": question.answers}
        elif question.answers and row["answers"] != list(question.answers):
            outdated.append(line)
    missing = [question for question in wanted if str(question.id) not in recorded]
    asked = {question.question for question in missing}
    if renamed := [line for line, text in strangers.items() if text in asked]:
        raise DataError(f"line {renamed[0]} has one of these questions under another id; keep the ids, or change -o")
    log.mend(added)
    notes = {
        "gained their accepted answers from the data": list(added),
        "keep accepted answers that differ from the data's; edit or delete them if they are out of date": outdated,
        "are of questions that the data does not hold, and stay": list(strangers),
    }
    return Resumed(missing, [f"{len(at)} traces, from line {at[0]}, {note}" for note, at in notes.items() if at])


def _difference(row: Mapping[str, Any], recorder: Recorder, question: Question | None) -> str | None:
    found = {**row, "samples": len(row["samples"])}
    for key, value in (recorder.conditions | {"samples": recorder.engine.settings.samples}).items():
        if found.get(key) != value:
            return f"{key} {found.get(key)!r}, not {value!r}"
    if question and row.get("messages") != recorder.prompter(question).messages(question):
        return "this id with another question or prompt"
    return None
