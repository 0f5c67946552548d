"""The further evidence that labelled rows have in common. A profile uses that, and no other."""

from collections import Counter
from collections.abc import Iterable, Sequence

from sar_guard.core.errors import ScoringError, logger
from sar_guard.core.evidence import FURTHER_EVIDENCE, GROUNDING, SECOND_OPINION, SELF_CHECK, TOKEN_ALTERNATIVES
from sar_guard.core.records import Conditions, Trace
from sar_guard.engine.further_evidence import fitting_inquiries
from sar_guard.engine.plan import Plan, judged_part, plan
from sar_guard.engine.settings import Settings
from sar_guard.offline.data_file import DataError


def of_traces(traces: Iterable[Trace], settings: Settings) -> frozenset[str]:
    """What most of the traces have, among those that it suits."""
    suits, has, readable = Counter[str](), Counter[str](), 0
    for trace in traces:
        try:
            if not isinstance(planned := plan(settings, trace), Plan) or not planned.evidence:
                continue
            judged = trace.model_copy(update={"answer": judged_part(settings, trace.answer)[0]})
        except ScoringError:
            continue
        found = {name: name in trace.inquiries for name in fitting_inquiries(planned, judged)}
        found[TOKEN_ALTERNATIVES] = judged.answer.token_alternatives is not None
        has[GROUNDING] += planned.checks_documents  # Any call may have documents or none, so one is enough.
        readable += (check := trace.inquiries.get(SELF_CHECK)) is not None and check.right is not None
        suits.update(found.keys())
        has.update(name for name, is_there in found.items() if is_there)
    if not readable:  # The server gave no odds, and will give a guard none.
        del has[SELF_CHECK]
    for name, count in (+has).items():
        if 2 * count <= suits[name]:
            logger.warning("sar-guard: only %d of %d traces have %s, so it is not used", count, suits[name], name)
    return frozenset(name for name, count in has.items() if 2 * count > suits[name])


def all_had_documents(evidence_of_prose: Sequence[Sequence[str]]) -> bool:
    return {GROUNDING in names for names in evidence_of_prose if names} == {True}


def second_model_of(traces: Iterable[Trace]) -> str | None:
    names = {found.model for trace in traces if (found := trace.inquiries.get(SECOND_OPINION))} - {None}
    if len(names) > 1:
        raise DataError(f"the second opinions are of {len(names)} models; a profile holds for one")
    return next(iter(names), None)


def of_log(evidence_of_prose: Sequence[Sequence[str]], conditions: Conditions) -> frozenset[str]:
    """What its guard was held to, or else all that any verdict names."""
    if conditions.evidence is not None:
        return frozenset(conditions.evidence)
    counts = Counter(name for names in evidence_of_prose for name in names if name in FURTHER_EVIDENCE)
    if 0 < 2 * counts[TOKEN_ALTERNATIVES] <= sum(map(bool, evidence_of_prose)):
        raise DataError(
            "some verdicts had each token's alternatives, and most had none; a profile holds for one set-up"
        )
    return frozenset([*+counts, *[SECOND_OPINION] * bool(conditions.second_opinion)])
