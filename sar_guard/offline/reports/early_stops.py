"""Shadow mode gathers all the evidence, whereas a guard with a profile stops early. This replays those stops."""

from typing import Any

from sar_guard.policy.profile import Profile
from sar_guard.scoring.early_stopping import settles, stages_in, stops_if_not_adaptive
from sar_guard.telemetry.log_reader import NotAVerdictError


def as_under(profile: Profile, record: Any) -> Any:
    """The record, with the confidence at which a guard with this profile would have stopped."""
    if not isinstance(record, dict) or not record.get("stages") or record.get("estimator") != profile.estimator:
        return record
    try:
        stages = stages_in(record)
    except (OverflowError, TypeError, ValueError):
        raise NotAVerdictError("its stages cannot be read") from None
    conditions = profile.conditions
    stops = stages if conditions.adaptive else stops_if_not_adaptive(stages, conditions.evidence or ())
    own = [each for each in (profile.threshold, profile.abstain_below) if each is not None]
    thresholds = own if conditions.stops_for is None else conditions.stops_for
    stop = next((each for each in stops if settles(each.low, each.high, thresholds)), None)
    return record | {"confidence": stop.confidence} if stop else record
