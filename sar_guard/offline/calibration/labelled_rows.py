"""Reads answers and any labels that they have: traces, lines of a verdict log, or the sheet that `report` exports."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from sar_guard.core import extras
from sar_guard.core.errors import describe_invalid, logger
from sar_guard.core.records import Conditions, Rerouted, Trace
from sar_guard.offline.data_file import DataError, DataRow, NotUTF8Error, read_data
from sar_guard.offline.evaluation.correctness_rules import Rule
from sar_guard.offline.labels import LABEL_COLUMNS, Labels, labels_in, truth_value
from sar_guard.policy.spread import length_of
from sar_guard.scoring.early_stopping import Guess, stages_in
from sar_guard.telemetry.log_reader import counts_in_the_promise, was_withheld

Source = str | os.PathLike[str] | Mapping[str, Any] | BaseModel

_COLUMNS = (*LABEL_COLUMNS, "reroute_correct", "id", "record", "confidence", "estimator", "question", "answer")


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
    kind: str | None = None
    length: float | None = None
    stages: Sequence[Guess] = ()
    trace: Mapping[str, Any] | None = field(default=None, repr=False)

    @property
    def is_prose(self) -> bool:
        return self.kind not in ("structure", "tool_call")

    @property
    def was_seen(self) -> bool:
        """Else a label would be that of the text that was served in its place."""
        return not (self.is_withheld and (self.is_rerouted or self.is_exported))


@dataclass(frozen=True)
class Labelled:
    place: str
    id: str | None
    labels: Labels
    answer: Trace | Logged | None
    """None in a row that only labels another, by its id."""
    target: Rerouted | None = None
    """Only if it was asked whatever the confidence, as in shadow mode."""

    @property
    def has_a_persons_label(self) -> bool:
        return self.labels[:2] != (None, None)

    @property
    def is_exported(self) -> bool:
        return isinstance(self.answer, Logged) and self.answer.is_exported


def read_answers(sources: Iterable[Source]) -> list[Labelled]:
    """Each answer once, with the labels that any of the sources gives it."""
    read = _read(sources := list(sources))
    rows = _joined(_once_each([row for row in read if row.answer]), [row for row in read if not row.answer])
    if not rows:
        raise DataError("there are no answers")
    _warn_of_blank_files(
        sources, (row for row in read if row.has_a_persons_label or (row.answer and not row.is_exported))
    )
    # Beside a judge's labels, those of a rule would be taken for a person's, and overrule them.
    return rows if any(row.labels.judge for row in rows) else list(map(_by_accepted_answers, rows))


def labels_by_id(sources: Iterable[Source]) -> dict[str, Labels]:
    found: dict[str, Labels] = {}
    for row in (read := _read(sources := list(sources))):
        if row.id is not None:
            found[row.id] = _merged(found.get(row.id, Labels()), row, "its id was labelled otherwise before")
        elif row.labels != Labels():
            raise DataError(f"{row.place}: it has a label, but no id")
    _warn_of_blank_files(
        sources, (row for row in read if row.has_a_persons_label or (row.labels.judge and not row.is_exported))
    )
    return found


def _warn_of_blank_files(sources: Iterable[Source], useful: Iterable[Labelled]) -> None:
    """A sheet may have been saved elsewhere, or filled in under another column."""
    files = set(map(_file_of, useful))
    for source in sources:
        if not isinstance(source, Mapping | BaseModel) and str(path := Path(source)) not in files:
            logger.warning("sar-guard: %s has no label under `correct`", path)


def _read(sources: Iterable[Source]) -> list[Labelled]:
    rows = []
    for place, fields in _rows(sources):
        try:
            if counts_in_the_promise(fields):
                rows.append(_labelled(place, fields))
        except ValidationError as error:
            raise DataError(f"{place}: {describe_invalid(error)}") from None
        except (RecursionError, TypeError, ValueError) as error:
            raise DataError(f"{place}: {error}") from None
    return rows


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
    labels = labels_in(fields)
    if isinstance(fields.get("samples"), list):
        trace = Trace.model_validate(fields | {"correct": labels.correct})
        return Labelled(place, _id(fields), labels, trace, _target(fields))
    if is_exported := bool(isinstance(record := fields.get("record"), str) and record.strip()):
        try:
            fields = dict(json.loads(str(record)))
        except (TypeError, ValueError):
            raise ValueError("the cell under `record` has been changed; export the sample again") from None
        labels = labels._replace(judge=labels_in(fields).judge)
    logged = _logged(fields, is_exported) if "confidence" in fields else None
    return Labelled(place, _id(fields), labels, logged, _target(fields) if _is_in_shadow(fields) else None)


def _is_in_shadow(fields: Mapping[str, Any]) -> bool:
    return str(fields.get("shadow")).casefold() == "true"


def _target(fields: Mapping[str, Any]) -> Rerouted | None:
    return Rerouted.model_validate(asked) if isinstance(asked := fields.get("reroute"), Mapping) else None


def _id(fields: dict[str, Any]) -> str | None:
    """Without the apostrophe that keeps it text in a sheet."""
    return None if fields.get("id") in (None, "") else str(fields["id"]).strip().removeprefix("'")


def _by_accepted_answers(row: Labelled) -> Labelled:
    trace = row.answer
    if row.labels.correct is not None or not isinstance(trace, Trace) or not any(map(str.strip, trace.answers or ())):
        return row
    extras.require("evaluation")
    from sar_guard.offline.evaluation.correctness import Labeller

    return replace(row, labels=row.labels._replace(correct=Labeller(Rule.AUTO, 0.5, None)(trace).correct))


def _logged(fields: dict[str, Any], is_exported: bool) -> Logged:
    conditions = fields.get("conditions") or {name: fields.get(name) or None for name in ("model", "server")}
    scores = fields.get("scores")
    return Logged(
        estimator=str(fields.get("estimator") or "").strip() or None,
        confidence=_confidence(fields["confidence"], may_lack=fields.get("status") in ("failed", "skipped")),
        scores={name: float(score) for name, score in scores.items()} if isinstance(scores, dict) else {},
        samples=int(fields.get("samples") or 0),
        stopped_early=bool(truth_value(fields.get("stopped_early"))),
        status=str(fields.get("status")),
        reason=fields.get("reason"),
        is_a_tool_call=fields.get("kind") == "tool_call" or str(fields.get("estimator")).startswith("tool_calls"),
        evidence=listed if isinstance(listed := fields.get("evidence"), list) else [],
        conditions=Conditions.model_validate(conditions),
        is_withheld=was_withheld(fields),
        is_rerouted=fields.get("action") == "reroute",
        is_exported=is_exported,
        kind=str(fields.get("kind") or "") or None,
        length=length_of(fields.get("sentences")),
        stages=stages_in(fields),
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


def _joined(answers: list[Labelled], others: list[Labelled]) -> list[Labelled]:
    """Gives each row that holds only an id and a label to the answer with that id."""
    ids: Counter[str | None] = Counter(row.id for row in answers if row.id is not None)
    alone: dict[str | None, list[Labelled]] = defaultdict(list)
    for row in others:
        if row.labels != Labels():
            if ids[row.id] != 1:
                raise DataError(f"{row.place}: it has no samples or confidence, and its id is not that of one answer")
            alone[row.id].append(row)
    joined = []
    for row in answers:
        given = Labels()
        for each in alone.get(row.id, ()):
            given = _merged(given, each, "its id was labelled otherwise before")
        joined.append(replace(row, labels=_over(row.labels, given)))
    return joined


def _merged(labels: Labels, row: Labelled, complaint: str) -> Labels:
    if any({old, new} == {True, False} for old, new in zip(labels[:2], row.labels[:2], strict=True)):
        raise DataError(f"{row.place}: {complaint}")
    return _over(labels, row.labels)


def _over(old: Labels, new: Labels) -> Labels:
    return Labels._make(was if now is None else now for was, now in zip(old, new, strict=True))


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
        elif row.is_exported or _file_of(row) != _file_of(kept[at]):
            labels = _merged(kept[at].labels, row, f"the same answer has the other label at {kept[at].place}")
            twins = (kept[at], row) if row.labels.correct is None else (row, kept[at])
            kept[at] = replace(_with_the_trace_of(*twins), labels=labels)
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
