"""Shadow mode gathers all the evidence, whereas a guard with a profile stops early. This replays those stops."""

from typing import Any

from sar_guard.core.evidence import SECOND_OPINION
from sar_guard.policy.profile import Profile
from sar_guard.scoring.early_stopping import Guess, settles
from sar_guard.telemetry.log_reader import NotAVerdictError


def as_under(profile: Profile, record: Any) -> Any:
    """The record, with the confidence at which a guard with this profile would have stopped."""
    if not isinstance(record, dict) or not record.get("stages") or record.get("estimator") != profile.estimator:
        return record
    try:
        stages = [Guess(*map(float, each)) for each in record["stages"]]
    except (OverflowError, TypeError, ValueError):
        raise NotAVerdictError("its stages cannot be read") from None
    conditions = profile.conditions
    if not conditions.adaptive:  # Such a guard still does without a second opinion where it can.
        stages = stages[-1:] if SECOND_OPINION in (conditions.evidence or ()) else []
    own = [each for each in (profile.threshold, profile.abstain_below) if each is not None]
    thresholds = own if conditions.stops_for is None else conditions.stops_for
    stop = next((each for each in stages if settles(each.low, each.high, thresholds)), None)
    return record | {"confidence": stop.confidence} if stop else record
