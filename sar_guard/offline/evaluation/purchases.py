"""What each kind of evidence buys: `sar_auto` on one trace, with one set of signals after another."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from sar_guard.core.evidence import GROUNDING, SECOND_OPINION, SELF_CHECK, TOKEN_ALTERNATIVES
from sar_guard.core.records import Trace
from sar_guard.core.waiting import run
from sar_guard.engine.engine import Engine
from sar_guard.engine.judgement import Judgement
from sar_guard.scoring.blend import AUTO
from sar_guard.scoring.early_stopping import FIRST_SAMPLES
from sar_guard.scoring.estimators import find_estimator

AS_IT_RUNS = "cheapest first, at the threshold"


class Purchase(NamedTuple):
    confidence: float
    tokens: int
    """Generated beyond the answer."""
    evidence: frozenset[str]


class Signals(NamedTuple):
    further: tuple[str, ...]
    samples: int

    def name(self, counted: Collection[str]) -> str:
        """By those of its signals that a set of traces has."""
        own = [each for each in ("logprobs", *self.further) if each in counted]
        return " + ".join([*own, *[f"{self.samples} samples"] * ("samples" in counted)])


def sets_of_signals(samples: int) -> Iterator[Signals]:
    further = (GROUNDING, TOKEN_ALTERNATIVES, SELF_CHECK)
    counts = sorted({min(FIRST_SAMPLES, samples), samples} - {0})
    yield from (Signals(further[:count], 0) for count in range(len(further) + 1))
    yield from (Signals(each, count) for each in ((), further[:2], further) for count in counts)
    yield from (Signals((*further, SECOND_OPINION), count) for count in sorted({0, samples}))


def purchases(engine: Engine, trace: Trace) -> dict[Signals | str, Purchase]:
    """A set is there even if the trace lacks some of it. Then its `evidence` is shorter."""
    engine = engine.with_settings(estimators=(find_estimator(AUTO),), explain=False)
    found: dict[Signals | str, Purchase] = {}
    for each in sets_of_signals(engine.settings.samples):
        narrowed = engine.with_settings(samples=each.samples, evidence=frozenset(each.further), stops_for=())
        found[each] = purchase_of(run(narrowed.judge_trace(trace)))
    if engine.settings.policy.bands:
        found[AS_IT_RUNS] = purchase_of(run(engine.judge_trace(trace)))
    return found


def purchase_of(judgement: Judgement) -> Purchase:
    """A skipped reply is served at any threshold, and one that failed at none."""
    verdict, gathered = judgement.verdict, judgement.gathered
    tokens = 0
    if gathered and judgement.steps:
        tokens = sum(len(sample.tokens or sample.text.split()) for sample in gathered.samples)
        tokens += sum(inquiry.usage.output_tokens for inquiry in gathered.inquiries.values())
    confidence = 1.0 if verdict.status == "skipped" else verdict.confidence or 0.0
    return Purchase(confidence, tokens, frozenset(verdict.evidence))
