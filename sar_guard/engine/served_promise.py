"""Holds a guard to a profile whose promise covers rerouted answers: they must come from the model that was measured."""

from collections.abc import Callable

from sar_guard.backends.target import Target
from sar_guard.engine.settings import Settings
from sar_guard.policy.actions import Abstain, Raise, Reroute, action_name

_GOAL = "max_served_error"


def covers_reroutes(settings: Settings) -> bool:
    return bool(settings.policy.is_enforced and settings.profile and _GOAL in settings.profile.goal)


def check_reroutes(settings: Settings, target_of: Callable[[Reroute], Target]) -> None:
    """For a guard that is to act. A target with no name yet is left to `other_model`."""
    if not settings.profile or not covers_reroutes(settings):
        return
    wanted = settings.profile.conditions.reroute_model
    for threshold, action in settings.policy.bands:
        withholds = threshold == settings.profile.abstain_below and isinstance(action, Abstain | Raise)
        if not withholds and not isinstance(action, Reroute):
            raise ValueError(
                f"the profile's promise counts on {repr(wanted) if wanted else 'another model'} to answer below the"
                f" threshold, but the action there is {action_name(action)}; pass on_uncertain=Reroute(that model)"
            )
    for action in settings.policy.named_actions:
        name = target_of(action).name if isinstance(action, Reroute) else None
        if name and (mismatch := other_model(settings, name)):
            raise ValueError(f"{mismatch}; reroute to that model, or calibrate again")


def other_model(settings: Settings, name: str | None) -> str | None:
    """Why the promise does not cover an answer of this model, if it does not."""
    wanted = settings.profile.conditions.reroute_model if settings.profile and covers_reroutes(settings) else None
    if wanted is None or name == wanted:
        return None
    found = "a model with no known name" if name is None else f"{name!r:.100}"
    return f"the reroute goes to {found}, but the profile's promise holds for the answers of {wanted!r:.100}"
