"""From a confidence to a status and an action."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

from sar_guard.policy.actions import Action, Flag, Raise, Review, checked_action
from sar_guard.records import Status


class Band(NamedTuple):
    threshold: float
    action: Action


class Decision(NamedTuple):
    status: Status
    action: Action | None
    threshold: float | None


@dataclass(frozen=True)
class Policy:
    bands: tuple[Band, ...]
    """Lowest threshold first. With none, the guard only scores."""
    on_error: Action | None
    is_enforced: bool = True
    """In shadow mode the actions are named, and not carried out."""

    @classmethod
    def build(
        cls,
        threshold: float | None,
        on_uncertain: Action | None,
        bands: Mapping[float, Action] | None,
        on_error: Action | None,
    ) -> "Policy":
        if on_error is not None:
            checked_action("on_error", on_error)
        if bands is not None:
            if threshold is not None or on_uncertain is not None:
                raise ValueError("bands replaces threshold and on_uncertain; pass one or the other")
            if not isinstance(bands, Mapping) or not bands:
                raise ValueError("bands must map thresholds to actions, as in {0.3: Abstain(), 0.6: Flag()}")
            checked = [
                Band(_checked_threshold("a threshold in bands", level), checked_action("a band", action))
                for level, action in bands.items()
            ]
            return cls(tuple(sorted(checked, key=lambda band: band.threshold)), on_error)
        action = Flag() if on_uncertain is None else checked_action("on_uncertain", on_uncertain)
        if threshold is not None:
            return cls((Band(_checked_threshold("threshold", threshold), action),), on_error)
        if not isinstance(action, Flag):
            raise ValueError("on_uncertain needs a threshold: without one, no answer is ever uncertain")
        return cls((), on_error)

    def with_threshold(self, threshold: float) -> "Policy":
        if len(self.bands) > 1:
            raise ValueError("sar_threshold cannot be used with several bands: it would not say which one moves")
        action = self.bands[0].action if self.bands else Flag()
        return replace(self, bands=(Band(_checked_threshold("sar_threshold", threshold), action),))

    def swapping(self, swap: Callable[[Action], Action]) -> "Policy":
        bands = tuple(band._replace(action=swap(band.action)) for band in self.bands)
        return replace(self, bands=bands, on_error=self.on_error and swap(self.on_error))

    @property
    def threshold(self) -> float | None:
        """The confidence from which an answer passes."""
        return self.bands[-1].threshold if self.bands else None

    @property
    def can_block(self) -> bool:
        return not all(isinstance(action, Flag) for action in self._actions)

    @property
    def fails_closed(self) -> bool:
        return self.is_enforced and not isinstance(self.decide(None).action, Flag)

    @property
    def can_raise(self) -> bool:
        return any(isinstance(action, Raise) for action in self._actions)

    @property
    def can_review(self) -> bool:
        return any(isinstance(action, Review) for action in self._actions)

    @property
    def _actions(self) -> list[Action]:
        return [self.on_error or Flag(), *(band.action for band in self.bands)] if self.is_enforced else []

    def decide(self, confidence: float | None) -> Decision:
        """A confidence of None, one that could not be computed, is below every threshold."""
        if confidence is None:
            threshold, action = self.bands[0] if self.bands else (None, Flag())
            return Decision("failed", self.on_error or action, threshold)
        for band in self.bands:
            if confidence < band.threshold:
                return Decision("uncertain", band.action, band.threshold)
        return Decision("confident" if self.bands else "scored", None, self.threshold)


def _checked_threshold(name: str, threshold: object) -> float:
    if isinstance(threshold, bool) or not isinstance(threshold, Real):
        raise TypeError(f"{name} must be a number from 0 to 1, not {threshold!r}")
    if not 0 <= float(threshold) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {threshold}")
    return float(threshold)
