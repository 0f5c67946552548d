"""The settings that one call runs under, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

from sar_guard.core.evidence import (
    FOR_EXPLANATION,
    NEED_ANSWER_LOGPROBS,
    NEED_SAMPLE_LOGPROBS,
    NEED_SAMPLES,
    Need,
)
from sar_guard.core.limits import MAX_SAMPLES, MAX_TEXT_TOKENS, MIN_SAMPLES
from sar_guard.policy.actions import Abstain, Clarify, Consensus, Flag, Mark, Raise, Trim
from sar_guard.policy.bands import Policy
from sar_guard.scoring.estimators import BY_PARTS, Estimator, find_estimator

CALL_KEYS = ("sar_threshold", "sar_estimator", "sar_samples")


@dataclass(frozen=True)
class Settings:
    policy: Policy
    estimators: tuple[Estimator, ...]
    """The first one decides."""
    samples: int
    temperature: float
    max_sample_tokens: int | None
    timeout: float
    explain: bool
    adaptive: bool = False
    stream_sentences: bool = False

    def __post_init__(self) -> None:
        check_count("samples", self.samples, MIN_SAMPLES, MAX_SAMPLES)
        if self.max_sample_tokens is not None:
            check_count("max_sample_tokens", self.max_sample_tokens, 1, MAX_TEXT_TOKENS)
        _check_positive("temperature", self.temperature)
        _check_positive("timeout", self.timeout)
        for name in ("explain", "adaptive", "stream_sentences"):
            if not isinstance(value := getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {value!r}")
        if self.adaptive and not self.policy.bands:
            raise ValueError("adaptive needs a threshold: it stops when the answer is far from one")
        if self.adaptive and not self.estimators[0].is_built_in:
            raise ValueError(f"adaptive can forecast built-in estimators only, not {self.estimators[0].name!r}")

    def check_actions(self) -> None:
        """That each action will have what it works on."""
        actions, decider = self.policy.named_actions, self.estimators[0]
        by_sentence = decider.is_by_parts and "sentences" in decider.needs
        for action in actions:
            name = type(action).__name__
            if isinstance(action, Trim | Mark) and not by_sentence and not self.policy.grounding_threshold:
                raise ValueError(f'{name}() needs estimator="sentences", or a grounding_threshold')
            if isinstance(action, Clarify | Consensus) and (self.adaptive or not self.wanted & NEED_SAMPLES):
                raise ValueError(
                    f"{name}() needs all the samples, so neither adaptive nor an estimator that draws none"
                )
        if self.stream_sentences and (not by_sentence or len(self.estimators) > 1 or len(self.policy.bands) > 1):
            raise ValueError('stream_sentences needs estimator="sentences" or "sentence_nll" alone, and one threshold')
        if self.stream_sentences and not all(
            isinstance(each, Trim | Mark | Abstain | Raise | Flag) for each in actions
        ):
            raise ValueError(
                "stream_sentences needs Trim, Mark, Abstain or Raise: no other action can follow a half answer"
            )

    def by_parts(self, kind: str, *, decides: bool) -> "Settings":
        """With `fields` or `tool_calls` beside the estimators, on the evidence that those bring."""
        estimator, named = BY_PARTS[kind], self.estimators[0]
        if not self.needs_sample_logprobs:
            brought: set[Need] = {"samples"} if decides or self.required & NEED_SAMPLES else set()
            brought |= {"answer_logprobs"} if self.needs_answer_logprobs else set()
            # It is on another scale, so it has another name.
            estimator = replace(estimator, name=f"{kind}:{named.name}", needs=estimator.needs - {"logprobs"} | brought)
        others = [each for each in self.estimators if kind == "fields" and (not each.is_by_parts or not decides)]
        if decides:
            return replace(self, estimators=(estimator, *others), adaptive=False)
        return self if self.adaptive or named.is_by_parts else replace(self, estimators=(*others, estimator))

    def for_call(self, configurable: Mapping[str, Any]) -> "Settings":
        settings = self
        if (threshold := configurable.get("sar_threshold")) is not None:
            settings = replace(settings, policy=self.policy.with_threshold(threshold))
        if (name := configurable.get("sar_estimator")) is not None:
            others = (estimator for estimator in self.estimators[1:] if estimator.name != name)
            settings = replace(settings, estimators=(find_estimator(name), *others))
        if (samples := configurable.get("sar_samples")) is not None:
            check_count("sar_samples", samples, MIN_SAMPLES, MAX_SAMPLES)
            settings = replace(settings, samples=samples)
        return settings

    @cached_property
    def required(self) -> frozenset[Need]:
        """The evidence without which there is no score."""
        return frozenset(need for estimator in self.estimators for need in estimator.needs)

    @cached_property
    def wanted(self) -> frozenset[Need]:
        return self.required | FOR_EXPLANATION if self.explain else self.required

    @cached_property
    def needs_sample_logprobs(self) -> bool:
        return bool(self.required & NEED_SAMPLE_LOGPROBS)

    @cached_property
    def needs_answer_logprobs(self) -> bool:
        return bool(self.required & NEED_ANSWER_LOGPROBS)

    @cached_property
    def needs_logprobs(self) -> bool:
        return self.needs_sample_logprobs or self.needs_answer_logprobs

    @cached_property
    def wants_answer_logprobs(self) -> bool:
        return bool(self.wanted & NEED_ANSWER_LOGPROBS) or self.stops_early

    @cached_property
    def stops_early(self) -> bool:
        """An estimator that reads no samples has nothing to forecast."""
        return self.adaptive and bool(self.estimators[0].needs & NEED_SAMPLES)


def find_estimators(names: str | Sequence[str]) -> tuple[Estimator, ...]:
    if isinstance(names, str) or not isinstance(names, Sequence):
        names = [names]
    if not names:
        raise ValueError("estimator must name at least one estimator")
    return tuple(dict.fromkeys(map(find_estimator, names)))


def check_count(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")


def _check_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < float("inf"):
        raise ValueError(f"{name} must be above 0 and finite, not {value}")
