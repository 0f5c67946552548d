"""Where a guard's verdicts go: to the watch for drift, and to the sinks."""

from collections.abc import Callable
from dataclasses import replace

from sar_guard.core.errors import logger
from sar_guard.core.records import Conditions, Record, Verdict
from sar_guard.policy.profile import Profile
from sar_guard.policy.spread import length_of
from sar_guard.telemetry.origin import Origin
from sar_guard.telemetry.sinks import Sinks


class Reporter:
    def __init__(self, sinks: Sinks, profile: Profile | None, *, in_shadow: bool) -> None:
        self.sinks, self._in_shadow = sinks, in_shadow
        self._watch = None
        if profile:
            from sar_guard.telemetry.drift import DriftWatch  # Only a profile needs it.

            self._watch = DriftWatch(profile.spread)

    def send(self, verdict: Verdict, origin: Origin, conditions: Callable[[], Conditions]) -> None:
        self.announce(verdict, origin)
        self.log(verdict, origin, conditions)

    def send_decision(self, decision: Verdict, origin: Origin) -> None:
        """A reviewer's. The origin's texts are those that the person let through. It may block."""
        self.sinks.send_verdict(decision)
        self.sinks.send_record(lambda: origin.record(decision), origin.context())

    def announce(self, verdict: Verdict, origin: Origin) -> None:
        """To the watch, and to the sinks that take the verdict alone. These may block."""
        watch = self._watch
        is_on_the_scale = origin.is_under_profile and verdict.score is not None  # A refusal has no score.
        confidence, length = verdict.confidence, origin.draft_length or length_of(verdict.sentences)
        if watch and is_on_the_scale and confidence is not None and watch.see(confidence, verdict.kind, length):
            logger.warning("sar-guard: confidence has drifted from the profile's, so its promise may no longer hold")
        self.sinks.send_verdict(verdict)

    def log(self, verdict: Verdict, origin: Origin, conditions: Callable[[], Conditions]) -> None:
        """To the sinks that take a record. It never blocks."""
        drift = self._watch.is_drifting if self._watch else None
        was_served = self._in_shadow or verdict.action in ("pass", "flag", "mark")

        def record() -> Record:
            told = origin if was_served else replace(origin, answer=None, tool_calls=None)
            made = told.record(verdict, conditions(), shadow=self._in_shadow, drift=drift)
            return made if was_served else made.model_copy(update={"explanation": None})

        self.sinks.send_record(record, origin.context())
