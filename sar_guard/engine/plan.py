"""`plan` alone picks a reply's kind and the score that decides. Live calls and stored traces all go through it."""

from dataclasses import dataclass, replace
from functools import cached_property

from sar_guard.core.backend import SAMPLE_TOKENS, Request
from sar_guard.core.errors import ScoringError
from sar_guard.core.records import Trace
from sar_guard.engine.settings import Settings
from sar_guard.policy.actions import Abstain, Clarify, Consensus, Flag, Mark, Raise, Trim
from sar_guard.policy.bands import Policy
from sar_guard.policy.profile import Profile
from sar_guard.scoring import early_stopping
from sar_guard.scoring.combiner import Combiner
from sar_guard.scoring.kinds import KINDS, TEXT, TOOL_CALL, Kind, Preferences, Skip, was_asked_for_a_structure
from sar_guard.signals.fields import answer_tools
from sar_guard.signals.registry import inputs_of
from sar_guard.signals.signal import Input

_LONG_SAMPLE_TOKENS = 1024  # What a sample does not reach, it cannot support.
_UNCERTIFIED = (
    "this profile may have been certified on another score than it names, so it does not hold for an answer under"
    " a schema; calibrate again"
)


@dataclass(frozen=True)
class Plan:
    """How one reply is judged."""

    settings: Settings
    kind: Kind
    combiners: tuple[Combiner, ...]
    policy: Policy
    profile: Profile | None
    """None where the settings' profile says nothing of this reply."""

    @property
    def decider(self) -> Combiner:
        return self.combiners[0]

    @cached_property
    def signals(self) -> frozenset[str]:
        """Those without which there is no score."""
        return frozenset(need for combiner in self.combiners for need in combiner.needs)

    @cached_property
    def checks_documents(self) -> bool:
        return self.kind.is_prose and self.policy.grounding_threshold is not None

    @cached_property
    def required(self) -> frozenset[Input]:
        return inputs_of(self.signals | {"grounding"} if self.checks_documents else self.signals)

    @cached_property
    def explaining(self) -> frozenset[str]:
        """A score that weighs words with no model is explained in its own terms."""
        by_model = Input.SIMILARITY_MODEL in self.required or "answer_tokens" not in self.signals
        names = {"samples", "answer_relevance" if by_model else "answer_word_relevance"}
        return frozenset(names if self.settings.explain else ())

    @cached_property
    def wanted(self) -> frozenset[Input]:
        return self.required | inputs_of(self.explaining)

    @property
    def needs_logprobs(self) -> bool:
        return not self.required.isdisjoint({Input.SAMPLE_LOGPROBS, Input.ANSWER_LOGPROBS})

    @property
    def wants_answer_logprobs(self) -> bool:
        return Input.ANSWER_LOGPROBS in self.wanted or self.stops_early

    @property
    def stops_early(self) -> bool:
        return self.settings.adaptive and self.decider.name in early_stopping.RULES

    @cached_property
    def request(self) -> Request:
        """Samples may be under way before the kind is known, so only their count depends on it."""
        settings = self.settings
        return Request(
            count=settings.samples if Input.SAMPLES in self.wanted else 0,
            temperature=settings.temperature,
            max_tokens=settings.max_sample_tokens,
            logprobs=any(Input.SAMPLE_LOGPROBS in each.inputs for each in settings.estimators),
            default_tokens=_LONG_SAMPLE_TOKENS
            if any("sentences" in each.needs for each in settings.estimators)
            else SAMPLE_TOKENS,
            reads_tool_calls=bool(_policy_of(settings).tool_calls),
        )


def plan(settings: Settings, trace: Trace) -> Plan | Skip:
    """It reads the answer's text and tool calls, and the form that was asked for, and no token or sample."""
    policy, profile = _policy_of(settings), settings.profile
    judges_tool = (lambda name: policy.for_tool(name) is not None) if policy.tool_calls else None
    preferences = Preferences(
        settings.estimators, settings.is_pinned or profile is not None, settings.adaptive, judges_tool
    )
    kind = next(kind for kind in KINDS if kind.matches(trace, preferences))
    if isinstance(combiners := kind.combiners(trace, preferences), Skip):
        return combiners
    if kind is TOOL_CALL and settings.policy.tool_calls:  # Their thresholds are then the user's own.
        policy, profile = policy.with_answer_tools(answer_tools(trace)), None
    if profile and was_asked_for_a_structure(trace) and not holds_for_structures(profile, combiners[0]):
        raise ScoringError(_UNCERTIFIED)
    return Plan(settings, kind, combiners, policy, profile)


def plan_for_text(settings: Settings) -> Plan:
    """What a call is prepared for, before its reply is there."""
    return Plan(settings, TEXT, settings.estimators, _policy_of(settings), settings.profile)


def check_actions(planned: Plan) -> None:
    """That each action will have what it works on. A reply of another kind gets the action's `otherwise`."""
    settings, policy = planned.settings, planned.policy
    by_sentence = planned.decider.parts == "sentences"
    if settings.adaptive and not policy.bands:
        raise ValueError("adaptive needs a threshold: it stops when the answer is far from one")
    for action in policy.named_actions:
        name = type(action).__name__
        if isinstance(action, Trim | Mark) and not by_sentence and not policy.grounding_threshold:
            raise ValueError(f'{name}() needs estimator="sentences", or a grounding_threshold')
        if isinstance(action, Clarify | Consensus) and (settings.adaptive or not planned.request.count):
            raise ValueError(f"{name}() needs all the samples, so neither adaptive nor an estimator that draws none")
    if not settings.stream_sentences:
        return
    if not by_sentence or len(planned.combiners) > 1 or len(policy.bands) > 1:
        raise ValueError('stream_sentences needs estimator="sentences" or "sentence_nll" alone, and one threshold')
    if not all(isinstance(each, Trim | Mark | Abstain | Raise | Flag) for each in policy.named_actions):
        raise ValueError(
            "stream_sentences needs Trim, Mark, Abstain or Raise: no other action can follow a half answer"
        )


def _policy_of(settings: Settings) -> Policy:
    """To name the estimator for tool calls is to ask that they be judged."""
    policy = settings.policy
    is_implied = settings.estimators[0].parts == "tool_calls" and not policy.tool_calls
    return replace(policy, tool_calls=True) if is_implied else policy


def holds_for_structures(profile: Profile, decider: Combiner) -> bool:
    """Else `calibrate` may have let the fields' score decide, and written the decider's name over it."""
    return profile.holds_for_structures or decider.parts == "fields" or not decider.is_built_in
