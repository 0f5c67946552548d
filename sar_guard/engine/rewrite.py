"""Makes a better text out of an uncertain draft or its samples."""

from dataclasses import replace

from sar_guard.core.records import Sentence, Trace, Verdict
from sar_guard.core.waiting import Steps
from sar_guard.engine.engine import Pipeline
from sar_guard.engine.judgement import Judgement
from sar_guard.policy.actions import Clarify, Mark, Mend, Trim
from sar_guard.policy.distinct_answers import split_between, with_consensus
from sar_guard.policy.sentence_edits import edited
from sar_guard.signals.text.sentence_spans import is_aside
from sar_guard.telemetry.origin import Origin

Mended = tuple[str, Verdict] | None


def mend(pipeline: Pipeline, action: Mend, judgement: Judgement, draft: str) -> Steps[Mended]:
    """The text to serve and its verdict. None if this action has nothing to offer."""
    verdict, _, trace = judgement
    if isinstance(action, Trim | Mark):
        whole = [Sentence(start=0, end=len(draft.rstrip()), weak=True)]
        text, sentences = edited(draft, verdict.sentences or whole, action)
        left = (text[each.start : each.end] for each in sentences)
        if isinstance(action, Trim) and all(is_aside(each) or each.endswith(":") for each in left):
            return None
        return (text, verdict.model_copy(update={"sentences": sentences})) if draft.strip() else None
    if trace is None or verdict.status == "failed":
        return None
    if not isinstance(action, Clarify):
        return (yield from _consensus(pipeline, trace, verdict))
    # A choice between answers that the documents do not support is no help.
    if verdict.reason or not (answers := split_between(trace, action.most)):
        return None
    if (is_refusal := pipeline.settings.policy.is_refusal) and any(map(is_refusal, answers)):
        return None
    return "\n- ".join([action.text, *answers]), verdict.model_copy(update={"sentences": []})


def _consensus(pipeline: Pipeline, trace: Trace, first: Verdict) -> Steps[Mended]:
    if not (swapped := with_consensus(trace)):
        return None
    settings = replace(pipeline.settings, explain=False)
    verdict, action, _ = yield from replace(pipeline, settings=settings, origin=Origin()).judge_trace(swapped)
    if action is not None:
        return None
    return swapped.answer.text, verdict.model_copy(update={"action": first.action, "previous": first})
