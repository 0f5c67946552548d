"""Reads labelled answers: traces, lines of a verdict log, or the sheet that `report` exports."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from sar_guard.core import extras
from sar_guard.core.errors import describe_invalid, logger
from sar_guard.core.records import Conditions, Trace
from sar_guard.offline.data_file import DataError, DataRow, NotUTF8Error, read_data
from sar_guard.offline.evaluation.correctness_rules import Rule
from sar_guard.scoring.early_stopping import Guess
from sar_guard.telemetry.log_reader import counts_in_the_promise, was_withheld

Source = str | os.PathLike[str] | Mapping[str, Any] | BaseModel

_LABEL_COLUMNS = ("correct", "is_correct", "label")
_COLUMNS = (*_LABEL_COLUMNS, "id", "record", "confidence", "estimator", "question", "answer")
# Spreadsheets write their truth values in the user's language.
_RIGHT = "1 1.0 1,0 true t yes y right correct ok \u2713 \u2714 wahr vrai verdadero vero verdadeiro waar ja oui"
_WRONG = "0 0.0 0,0 false f no n wrong incorrect \u2717 \u2718 falsch faux falso onwaar nein non"
_LABELS = dict.fromkeys(_RIGHT.split(), True) | dict.fromkeys(_WRONG.split(), False)


@dataclass(frozen=True)
class Logged:
    """What a guard found when the answer was given."""

    estimator: str | None
    confidence: float | None
    scores: Mapping[str, float]
    samples: int
    stopped_early: bool
    status: str
    reason: str | None
    is_a_tool_call: bool
    evidence: Sequence[str]
    conditions: Conditions
    is_withheld: bool
    is_rerouted: bool
    is_exported: bool
    is_prose: bool = True
    stages: Sequence[Guess] = ()
    trace: Mapping[str, Any] | None = field(default=None, repr=False)

    @property
    def was_seen(self) -> bool:
        """Else a label would be that of the text that was served in its place."""
        return not (self.is_withheld and (self.is_rerouted or self.is_exported))


@dataclass(frozen=True)
class Labelled:
    place: str
    id: str | None
    correct: bool | None
    answer: Trace | Logged | None
    """None in a row that only labels another, by its id."""


def read_labelled(sources: Iterable[Source]) -> list[Labelled]:
    rows = []
    for place, fields in _rows(sources):
        try:
            if counts_in_the_promise(fields):
                rows.append(_labelled(place, fields))
        except ValidationError as error:
            raise DataError(f"{place}: {describe_invalid(error)}") from None
        except (RecursionError, TypeError, ValueError) as error:
            raise DataError(f"{place}: {error}") from None
    return _with_labels(_once_each(_joined(rows)))


def _rows(sources: Iterable[Source]) -> Iterator[DataRow]:
    paths: set[Path] = set()
    for index, source in enumerate(sources, 1):
        if isinstance(source, Mapping | BaseModel):
            yield DataRow(f"row {index}", source.model_dump() if isinstance(source, BaseModel) else dict(source))
            continue
        if (path := Path(source)).resolve() in paths:
            raise DataError(f"{path} is named twice, and its labels would count twice")
        paths.add(path.resolve())
        try:
            try:
                rows = read_data(path, _COLUMNS, may_be_torn=True)
            except NotUTF8Error:
                if path.suffix.casefold() in (".json", ".jsonl"):
                    raise DataError("it is not UTF-8; save it as UTF-8") from None
                rows = read_data(path, _COLUMNS, "latin-1")  # Excel's plain CSV. All that counts in it is ASCII.
            yield from (DataRow(f"{path}, {place}", fields) for place, fields in rows)
        except DataError as error:
            raise DataError(f"{path}: {error}") from None


def _labelled(place: str, fields: dict[str, Any]) -> Labelled:
    if isinstance(fields.get("samples"), list):  # A trace keeps other keys, and a data set's `label` is not ours.
        trace = Trace.model_validate(fields | {"correct": _label(fields.get("correct"))})
        return Labelled(
            place, _id(fields), _by_accepted_answers(trace) if trace.correct is None else trace.correct, trace
        )
    correct = _label(next((fields[name] for name in _LABEL_COLUMNS if fields.get(name) not in (None, "")), None))
    if is_exported := bool(isinstance(record := fields.get("record"), str) and record.strip()):
        try:
            fields = dict(json.loads(str(record)))
        except (TypeError, ValueError):
            raise ValueError("the cell under `record` has been changed; export the sample again") from None
    return Labelled(place, _id(fields), correct, _logged(fields, is_exported) if "confidence" in fields else None)


def _id(fields: dict[str, Any]) -> str | None:
    """Without the apostrophe that keeps it text in a sheet."""
    return None if fields.get("id") in (None, "") else str(fields["id"]).strip().removeprefix("'")


def _label(cell: object) -> bool | None:
    text = "" if cell is None else str(cell).strip().casefold()
    if text and text not in _LABELS:
        raise ValueError(f"the label {cell!r:.40} is neither right nor wrong; write yes or no, or leave it empty")
    return _LABELS.get(text)


def _by_accepted_answers(trace: Trace) -> bool | None:
    if not any(answer.strip() for answer in trace.answers or ()):
        return None
    extras.require("evaluation")
    from sar_guard.offline.evaluation.correctness import Labeller

    return Labeller(Rule.AUTO, 0.5, None)(trace).correct


def _logged(fields: dict[str, Any], is_exported: bool) -> Logged:
    conditions = fields.get("conditions") or {name: fields.get(name) or None for name in ("model", "server")}
    scores = fields.get("scores")
    return Logged(
        estimator=str(fields.get("estimator") or "").strip() or None,
        confidence=_confidence(fields["confidence"], may_lack=fields.get("status") in ("failed", "skipped")),
        scores={name: float(score) for name, score in scores.items()} if isinstance(scores, dict) else {},
        samples=int(fields.get("samples") or 0),
        stopped_early=bool(_label(fields.get("stopped_early"))),
        status=str(fields.get("status")),
        reason=fields.get("reason"),
        is_a_tool_call=fields.get("kind") == "tool_call" or str(fields.get("estimator")).startswith("tool_calls"),
        evidence=listed if isinstance(listed := fields.get("evidence"), list) else [],
        conditions=Conditions.model_validate(conditions),
        is_withheld=was_withheld(fields),
        is_rerouted=fields.get("action") == "reroute",
        is_exported=is_exported,
        is_prose=fields.get("kind") not in ("structure", "tool_call"),
        stages=[Guess(*map(float, each)) for each in fields.get("stages") or ()],
        trace=trace if isinstance(trace := fields.get("trace"), dict) else None,
    )


def _confidence(cell: object, may_lack: bool) -> float | None:
    text = re.sub(r"\s", "", str(cell)).replace(",", ".")
    if may_lack and (cell is None or not text):
        return None
    try:
        if 0 <= (confidence := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 1:
            return confidence
    except ValueError:
        pass
    raise ValueError(f"the confidence must be a number from 0 to 1, not {cell!r:.40}")


def _joined(rows: list[Labelled]) -> list[Labelled]:
    """Gives each row that holds only an id and a label to the answer with that id."""
    ids: Counter[str | None] = Counter(row.id for row in rows if row.answer and row.id is not None)
    labels: dict[str | None, bool] = {}
    for row in rows:
        if row.answer is None and row.correct is not None:
            if ids[row.id] != 1:
                raise DataError(f"{row.place}: it has no samples or confidence, and its id is not that of one answer")
            if labels.setdefault(row.id, row.correct) != row.correct:
                raise DataError(f"{row.place}: its id was labelled otherwise before")
    return [replace(row, correct=labels.get(row.id, row.correct)) for row in rows if row.answer]


def _once_each(rows: list[Labelled]) -> list[Labelled]:
    """Exports and files may overlap. Within one file of another kind, repeats may be draws with replacement."""
    kept: list[Labelled] = []
    firsts: dict[object, int] = {}
    repeats = 0
    for row in rows:
        answer = row.answer
        key = (
            row.id,
            answer.confidence if isinstance(answer, Logged) else answer and (answer.question, answer.answer.text),
        )
        if row.id is None or (at := firsts.setdefault(key, len(kept))) == len(kept):
            kept.append(row)
        elif (isinstance(answer, Logged) and answer.is_exported) or _file_of(row) != _file_of(kept[at]):
            if {row.correct, kept[at].correct} == {True, False}:
                raise DataError(f"{row.place}: the same answer has the other label at {kept[at].place}")
            kept[at] = _with_the_trace_of(*((kept[at], row) if row.correct is None else (row, kept[at])))
        else:
            kept.append(row)
            repeats += 1
    if repeats:
        logger.warning(
            "sar-guard: %d rows repeat an answer and its id; unless drawn so at random, they void the promise", repeats
        )
    return kept


def _with_the_trace_of(row: Labelled, twin: Labelled) -> Labelled:
    """A sheet has the label, and the log has the trace."""
    if isinstance(row.answer, Logged) and isinstance(twin.answer, Logged) and twin.answer.trace:
        return replace(row, answer=replace(row.answer, trace=twin.answer.trace))
    return row


def as_traces(rows: Sequence[Labelled]) -> list[Labelled]:
    """Logged verdicts become the traces that shadow mode has stored with them."""
    found = []
    for row in rows:
        if isinstance(logged := row.answer, Logged):
            if not logged.trace:
                raise DataError(
                    f"{row.place}: it has no trace to learn from; give traces, or a log of shadow mode with texts=True"
                )
            conditions = {name: getattr(logged.conditions, name) for name in ("server", "temperature")}
            try:
                row = replace(row, answer=Trace.model_validate({**conditions, **logged.trace}))
            except ValidationError as error:
                raise DataError(f"{row.place}: {describe_invalid(error, within='trace')}") from None
        found.append(row)
    return found


def _file_of(row: Labelled) -> str:
    return row.place.rpartition(", ")[0]


def _with_labels(rows: list[Labelled]) -> list[Labelled]:
    rows = [
        row if not isinstance(row.answer, Logged) or row.answer.was_seen else replace(row, correct=None) for row in rows
    ]
    kept = [row for row in rows if row.correct is not None]
    if not kept:
        raise DataError("no answer has a label: fill in `correct` with yes or no, or give traces with `answers`")
    withheld = [
        row for row in rows if row.correct is None and isinstance(row.answer, Logged) and row.answer.is_withheld
    ]
    if left_out := len(rows) - len(kept) - len(withheld):
        logger.warning("sar-guard: %d answers have no label, so the others must be a random sample", left_out)
    # Nobody saw these. Left out, they would make every threshold look safe, so as large a share counts as wrong.
    if count := math.ceil(len(withheld) * len(kept) / (len(kept) + left_out)):
        logger.warning(
            "sar-guard: %d answers were withheld, so they count as wrong whatever their label",
            count,
        )
        kept += [replace(withheld[index * len(withheld) // count], correct=False) for index in range(count)]
    return kept
