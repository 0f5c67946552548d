"""Makes a better text out of an uncertain draft or its samples."""

from sar_guard.core.evidence import GROUNDING
from sar_guard.core.reasoning import without_thoughts
from sar_guard.core.records import Sentence, Trace, Verdict
from sar_guard.core.waiting import Steps
from sar_guard.engine.engine import Engine
from sar_guard.engine.judgement import Judgement
from sar_guard.policy.actions import Clarify, Mark, Rewrite, Trim
from sar_guard.policy.distinct_answers import split_between, with_consensus
from sar_guard.policy.sentence_edits import edited, has_an_answer
from sar_guard.scoring.kinds import SOLUTION

Rewritten = tuple[str, Verdict] | None


def rewrite(engine: Engine, action: Rewrite, judgement: Judgement, draft: str) -> Steps[Rewritten]:
    """The text to serve and its verdict. None if this action has nothing to offer."""
    verdict, trace = judgement.verdict, judgement.trace
    if isinstance(action, Trim | Mark):
        return _edited(action, verdict, draft)
    if trace is None or verdict.status == "failed":
        return None
    if not isinstance(action, Clarify):
        return (yield from _consensus(engine, trace, verdict))
    # A choice between answers that the documents do not support is no help.
    if verdict.reason or not (answers := split_between(trace, action.most)):
        return None
    if (is_refusal := engine.settings.policy.is_refusal) and any(map(is_refusal, answers)):
        return None
    return "\n- ".join([action.text, *answers]), verdict.model_copy(update={"sentences": []})


def _edited(action: Trim | Mark, verdict: Verdict, draft: str) -> Rewritten:
    # Reasoning may repeat a weak sentence, so it is not served.
    text = without_thoughts(draft)
    shift = draft.rfind(text)
    given = [
        each.model_copy(update={"start": each.start - shift, "end": each.end - shift}) for each in verdict.sentences
    ]
    served, sentences = edited(text, given or [Sentence(start=0, end=len(text.rstrip()), weak=True)], action)
    # A solution's working gives its result away.
    is_left = verdict.kind != SOLUTION.name and any(each.end > each.start for each in sentences)
    if not text.strip() or (isinstance(action, Trim) and not (is_left and has_an_answer(served))):
        return None
    return served, verdict.model_copy(update={"sentences": sentences})


def _consensus(engine: Engine, trace: Trace, first: Verdict) -> Steps[Rewritten]:
    if not (swapped := with_consensus(trace)):
        return None
    # All samples are there, so all count. But for the documents, the further evidence is about the draft.
    evidence = engine.text_plan.evidence & {GROUNDING}
    engine = engine.with_settings(explain=False, stops_for=(), evidence=evidence, needs_its_evidence=False)
    verdict, action, *_ = yield from engine.judge_trace(swapped)
    if action is not None or verdict.status == "skipped":
        return None
    return swapped.answer.text, verdict.model_copy(update={"action": first.action, "previous": first})
