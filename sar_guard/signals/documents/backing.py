"""The `grounding` signal: for each claim, the passage that bears on it and what the checker makes of the two."""

from collections.abc import Iterable

from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import Backing
from sar_guard.core.records import Trace
from sar_guard.core.waiting import stop_if_abandoned
from sar_guard.models.similarity.protocol import Pair
from sar_guard.models.similarity.registry import LazyModel
from sar_guard.signals.documents.case import Case, Inquiry
from sar_guard.signals.documents.derived import derived_values
from sar_guard.signals.documents.given import NO_DOCUMENTS, documents_in
from sar_guard.signals.documents.passages import library_of
from sar_guard.signals.documents.statements import statements_in
from sar_guard.signals.pair_table import checked_scores
from sar_guard.signals.signal import Input, Models, signal

_QUESTION_CHARACTERS = 600


@signal(Input.DOCUMENTS, Input.CHECKER)
def grounding(trace: Trace, models: Models) -> list[Backing]:
    if (documents := documents_in(trace)) is None:
        raise ScoringError(NO_DOCUMENTS)
    library, question = library_of(documents.texts), trace.question[-_QUESTION_CHARACTERS:]
    derived = derived_values(trace.answer.text, documents)
    case = Case(question, documents, library, derived, checker_decides=models.checker.is_a_function)
    return _settled(map(case.inquiry, statements_in(trace)), models.checker)


def _settled(inquiries: Iterable[Inquiry], checker: LazyModel) -> list[Backing]:
    """In rounds, since only a claim that its first passage leaves open needs another."""
    known: dict[Pair, float] = {}
    found: list[Backing] = []
    waiting: Iterable[tuple[Inquiry, Pair | None]] = ((each, None) for each in inquiries)
    while True:
        asking = []
        for inquiry, pair in waiting:
            stop_if_abandoned()
            try:
                asking.append((inquiry, inquiry.send(known[pair]) if pair else next(inquiry)))
            except StopIteration as end:
                found += [end.value] if end.value else []
        if not (waiting := asking):
            return sorted(found, key=lambda each: each.span)
        if new := sorted({pair for _, pair in asking} - known.keys(), key=lambda pair: (len("".join(pair)), pair)):
            known |= zip(new, checked_scores(checker()(new), len(new)).tolist(), strict=True)
