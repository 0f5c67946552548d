"""From a confidence to a status and an action."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import NamedTuple

from sar_guard.core.records import Status
from sar_guard.policy.actions import Abstain, Action, Flag, Raise, Reroute, Review, Rewrite, checked_action
from sar_guard.policy.refusals import Refusals, recogniser

ANY_TOOL = "*"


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
    without_bands: Action = field(default_factory=Flag)
    """For an answer that one of the checks below rejects."""
    tool_calls: bool | Mapping[str, float | None] | None = None
    """None leaves it to the estimator, as does `refusals`."""
    refusals: Refusals | None = None
    is_refusal: Callable[[str], bool] | None = None

    @classmethod
    def build(
        cls,
        threshold: float | None,
        on_uncertain: Action | None,
        bands: Mapping[float, Action] | None,
        on_error: Action | None,
        *,
        tool_calls: bool | Mapping[str, float | None] | None = None,
        refusals: Refusals | None = None,
        is_enforced: bool = True,
    ) -> "Policy":
        if on_error is not None:
            checked_action("on_error", on_error)
        checks = cls(
            (),
            on_error,
            is_enforced,
            tool_calls=None if tool_calls is None else _checked_tool_calls(tool_calls),
            refusals=refusals,
            is_refusal=recogniser(False if refusals is None else refusals),
        )
        if bands is not None:
            if threshold is not None or on_uncertain is not None:
                raise ValueError("bands replaces threshold and on_uncertain; pass one or the other")
            if not isinstance(bands, Mapping) or not bands:
                raise ValueError("bands must map thresholds to actions, as in {0.3: Abstain(), 0.6: Flag()}")
            checked = [
                Band(_checked_threshold("a threshold in bands", level), checked_action("a band", action))
                for level, action in bands.items()
            ]
            return replace(checks, bands=tuple(sorted(checked, key=lambda band: band.threshold)))
        action = Flag() if on_uncertain is None else checked_action("on_uncertain", on_uncertain)
        if threshold is not None:
            return replace(checks, bands=(Band(_checked_threshold("threshold", threshold), action),))
        can_reject = checks.is_refusal or isinstance(tool_calls, Mapping)
        is_tried_out = not is_enforced and isinstance(action, Reroute) and action.in_shadow > 0
        if not isinstance(action, Flag) and not can_reject and not is_tried_out:
            raise ValueError("on_uncertain needs a threshold: without one, no answer is ever uncertain")
        return replace(checks, without_bands=action)

    def with_threshold(self, threshold: float) -> "Policy":
        if len(self.bands) > 1:
            raise ValueError("sar_threshold cannot be used with several bands: it would not say which one moves")
        return replace(self, bands=(Band(_checked_threshold("sar_threshold", threshold), self._lowest_action),))

    def judging_all(self) -> "Policy":
        """With tool calls and refusals judged, unless the user has said otherwise."""
        is_refusal = recogniser(True) if self.refusals is None else self.is_refusal
        return replace(self, tool_calls=True if self.tool_calls is None else self.tool_calls, is_refusal=is_refusal)

    def judging_every_tool(self) -> "Policy":
        return replace(self, tool_calls=True)

    def with_answer_tools(self, names: Sequence[str]) -> "Policy":
        """A call that stands for the answer's structure has the answer's threshold."""
        if not isinstance(self.tool_calls, Mapping):
            return self
        return replace(self, tool_calls={**self.tool_calls, **dict.fromkeys(names, self.threshold)})

    def for_tool(self, name: str) -> "Policy | None":
        """None if its calls are not scored."""
        if not isinstance(self.tool_calls, Mapping):
            return self if self.tool_calls else None
        threshold = self.tool_calls.get(name, self.tool_calls.get(ANY_TOOL))
        return None if threshold is None else replace(self, bands=(Band(threshold, self._lowest_action),))

    def swapping(self, swap: Callable[[Action], Action]) -> "Policy":
        bands = tuple(band._replace(action=swap(band.action)) for band in self.bands)
        on_error = self.on_error and swap(self.on_error)
        return replace(self, bands=bands, on_error=on_error, without_bands=swap(self.without_bands))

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
    def named_actions(self) -> list[Action]:
        named = [self.on_error or Flag(), self.without_bands, *(band.action for band in self.bands)]
        return named + [action.otherwise for action in named if isinstance(action, Rewrite)]

    @property
    def reroute_in_shadow(self) -> Reroute | None:
        """The one whose target shadow mode asks."""
        asked = [each for each in self.named_actions if isinstance(each, Reroute) and each.in_shadow]
        if self.is_enforced or not asked:
            return None
        if len({(id(each.runnable), each.model, each.in_shadow) for each in asked}) > 1:
            raise ValueError("only one Reroute can have in_shadow, since a record holds the answer of one target")
        return asked[0]

    @property
    def _actions(self) -> list[Action]:
        return self.named_actions if self.is_enforced else []

    @property
    def _lowest_action(self) -> Action:
        return self.bands[0].action if self.bands else self.without_bands

    def reject(self) -> Decision:
        """For an answer that is unfit whatever its confidence."""
        return Decision("uncertain", self._lowest_action, self.bands[0].threshold if self.bands else None)

    def decide(self, confidence: float | None) -> Decision:
        """A confidence of None, one that could not be computed, is below every threshold."""
        if confidence is None:
            return self.reject()._replace(
                status="failed", action=self.on_error or _without_rerouting(self._lowest_action)
            )
        for band in self.bands:
            if confidence < band.threshold:
                return Decision("uncertain", band.action, band.threshold)
        return Decision("confident" if self.bands else "scored", None, self.threshold)


def _without_rerouting(action: Action) -> Action:
    """A fault hits every call, and the other model may be paid for, or be no place for all the traffic."""
    if isinstance(action, Rewrite):
        return replace(action, otherwise=_without_rerouting(action.otherwise))
    return Abstain() if isinstance(action, Reroute) else action


def _checked_tool_calls(given: object) -> bool | Mapping[str, float | None]:
    if isinstance(given, bool):
        return given
    if not isinstance(given, Mapping) or not given or not all(isinstance(name, str) for name in given):
        raise TypeError('tool_calls must be True, or map names of tools to thresholds, as in {"send_money": 0.8}')
    return {
        name: None if level is None else _checked_threshold(f"the threshold of {name}", level)
        for name, level in given.items()
    }


def _checked_threshold(name: str, threshold: object) -> float:
    if isinstance(threshold, bool) or not isinstance(threshold, Real):
        raise TypeError(f"{name} must be a number from 0 to 1, not {threshold!r}")
    if not 0 <= float(threshold) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {threshold}")
    return float(threshold)
