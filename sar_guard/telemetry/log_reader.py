"""Reads verdict logs a line at a time, and keeps a few numbers of each record."""

import heapq
import math
from array import array
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, get_args

from sar_guard.core.records import VERDICT_VERSION, Status
from sar_guard.policy.decision import CUT_OFF, REFUSED
from sar_guard.policy.spread import length_of

STATUSES: tuple[str, ...] = get_args(Status)
OUTCOMES = ("pass", "flag", "abstain", "reroute", "raise", "other")
NO_KIND = "(none)"

_MOST_GROUPS = 200
_LEAST_CONFIDENT = 25
_OTHERS = "(all others)"
_OUTCOME_OF = {name: index for index, name in enumerate(OUTCOMES)}


class NotAVerdictError(ValueError):
    pass


@dataclass
class Log:
    """Columns with a value for each record. A number that a record lacks is NaN."""

    times: "array[float]" = field(default_factory=lambda: array("d"))
    confidences: "array[float]" = field(default_factory=lambda: array("d"))
    seconds: "array[float]" = field(default_factory=lambda: array("f"))
    tokens_read: "array[float]" = field(default_factory=lambda: array("f"))
    tokens_written: "array[float]" = field(default_factory=lambda: array("f"))
    samples: "array[float]" = field(default_factory=lambda: array("f"))
    lengths: "array[float]" = field(default_factory=lambda: array("f"))
    statuses: "array[int]" = field(default_factory=lambda: array("B"))
    outcomes: "array[int]" = field(default_factory=lambda: array("B"))
    barred: "array[int]" = field(default_factory=lambda: array("B"))
    """1 for a reply that was cut off or is a refusal, which passes no threshold."""
    fingerprints: "array[int]" = field(default_factory=lambda: array("q"))
    """Of the records with an id and a time, to notice those that come twice."""
    drifting: "array[int]" = field(default_factory=lambda: array("b"))
    """-1 where no guard was watching."""
    groups: dict[str, dict[str, "array[int]"]] = field(
        default_factory=lambda: {"model": {}, "tag": {}, "estimator": {}, "kind": {}}
    )
    """The rows of each model, tag, estimator and kind of reply."""
    in_shadow: int = 0
    reasons: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._lowest: list[tuple[float, int, dict[str, Any]]] = []

    def __len__(self) -> int:
        return len(self.times)

    @property
    def least_confident(self) -> list[dict[str, Any]]:
        return [record for *_, record in sorted(self._lowest, reverse=True)]

    def add(self, record: Any) -> None:
        status, confidence, numbers, tags = _read(record)
        row = len(self)
        columns = (self.times, self.seconds, self.tokens_read, self.tokens_written, self.samples, self.lengths)
        for column, number in zip(columns, numbers, strict=True):
            column.append(number)
        self.confidences.append(confidence)
        self.statuses.append(STATUSES.index(status))
        self.outcomes.append(_OUTCOME_OF.get(str(record.get("action")), len(OUTCOMES) - 1))
        self.barred.append(record.get("reason") in (CUT_OFF, REFUSED))
        if name := name_of(record):
            self.fingerprints.append(hash(name))
        self.drifting.append(-1 if (drift := record.get("drift")) is None else bool(drift))
        self.in_shadow += record.get("shadow") is True
        self._group("model", record.get("model") or "(unknown)", row)
        self._group("estimator", record.get("estimator"), row)
        self._group("kind", record.get("kind") or NO_KIND, row)
        for tag in tags:
            self._group("tag", tag, row)
        if status == "failed":
            reason = str(record.get("reason"))[:200]
            self.reasons[reason if reason in self.reasons or len(self.reasons) < _MOST_GROUPS else _OTHERS] += 1
        if not math.isnan(confidence):
            push = heapq.heappush if len(self._lowest) < _LEAST_CONFIDENT else heapq.heappushpop
            push(self._lowest, (-confidence, row, record))

    def _group(self, by: str, name: object, row: int) -> None:
        groups, key = self.groups[by], str(name)[:200]
        if key not in groups:
            key = key if len(groups) < _MOST_GROUPS else _OTHERS
            groups.setdefault(key, array("I"))
        if not groups[key] or groups[key][-1] != row:
            groups[key].append(row)


def name_of(record: Mapping[str, Any]) -> str | None:
    """The same in every copy of a record. An id alone may repeat, where it is a stored trace's."""
    return f"{record['id']} {record['time']}" if record.get("time") and record.get("id") is not None else None


def is_a_decision(record: object) -> bool:
    """A reviewer's, on a call that has a record of its own."""
    return isinstance(record, Mapping) and record.get("status") == "skipped" and "reviewed_id" in record


def counts_in_the_promise(record: Mapping[str, Any]) -> bool:
    """A reply that was skipped for its kind was served, so it counts. A tool call that was skipped does not."""
    return record.get("status") != "skipped" or record.get("kind") not in (None, "", "tool_call")


def was_withheld(record: Mapping[str, Any]) -> bool:
    in_shadow = str(record.get("shadow")).casefold() == "true"
    return (record.get("action") or "pass") not in ("pass", "flag") and not in_shadow


def _read(record: Any) -> tuple[str, float, tuple[float, ...], list[Any]]:
    """By hand, since validating a million records with pydantic takes minutes."""
    if not isinstance(record, dict) or (status := record.get("status")) not in STATUSES:
        raise NotAVerdictError("it is not a verdict")
    if record.get("version", VERDICT_VERSION) != VERDICT_VERSION:
        raise NotAVerdictError("its version is not one that this release reads")
    try:
        confidence = math.nan if status in ("skipped", "failed") else float(record["confidence"])
        usage, timings, tags = record.get("usage") or {}, record.get("timings"), record.get("tags") or []
        numbers = (
            _timestamp(record["time"]) if record.get("time") else math.nan,
            float(sum(timings.values())) if timings else math.nan,
            float(usage.get("input_tokens", math.nan)),
            float(usage.get("output_tokens", math.nan)),
            float(record.get("samples", math.nan)),
            math.nan if (length := length_of(record.get("sentences"))) is None else float(length),
        )
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise NotAVerdictError("its confidence, time, timings, usage or sentences cannot be read") from None
    if not (status in ("skipped", "failed") or 0 <= confidence <= 1) or not isinstance(tags, list):
        raise NotAVerdictError("its confidence is not from 0 to 1, or its tags are not a list")
    return status, confidence, numbers, tags


def _timestamp(text: str) -> float:
    time = datetime.fromisoformat(text)
    if not 1970 < time.year < 3000:
        raise ValueError(text)
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
