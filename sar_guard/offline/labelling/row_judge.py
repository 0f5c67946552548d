"""Gives a row its key `judge`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sar_guard.core.records import Usage
from sar_guard.offline.labelling.answer_table import AnswerTable
from sar_guard.offline.labelling.case import Case, case_of, is_a_trace
from sar_guard.offline.labelling.judge import Judge
from sar_guard.offline.labelling.rows import judges_label_in
from sar_guard.offline.labelling.ruling import Ruling
from sar_guard.offline.labelling.sheet_rows import CUT_CELLS
from sar_guard.offline.labels import JudgeLabel
from sar_guard.offline.recording.failure import Failure
from sar_guard.telemetry.log_reader import was_withheld


@dataclass(frozen=True)
class RowJudge:
    judge: Judge
    table: AnswerTable = field(default_factory=AnswerTable)

    def case_of(self, row: Mapping[str, Any]) -> Case:
        case = case_of(row)
        return case._replace(accepted=tuple(dict.fromkeys([*case.accepted, *self.table.of(row)])))

    def __call__(self, row: Mapping[str, Any]) -> JudgeLabel | Failure:
        case = self.case_of(row)
        if (earlier := judges_label_in(row)) and self._is_settled(earlier, case):
            return earlier.model_copy(update={"usage": Usage()})
        if cut := row.get(CUT_CELLS):
            return JudgeLabel(model=self.judge.name, reason=f"the sheet holds only part of {cut[0]}; label the log")
        label = self.judge.label(row["id"], case, _why_no_answer(row))
        if isinstance(label, Failure):
            return label
        from_table = {"answers": list(case.accepted)} if self.table.of(row) else {}
        return label.model_copy(update={"digest": case.digest(), **from_table})

    def _is_settled(self, label: JudgeLabel, case: Case) -> bool:
        """This judge has ruled on these very texts before."""
        if label.model != self.judge.name or getattr(label, "digest", None) != case.digest():
            return False
        return label.correct is not None and (label.reroute_correct is not None or not case.reroute_answer)


def _why_no_answer(row: Mapping[str, Any]) -> Ruling:
    if was_withheld(row):
        return Ruling(None, "the answer was withheld, so its text is not in the log")
    if is_a_trace(row):
        return Ruling(False, "the answer is empty")
    return Ruling(None, "the row has no answer")
