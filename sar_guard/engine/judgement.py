"""What `judge` finds of one reply, and the one place where that becomes a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sar_guard.core.backend import Receipt
from sar_guard.core.records import Explanation, Trace, Verdict, new_id
from sar_guard.engine.plan import Plan, Skip
from sar_guard.engine.stages import Stage
from sar_guard.policy.actions import Action, action_name
from sar_guard.policy.bands import Decision
from sar_guard.policy.decision import Ruling, on_failure
from sar_guard.scoring.combiner import Score
from sar_guard.scoring.early_stopping import Guess


class Step(NamedTuple):
    stage: Stage
    score: Score
    samples: int


class Judgement(NamedTuple):
    verdict: Verdict
    action: Action | None
    """None lets the answer pass."""
    trace: Trace | None = None
    """What was scored, for an action that makes another answer of it."""
    stages: Sequence[Guess] = ()
    """The forecasts that early stopping made, in order."""
    steps: Sequence[Step] = ()
    """What `sar_auto` found at each stage."""
    gathered: Trace | None = None
    """All that was drawn and asked, so that the verdict can be replayed."""

    def acting(self, action: Action) -> "Judgement":
        """The same finding, where the way in cannot carry out the policy's own action."""
        return self._replace(verdict=self.verdict.model_copy(update={"action": action_name(action)}), action=action)


@dataclass
class Findings:
    """What is known so far. It goes into the verdict whether or not a score follows."""

    id: str | int | None = None
    trace: Trace | None = None
    samples: int = 0
    empty_samples: int = 0
    scores: Sequence[Score] = ()
    stopped_early: bool = False
    stages: Sequence[Guess] = ()
    steps: Sequence[Step] = ()
    gathered: Trace | None = None
    explanation: Explanation | None = None
    warnings: Sequence[str] = ()
    scoring_seconds: float | None = None
    receipt: Receipt | None = None
    previous: Verdict | None = field(default=None, repr=False)


def concluded(plan: Plan, ruling: Ruling, found: Findings) -> Judgement:
    status, action, threshold = ruling.decision
    receipt = found.receipt or Receipt()
    seconds = {"sampling": receipt.seconds, "scoring": found.scoring_seconds}
    is_scored = ruling.score is not None
    curve = plan.profile.p_correct if plan.profile and is_scored else None
    verdict = Verdict(
        id=new_id() if found.id is None else found.id,
        status=status,
        action=action_name(action),
        reason=ruling.reason,
        estimator=plan.decider.name,
        kind=plan.kind and plan.kind.name,
        evidence=list(found.scores[0].evidence) if is_scored else [],
        score=ruling.score,
        confidence=ruling.confidence,
        p_correct=None if curve is None else float(curve(ruling.confidence)),
        scores={score.estimator: score.value for score in found.scores if is_scored},
        threshold=threshold,
        server=receipt.server,
        samples=found.samples,
        empty_samples=found.empty_samples,
        stopped_early=found.stopped_early,
        fields=ruling.fields,
        weak_fields=ruling.weak_fields,
        sentences=ruling.sentences,
        grounding=ruling.grounding,
        warnings=list(dict.fromkeys([*receipt.warnings, *found.warnings])),
        timings={step: round(spent, 6) for step, spent in seconds.items() if spent is not None},
        usage=found.receipt.usage if found.receipt else None,
        explanation=found.explanation,
        previous=found.previous,
    )
    return Judgement(verdict, action, found.trace, found.stages, found.steps, found.gathered)


def failed(plan: Plan, reason: str, found: Findings | None = None) -> Judgement:
    return concluded(plan, on_failure(plan.policy, reason), found or Findings())


def passed_over(plan: Plan, skip: Skip, found: Findings | None = None) -> Judgement:
    return skipped(replace(plan, kind=skip.kind), skip.reason, found)


def skipped(plan: Plan, reason: str, found: Findings | None = None) -> Judgement:
    return concluded(plan, Ruling(Decision("skipped", None, plan.policy.threshold), reason), found or Findings())
