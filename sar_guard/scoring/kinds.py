"""The kinds of reply, and which combiners judge each."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from sar_guard.core.records import Trace
from sar_guard.scoring.combiner import Combiner
from sar_guard.scoring.weakest_part import weakest_field
from sar_guard.signals.fields import answer_tools, is_structure
from sar_guard.signals.signal import Input


class Preferences(NamedTuple):
    """What the user's settings say of scoring."""

    named: tuple[Combiner, ...]
    is_pinned: bool
    """The first of `named` is what a profile certifies, so nothing may decide in its place."""
    adaptive: bool
    judges_tool: Callable[[str], bool] | None
    """None if no tool's calls are judged."""


class Skip(NamedTuple):
    reason: str


class Kind(Protocol):
    name: str
    is_prose: bool
    """Only prose is checked for a refusal, and against documents."""

    def matches(self, trace: Trace, preferences: Preferences) -> bool: ...

    def combiners(self, trace: Trace, preferences: Preferences) -> tuple[Combiner, ...] | Skip:
        """The first one decides."""


class ToolCall:
    name, is_prose = "tool_call", False

    def matches(self, trace: Trace, preferences: Preferences) -> bool:
        """Beside a call that stands for the answer, one that is not judged leaves the turn a structure."""
        return 0 < len(_to_run(trace)) == len(trace.answer.calls) or self._is_judged(trace, preferences)

    def combiners(self, trace: Trace, preferences: Preferences) -> tuple[Combiner, ...] | Skip:
        if not self._is_judged(trace, preferences):
            why = "that has no threshold in tool_calls" if preferences.judges_tool else "and tool_calls is not set"
            return Skip(f"the turn calls a tool, {why}, so it was not scored")
        first = preferences.named[0]
        return (first if first.parts == "tool_calls" else weakest_field("tool_calls", first),)

    def _is_judged(self, trace: Trace, preferences: Preferences) -> bool:
        return preferences.judges_tool is not None and any(map(preferences.judges_tool, _to_run(trace)))


class Structure:
    name, is_prose = "structure", False

    def matches(self, trace: Trace, preferences: Preferences) -> bool:
        is_expected = was_asked_for_a_structure(trace) or preferences.named[0].parts == "fields"
        return is_expected and is_structure(trace.answer)

    def combiners(self, trace: Trace, preferences: Preferences) -> tuple[Combiner, ...]:
        """Fields decide, unless a profile's estimator or one of the user's own is to."""
        named, first = preferences.named, preferences.named[0]
        if first.parts == "fields":
            return named
        if first.is_built_in and not preferences.is_pinned:
            return (weakest_field("fields", first), *(each for each in named if not each.parts))
        if preferences.adaptive or any(each.parts for each in named):
            return named
        return (*named, weakest_field("fields", first, draws_samples=Input.SAMPLES in first.inputs))


class Text:
    name, is_prose = "text", True

    def matches(self, trace: Trace, preferences: Preferences) -> bool:
        return True

    def combiners(self, trace: Trace, preferences: Preferences) -> tuple[Combiner, ...]:
        return preferences.named


TEXT, STRUCTURE, TOOL_CALL = Text(), Structure(), ToolCall()
KINDS: tuple[Kind, ...] = (TOOL_CALL, STRUCTURE, TEXT)
"""The first that matches counts."""


def was_asked_for_a_structure(trace: Trace) -> bool:
    return isinstance(trace.extra("schema"), Mapping) or bool(answer_tools(trace))


def _to_run(trace: Trace) -> list[str]:
    never_run = answer_tools(trace)
    return [name for call in trace.answer.calls if (name := str(call["name"])) not in never_run]
