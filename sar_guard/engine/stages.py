"""The order in which `sar_auto` gathers evidence: the cheapest first, with a chance to stop after each."""

import math
from typing import NamedTuple

from sar_guard.core.evidence import SECOND_OPINION, SELF_CHECK
from sar_guard.core.records import Generation
from sar_guard.engine.plan import Plan
from sar_guard.scoring.combiner import Score
from sar_guard.scoring.early_stopping import FIRST_SAMPLES, Guess, around
from sar_guard.scoring.kinds import FACT, PROSE, SOLUTION
from sar_guard.scoring.weights import Weights

_UNLIKELY = math.log(0.1)


class Stage(NamedTuple):
    samples: int
    inquiries: tuple[str, ...]
    ahead: tuple[str, ...]
    """The names of the margins for all that may follow. The last stage has none."""

    def guess(self, confidence: float, score: Score, weights: Weights) -> Guess:
        guess = around(confidence, math.hypot(*(weights.stopping.get(name, math.inf) for name in self.ahead)))
        # Which of several parts are weak matters too, for `Trim` and for whoever reads the verdict.
        return guess._replace(high=1.0) if len(score.parts) > 1 else guess


def stages_of(plan: Plan, answer: Generation, inquiries: tuple[str, ...]) -> list[Stage]:
    """`inquiries` are those that can be made."""
    own = tuple(name for name in inquiries if name == SELF_CHECK)
    second = tuple(name for name in inquiries if name == SECOND_OPINION)
    most, early = plan.request.count, []
    if plan.stops_early:
        has_alternatives = any(answer.token_alternatives or ())
        # Without alternatives, a guess looks like a free choice of words, so by default it gets all its samples.
        may_hurry = has_alternatives or plan.settings.adaptive is True
        is_likely = min(answer.logprobs or [0.0]) > _UNLIKELY
        # After working or reasoning, an answer's own words say too little.
        is_telling = plan.kind in (FACT, PROSE) and answer.logprobs and not answer.extra("reasoning")
        if is_telling and may_hurry and (most or own):
            early.append(Stage(0, (), ("free" if has_alternatives else "alone", *second)))
            early += [Stage(0, own, ("checked", *second))] if own and most else []
        # Some claim of a long reply is nearly always close, so two rounds of samples would only add time.
        if plan.kind in (FACT, SOLUTION) and most > FIRST_SAMPLES and (may_hurry or is_likely):
            margin = "two_checked" if has_alternatives and own else "two" if answer.logprobs else "two_texts"
            early.append(Stage(FIRST_SAMPLES, own, (margin, *second)))
    return [*early, *[Stage(most, own, second)] * bool(second), Stage(most, inquiries, ())]
