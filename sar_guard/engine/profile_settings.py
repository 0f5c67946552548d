"""A guard's settings under a profile: each is taken from it, and one that is given must agree with it."""

import os
from collections.abc import Mapping
from typing import Any

from sar_guard.backends.client import SecondModel
from sar_guard.core.evidence import FURTHER_EVIDENCE, SECOND_OPINION
from sar_guard.core.records import SCORING_RULES
from sar_guard.core.urls import is_url
from sar_guard.models.loading import DEFAULT_STANCE
from sar_guard.models.similarity.registry import CUSTOM, LazyModel
from sar_guard.policy.actions import Abstain, Action, Flag
from sar_guard.policy.profile import Profile
from sar_guard.scoring.blend import BLEND_VERSION
from sar_guard.scoring.estimators import find_estimator
from sar_guard.scoring.weights import BUILT_IN


def opened(profile: object) -> Profile:
    if not isinstance(profile, Profile | str | os.PathLike):
        raise TypeError(f"profile must be a path or a Profile, not {profile!r:.100}")
    found = profile if isinstance(profile, Profile) else Profile.load(profile)
    refuse_mismatch(found, scoring_rules=SCORING_RULES, blend=BLEND_VERSION)
    find_estimator(found.estimator)
    return found


def refuse_mismatch(profile: Profile, **given: object) -> None:
    if mismatch := profile.mismatch(**given):
        raise ValueError(mismatch)


def check_functions(profile: Profile, functions: list[str] | None) -> None:
    """Which replies are judged, and by which part, is what the promise is about."""
    if functions != profile.conditions.functions:
        own, given = (
            " and ".join(names or ["no when, answer or refusals of its own"])
            for names in (profile.conditions.functions, functions)
        )
        raise ValueError(f"the profile was calibrated with {own}, but the guard has {given}; give both the same")


def settings_of(profile: Profile, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` has None for what the user left out."""
    conditions, estimator = profile.conditions, given["estimator"]
    if given["adaptive"] is True and conditions.adaptive == "auto":  # It stops early, in the way that was certified.
        given = {**given, "adaptive": None}
    named = dict(given, estimator=estimator[0] if isinstance(estimator, list | tuple) and estimator else estimator)
    for keyword in ("similarity", "entailment"):
        if is_url(given[keyword]):
            named[keyword] = None  # The service's model is compared once it is known.
        elif given[keyword] is not None:
            named[keyword] = LazyModel(keyword, given[keyword], "auto", "auto").name
        elif (name := getattr(conditions, keyword) or "").startswith(CUSTOM):
            raise ValueError(f"the profile was calibrated with a {keyword} of your own ({name}); pass it as {keyword}=")
    refuse_mismatch(profile, **named)
    if conditions.samples and conditions.max_sample_tokens is None and given["max_sample_tokens"] is not None:
        raise ValueError("max_sample_tokens is set, but the profile was calibrated without it")
    own = {"estimator": profile.estimator, **dict(conditions)}
    if conditions.stance not in (None, DEFAULT_STANCE, conditions.similarity) and not is_url(given["entailment"]):
        own["entailment"] = None if str(conditions.stance).startswith(CUSTOM) else conditions.stance
    elif conditions.checker not in (None, DEFAULT_STANCE) and not str(conditions.checker).startswith(CUSTOM):
        own["entailment"] = conditions.checker
    return {name: own[name] if value is None else value for name, value in given.items()}


def evidence_of(profile: Profile, second: SecondModel | None) -> dict[str, Any]:
    """The settings that hold `sar_auto` to the procedure that was certified."""
    conditions = profile.conditions
    if unknown := set(conditions.evidence or ()) - set(FURTHER_EVIDENCE):
        raise ValueError(f"the profile was calibrated with the evidence {min(unknown)!r:.40}, which this release lacks")
    if second and SECOND_OPINION not in (conditions.evidence or ()):
        raise ValueError("second_opinion is set, but the profile was calibrated without one")
    refuse_mismatch(profile, second_opinion=second and second.name)
    return {
        "evidence": frozenset(conditions.evidence or ()),
        "needs_its_evidence": True,
        "weights": profile.weights or BUILT_IN,
        "stops_for": None if conditions.stops_for is None else tuple(conditions.stops_for),
    }


def bands_of(
    profile: Profile, threshold: float | None, on_uncertain: Action | None, bands: Mapping[float, Action] | None
) -> Mapping[float, Action]:
    """Of two bands, `on_uncertain` acts in the upper. Unless it only flags, the guard abstains in the lower."""
    action = Flag() if on_uncertain is None else on_uncertain
    own = {profile.threshold: action}
    if profile.abstain_below is not None:
        own[profile.abstain_below] = Flag() if isinstance(action, Flag) else Abstain()
    if threshold is not None and threshold != profile.threshold:
        raise ValueError(f"threshold is {threshold!r}, but the profile's is {profile.threshold}; leave it out")
    if bands is not None and (on_uncertain is not None or not isinstance(bands, Mapping) or set(bands) != set(own)):
        raise ValueError(f"under this profile, bands replaces on_uncertain and must have the thresholds {sorted(own)}")
    return own if bands is None else bands
