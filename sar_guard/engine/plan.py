"""`plan` alone picks a reply's kind and the score that decides. Live calls and stored traces all go through it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from sar_guard.core.backend import SAMPLE_TOKENS, Request
from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import FURTHER_EVIDENCE, GROUNDING, SELF_CHECK
from sar_guard.core.excerpts import excerpt
from sar_guard.core.reasoning import without_thoughts
from sar_guard.core.records import Generation, Trace
from sar_guard.engine.settings import Settings
from sar_guard.policy.actions import Abstain, Clarify, Consensus, Flag, Mark, Raise, Trim
from sar_guard.policy.bands import Policy
from sar_guard.policy.profile import Profile
from sar_guard.scoring import early_stopping
from sar_guard.scoring.blend import AUTO, Blend
from sar_guard.scoring.combiner import Combiner
from sar_guard.scoring.grounding import BY_DOCUMENTS
from sar_guard.scoring.kinds import (
    FACT,
    KINDS,
    OPEN_ENDED,
    PROSE,
    SMALL_TALK,
    STRUCTURE,
    TOOL_CALL,
    Kind,
    asks_for_no_backing,
    tools_to_run,
    was_asked_for_a_structure,
)
from sar_guard.signals.documents.given import Documents, documents_in, draws_on
from sar_guard.signals.fields import answer_tools
from sar_guard.signals.registry import inputs_of
from sar_guard.signals.signal import Input
from sar_guard.signals.text.claims import read

_LONG_SAMPLE_TOKENS = 1024  # For a stream, whose length is not known when its first sentence is judged.
_UNCERTIFIED = (
    "this profile may have been certified on another score than it names, so it does not hold for an answer under"
    " a schema; calibrate again"
)


class Skip(NamedTuple):
    reason: str
    kind: Kind


@dataclass(frozen=True)
class Plan:
    """How one reply is judged."""

    settings: Settings
    kind: Kind | None
    """None before the reply is there."""
    combiners: tuple[Combiner, ...]
    policy: Policy
    profile: Profile | None
    """None where the settings' profile says nothing of this reply."""
    warnings: tuple[str, ...] = ()

    @property
    def decider(self) -> Combiner:
        return self.combiners[0]

    @property
    def is_blended(self) -> bool:
        return isinstance(self.decider, Blend)

    @property
    def is_prose(self) -> bool:
        return (self.kind or FACT).is_prose

    @cached_property
    def signals(self) -> frozenset[str]:
        """Those without which there is no score."""
        return frozenset(need for combiner in self.combiners for need in combiner.needs)

    @property
    def checks_documents(self) -> bool:
        return GROUNDING in self.signals

    @cached_property
    def required(self) -> frozenset[Input]:
        needed = inputs_of(self.signals)
        return needed if self.settings.samples or self.checks_documents else needed | {Input.ANSWER_LOGPROBS}

    @cached_property
    def explaining(self) -> frozenset[str]:
        """A score that weighs words with no model is explained in its own terms."""
        by_model = Input.SIMILARITY_MODEL in self.required or "answer_tokens" not in self.signals
        names = {"samples", "answer_relevance" if by_model else "answer_word_relevance"}
        return frozenset(names if self.settings.explain else ())

    @cached_property
    def wanted(self) -> frozenset[Input]:
        welcome = frozenset[Input]().union(*(combiner.welcomes for combiner in self.combiners))
        needless = () if self.settings.samples else (Input.SAMPLES, Input.STANCE_MODEL, Input.CHECKER)
        wanted = (self.required | welcome | inputs_of(self.explaining)).difference(needless)
        return wanted | (self.required & {Input.CHECKER})

    @property
    def needs_logprobs(self) -> bool:
        return not self.required.isdisjoint({Input.SAMPLE_LOGPROBS, Input.ANSWER_LOGPROBS})

    @property
    def wants_answer_logprobs(self) -> bool:
        may_judge_calls = self.kind is None and bool(self.policy.tool_calls)
        return Input.ANSWER_LOGPROBS in self.wanted or self.stops_early or may_judge_calls

    @property
    def stops_early(self) -> bool:
        settings = self.settings
        if settings.adaptive == "auto":
            needs_samples_anyway = len(self.combiners) > 1 or settings.stream_sentences or settings.explain
            return self.is_blended and (self.profile is not None or not needs_samples_anyway)
        return settings.adaptive and (self.is_blended or self.decider.name in early_stopping.RULES)

    @property
    def must_forecast(self) -> bool:
        return self.settings.adaptive is True and self.stops_early

    @property
    def stops_for(self) -> Sequence[float]:
        own = self.settings.stops_for
        return [band.threshold for band in self.policy.bands] if own is None else own

    @cached_property
    def evidence(self) -> frozenset[str]:
        """What may count beside the samples and the log-probabilities. It was measured on prose alone."""
        settings = self.settings
        if not self.is_prose or not any(isinstance(each, Blend) for each in self.combiners):
            return frozenset()
        if settings.evidence is not None:
            return settings.evidence
        return frozenset(FURTHER_EVIDENCE) - {SELF_CHECK if not settings.samples else None}  # 0 means no request.

    @property
    def may_sample_beside_the_answer(self) -> bool:
        """Else the reply decides whether there are samples at all."""
        return not (self.stops_early or self.is_blended or self.settings.when)

    @cached_property
    def request(self) -> Request:
        settings = self.settings
        # `Consensus` judges a sample in the answer's place, and a profile may demand log-probabilities of that.
        may_swap = any(isinstance(action, Consensus) for action in self.policy.named_actions)
        is_promised = bool(self.profile and self.profile.conditions.logprobs)
        return Request(
            count=settings.samples if Input.SAMPLES in self.wanted else 0,
            temperature=settings.temperature,
            max_tokens=settings.max_sample_tokens,
            logprobs=Input.SAMPLE_LOGPROBS in self.required or (may_swap and is_promised),
            default_tokens=_LONG_SAMPLE_TOKENS if settings.stream_sentences else SAMPLE_TOKENS,
            reads_tool_calls=bool(self.policy.tool_calls),
        )


def judged_part(settings: Settings, generation: Generation) -> tuple[Generation, int | None]:
    """Without reasoning, and narrowed by the user's `answer`; with its offset, if it is a stretch of the text."""
    if generation.calls:
        return generation, 0
    text: object = without_thoughts(generation.text)
    if settings.answer and str(text).strip():
        try:
            text = settings.answer(str(text))
        except Exception as error:
            raise ScoringError(f"the answer function raised {type(error).__name__}") from error
        if not isinstance(text, str | None):
            raise ScoringError(f"the answer function returned a {type(text).__name__}, not a string")
    return excerpt(generation, str(text or ""))


def plan(settings: Settings, trace: Trace) -> Plan | Skip:
    """It reads the texts, the tool calls and the form that was asked for, and no token or sample."""
    policy, profile = _policy_of(settings), settings.profile
    is_wanted = _ask_when(settings, trace)
    narrowed = (
        trace.model_copy(update={"answer": judged_part(settings, trace.answer)[0]}) if is_wanted is not False else trace
    )
    kind = next(kind for kind in KINDS if kind.matches(narrowed))
    if is_wanted is False:
        return Skip("the when function chose not to judge it", kind)
    if kind is TOOL_CALL:
        if is_wanted and not any(map(policy.for_tool, tools_to_run(trace))):
            policy = policy.judging_every_tool()
        if any(map(policy.for_tool, tools_to_run(trace))):
            holds = settings.is_auto and policy.tool_calls is True
            policy = policy.with_answer_tools(answer_tools(trace))
            return Plan(settings, kind, (_blend_of(kind, settings),), policy, profile if holds else None)
        if not answer_tools(trace):
            why = "that has no threshold in tool_calls" if policy.tool_calls else "and tool_calls is not set"
            return Skip(f"the turn calls a tool, {why}, so it was not scored", kind)
        kind = STRUCTURE
    documents = documents_in(trace) if settings.reads_documents else None
    kind = PROSE if kind is OPEN_ENDED and documents and draws_on(trace.answer.text, documents) else kind
    if not is_wanted and not settings.answer and (skip := _skip_of(kind, settings, policy, trace)):
        return skip
    if BY_DOCUMENTS in settings.estimators and not kind.is_prose:
        raise ScoringError(f"the estimator {GROUNDING} reads prose, and the answer is a structure")
    if profile and was_asked_for_a_structure(trace) and not holds_for_structures(profile, settings.estimators[0]):
        raise ScoringError(_UNCERTIFIED)
    blend, warnings = _blend_with(documents, kind, settings)
    combiners = tuple(blend if each.name == AUTO else each for each in settings.estimators)
    return Plan(settings, kind, combiners, policy, profile, warnings)


def plan_for_text(settings: Settings) -> Plan:
    """What a call is prepared for, before its reply is there."""
    return Plan(settings, None, settings.estimators, _policy_of(settings), settings.profile)


def check_actions(planned: Plan) -> None:
    """That each action will have what it works on. A reply of another kind gets the action's `otherwise`."""
    settings, policy = planned.settings, planned.policy
    if settings.adaptive is True and not policy.bands:
        raise ValueError("adaptive needs a threshold: it stops when the answer is far from one")
    for action in policy.named_actions:
        name = type(action).__name__
        if isinstance(action, Trim | Mark) and not planned.decider.scores_sentences:
            raise ValueError(f"{name}() needs the default estimator, {AUTO}, or {GROUNDING}")
        if isinstance(action, Clarify | Consensus) and not planned.request.count:
            raise ValueError(f"{name}() needs samples, so not an estimator that draws none")
    if not settings.stream_sentences:
        return
    if not planned.decider.scores_sentences or len(planned.combiners) > 1 or len(policy.bands) > 1:
        raise ValueError(
            f"stream_sentences needs the default estimator, {AUTO}, or {GROUNDING}, alone, and one threshold"
        )
    if not all(isinstance(each, Trim | Mark | Abstain | Raise | Flag) for each in policy.named_actions):
        raise ValueError(
            "stream_sentences needs Trim, Mark, Abstain or Raise: no other action can follow a half answer"
        )


def holds_for_structures(profile: Profile, decider: Combiner) -> bool:
    """Else `calibrate` may have let the fields' score decide, and written the decider's name over it."""
    return profile.holds_for_structures or not decider.is_built_in


def _blend_of(kind: Kind, settings: Settings) -> Blend:
    return replace(kind.blend, weights=settings.weights)


def _blend_with(documents: Documents | None, kind: Kind, settings: Settings) -> tuple[Blend, tuple[str, ...]]:
    """With the documents among its evidence where they can count, or else with the reason why not."""
    blend, profile = _blend_of(kind, settings), settings.profile
    if not documents and kind.is_prose and profile and profile.conditions.needs_documents:
        raise ScoringError("the profile was calibrated on answers with documents, and this call has none")
    if not documents or all(each.name != AUTO for each in settings.estimators):
        return blend, ()
    if not kind.is_prose:
        return blend, ("the documents were not checked, as the answer is not prose",)
    if settings.evidence is not None and GROUNDING not in settings.evidence:
        return blend, ("the documents were not checked, as the profile was calibrated without any",)
    return replace(blend, needs=blend.needs | {GROUNDING}), ()


def _skip_of(kind: Kind, settings: Settings, policy: Policy, trace: Trace) -> Skip | None:
    if settings.estimators[0] is BY_DOCUMENTS:
        # Open-ended work is judged too: whoever asks for this estimator wants nothing that the documents lack.
        kind = SMALL_TALK if kind.is_prose and asks_for_no_backing(trace) else PROSE if kind is OPEN_ENDED else kind
    elif not settings.is_auto:
        return None
    if policy.is_refusal is None and kind.is_prose and not trace.answer.was_cut_off:
        text = without_thoughts(trace.answer.text)
        # With refusals off, "I don't know" is one more reply that claims nothing.
        kind = SMALL_TALK if read(text).refuses and not was_asked_for_a_structure(trace) else kind
    if not kind.why_skipped or (policy.is_refusal and policy.is_refusal(without_thoughts(trace.answer.text))):
        return None
    return Skip(kind.why_skipped, kind)


def _policy_of(settings: Settings) -> Policy:
    return settings.policy.judging_all() if settings.is_auto else settings.policy


def _ask_when(settings: Settings, trace: Trace) -> bool | None:
    if not settings.when:
        return None
    try:
        said = settings.when(trace.model_copy(update={"samples": []}))
    except Exception as error:
        raise ScoringError(f"the when function raised {type(error).__name__}") from error
    return None if said is None else bool(said)
