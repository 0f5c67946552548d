"""The settings that one call runs under, checked."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

from sar_guard.core.limits import MAX_SAMPLES, MAX_TEXT_TOKENS, MIN_SAMPLES, check_count
from sar_guard.core.records import Trace
from sar_guard.policy.bands import Policy
from sar_guard.policy.profile import Profile
from sar_guard.scoring.blend import AUTO
from sar_guard.scoring.combiner import Combiner
from sar_guard.scoring.estimators import find_estimator
from sar_guard.scoring.weights import BUILT_IN, Weights
from sar_guard.signals.signal import Input

CALL_KEYS = ("sar_threshold", "sar_estimator", "sar_samples")


@dataclass(frozen=True)
class Settings:
    policy: Policy
    estimators: tuple[Combiner, ...]
    """As the user named them. `plan` says which one decides."""
    samples: int
    temperature: float
    max_sample_tokens: int | None
    timeout: float
    explain: bool
    adaptive: bool | Literal["auto"] = False
    stream_sentences: bool = False
    profile: Profile | None = None
    when: Callable[[Trace], object] | None = None
    answer: Callable[[str], object] | None = None
    has_own_timeout: bool = True
    """Else it grows for an answer that took long."""
    evidence: frozenset[str] | None = None
    """What `sar_auto` may use beside the samples and the log-probabilities. None is all that can be had."""
    needs_its_evidence: bool = False
    """Else it does without what is missing."""
    weights: Weights = BUILT_IN
    stops_for: tuple[float, ...] | None = None
    """The thresholds that a confidence must be far from, to stop early. None is the policy's."""
    keeps_stages: bool = False
    """Go through every stage even where none can be the last, so that `calibrate` can try any threshold."""

    def __post_init__(self) -> None:
        self._check_samples("samples", self.samples)
        for name in ("when", "answer"):
            function = getattr(self, name)
            if function is not None and (not callable(function) or inspect.iscoroutinefunction(function)):
                raise TypeError(f"{name} must be a plain function of one argument, not {function!r:.100}")
        if self.max_sample_tokens is not None:
            check_count("max_sample_tokens", self.max_sample_tokens, 1, MAX_TEXT_TOKENS)
        _check_positive("temperature", self.temperature)
        _check_positive("timeout", self.timeout)
        for name in ("explain", "adaptive", "stream_sentences"):
            if not isinstance(value := getattr(self, name), bool) and (name, value) != ("adaptive", "auto"):
                raise TypeError(f"{name} must be True or False, not {value!r}")
        if self.adaptive is True and not self.estimators[0].is_built_in:
            raise ValueError(f"adaptive can forecast built-in estimators only, not {self.estimators[0].name!r}")

    @property
    def is_auto(self) -> bool:
        return self.estimators[0].name == AUTO

    @property
    def reads_documents(self) -> bool:
        return any(Input.CHECKER in each.inputs for each in self.estimators)

    @property
    def functions(self) -> list[str] | None:
        own = [name for name in ("when", "answer") if getattr(self, name)]
        if self.is_auto and self.policy.refusals not in (None, True):
            own.append("refusals=False" if self.policy.refusals is False else "refusals")
        return own or None

    def _check_samples(self, name: str, count: object) -> None:
        needing = [each.name for each in self.estimators if Input.SAMPLES in each.inputs - each.welcomes]
        if type(count) is not int or count != 0:
            check_count(name, count, MIN_SAMPLES, MAX_SAMPLES)
        elif needing:
            raise ValueError(
                f"{name} must be from {MIN_SAMPLES} to {MAX_SAMPLES}, not 0, since {needing[0]} needs them"
            )

    def for_call(self, configurable: Mapping[str, Any]) -> "Settings":
        if self.profile and (given := [key for key in CALL_KEYS if configurable.get(key) is not None]):
            raise ValueError(
                f"{given[0]} cannot be used under a profile, whose promise holds for its own settings only"
            )
        settings = self
        if (threshold := configurable.get("sar_threshold")) is not None:
            settings = replace(settings, policy=self.policy.with_threshold(threshold))
        if (name := configurable.get("sar_estimator")) is not None:
            others = (estimator for estimator in self.estimators[1:] if estimator.name != name)
            settings = replace(settings, estimators=(find_estimator(name), *others))
        if (samples := configurable.get("sar_samples")) is not None:
            settings._check_samples("sar_samples", samples)
            settings = replace(settings, samples=samples)
        return settings


def find_estimators(names: str | Sequence[str]) -> tuple[Combiner, ...]:
    if isinstance(names, str) or not isinstance(names, Sequence):
        names = [names]
    if not names:
        raise ValueError("estimator must name at least one estimator")
    return tuple(dict.fromkeys(map(find_estimator, names)))


def _check_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < float(value) < float("inf"):
        raise ValueError(f"{name} must be above 0 and finite, not {value}")
