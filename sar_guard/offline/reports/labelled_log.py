"""Joins labels to a log's records as they are read, and keeps what the report needs of those that have any."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ValidationError

from sar_guard.core.errors import describe_invalid
from sar_guard.core.evidence import SECOND_OPINION, Floats
from sar_guard.core.records import Inquiry, Rerouted, Usage
from sar_guard.offline.labels import LABEL_COLUMNS, Labels, labels_in
from sar_guard.offline.reports.early_stops import as_under
from sar_guard.offline.reports.random_sample import RandomSample
from sar_guard.policy.profile import Profile
from sar_guard.telemetry.log_reader import STATUSES, Log, counts_in_the_promise, is_a_decision, name_of, was_withheld

Labeller = Literal["person", "judge"]
LABELLERS: tuple[Labeller, ...] = ("person", "judge")

_LABEL_KEYS = frozenset((*LABEL_COLUMNS, "reroute_correct", "judge"))
_NO_LABELS = Labels()


class LabelError(ValueError):
    pass


class BothAnswers(BaseModel):
    """What a record of shadow mode says of the two models, where the target was asked too."""

    model: str | None = None
    answer_usage: Usage | None = None
    usage: Usage | None = None
    samples: int = 0
    evidence: list[str] = []
    second_opinion: Inquiry | None = None
    """From the trace, if the log has it. Its tokens are among those of `usage`."""
    reroute: Rerouted

    @property
    def target_gave_none(self) -> bool:
        return self.reroute.error is not None or (self.reroute.answer is not None and not self.reroute.answer.strip())


class LabelledCall(NamedTuple):
    row: int
    labels: Labels
    both: BothAnswers | None

    @property
    def is_beyond_the_judge(self) -> bool:
        own, rerouted = self.said_by("judge")
        is_answered = self.both is not None and not self.both.target_gave_none
        return self.labels.judge is not None and (own is None or (is_answered and rerouted is None))

    def said_by(self, labeller: Labeller) -> tuple[bool | None, bool | None]:
        """Whether the draft is right, and whether the target's answer is."""
        said = self.labels if labeller == "person" else self.labels.judge
        return (said.correct, said.reroute_correct) if said else (None, None)


class LabelledLog:
    def __init__(
        self, given: Mapping[str, Labels], sample_size: int = 0, seed: int | None = None, profile: Profile | None = None
    ) -> None:
        self.log, self.profile = Log(), profile
        self.calls: list[LabelledCall] = []
        """Those with a label, whose draft was seen."""
        self.withheld = 0
        self.targets_asked = 0
        """In shadow mode, whatever the confidence."""
        self._unmatched = {id_ for id_, labels in given.items() if labels != _NO_LABELS}
        self._given, self._sample_size = given, sample_size
        self._names: set[str] = set()
        self._of_all, self._of_judged = RandomSample(sample_size, seed), RandomSample(sample_size, seed)
        self.judged = 0

    @property
    def sample(self) -> list[Mapping[str, Any]]:
        """A person's labels correct a judge's only where both are on the same rows."""
        return (self._of_judged if self.judged else self._of_all).records

    def confidences(self) -> Floats:
        """For each record, as `Cascade` takes them: only those that reach a threshold pass it."""
        is_skipped = np.asarray(self.log.statuses) == STATUSES.index("skipped")
        return np.select([is_skipped, np.asarray(self.log.barred) > 0], [np.inf, -1.0], self.log.confidences)

    def cautions(self) -> Iterator[str]:
        if repeats := len(self.log.fingerprints) - len(np.unique(self.log.fingerprints)):
            yield f"{repeats:,} records come twice, and count twice in the rates; give a labelled copy with --labels"
        if self._unmatched:
            yield f"no log has {len(self._unmatched):,} of the labelled ids, such as {min(self._unmatched)!r:.80}"
        if untold := sum(call.is_beyond_the_judge for call in self.calls):
            yield (
                f"on {untold:,} calls the judge could not tell of an answer; its figures here leave those answers out,"
                " whereas `calibrate` counts them as wrong"
            )

    def add(self, record: Any) -> None:
        """Raises `NotAVerdictError` if the record is left out, and `LabelError` if its labels cannot be read."""
        if is_a_decision(record):
            return
        self.log.add(as_under(self.profile, record) if self.profile else record)
        labels = self._labels_of(record)
        if not counts_in_the_promise(record):
            return
        is_paired = record.get("shadow") is True and bool(record.get("reroute"))
        self.withheld += (is_withheld := was_withheld(record))
        if labels != _NO_LABELS:
            if (name := name_of(record)) in self._names:
                return
            self._names.update([name] if name else [])
            if not is_withheld:
                self.calls.append(LabelledCall(len(self.log) - 1, labels, _both_answers(record) if is_paired else None))
        self.targets_asked += is_paired
        self.judged += labels.judge is not None
        if self._sample_size and (labels.judge or not self.judged):
            sample = self._of_judged if labels.judge else self._of_all
            sample.offer(record if labels == _NO_LABELS else _with_labels(record, labels))

    def _labels_of(self, record: Mapping[str, Any]) -> Labels:
        try:
            own = _NO_LABELS if _LABEL_KEYS.isdisjoint(record) else labels_in(record)
        except ValidationError as error:
            raise LabelError(describe_invalid(error, within="judge")) from None
        except ValueError as error:
            raise LabelError(str(error)) from None
        if not self._given or (given := self._given.get(id_ := str(record.get("id")).strip())) is None:
            return own
        self._unmatched.discard(id_)
        merged: list[Any] = [theirs if theirs is not None else ours for ours, theirs in zip(own, given, strict=True)]
        return Labels(*merged)


def _both_answers(record: Mapping[str, Any]) -> BothAnswers:
    trace = record.get("trace")
    inquiries = trace.get("inquiries") if isinstance(trace, dict) else None
    second = inquiries.get(SECOND_OPINION) if isinstance(inquiries, dict) else None
    try:
        return BothAnswers.model_validate({**record, "second_opinion": second})
    except ValidationError as error:
        raise LabelError(describe_invalid(error)) from None


def _with_labels(record: Mapping[str, Any], labels: Labels) -> dict[str, Any]:
    found = labels._asdict() | {"judge": labels.judge and labels.judge.model_dump(mode="json")}
    return {**record, **{name: value for name, value in found.items() if value is not None}}
