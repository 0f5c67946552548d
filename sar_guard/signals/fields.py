"""Compares a structure, or a turn's tool calls, with the samples' own, value by value."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import Part, Support
from sar_guard.core.excerpts import excerpt
from sar_guard.core.json_text import is_json
from sar_guard.core.records import Generation, Trace
from sar_guard.core.waiting import stop_if_abandoned
from sar_guard.signals.claims import measured
from sar_guard.signals.signal import Models, signal
from sar_guard.signals.stances import Stances
from sar_guard.signals.structure import values
from sar_guard.signals.structure.json_tree import Tree, Value, read_json
from sar_guard.signals.structure.schema import Shape
from sar_guard.signals.structure.written_calls import Call, read_calls, text_beside
from sar_guard.signals.text.claims import read
from sar_guard.signals.text.narration import is_narration
from sar_guard.signals.text.token_spans import TokenSpans

_MOVED = 0.5  # The order of a list may matter, or may not.
_FARTHEST_MOVE = 8  # Keeps the cost of a long list linear.


class _Other(NamedTuple):
    """What one sample has in the place that is being compared."""

    tree: Tree | None
    weight: float = 1.0


def is_structure(generation: Generation) -> bool:
    calls = generation.calls
    return all(isinstance(call.get("args", {}), Mapping) for call in calls) if calls else is_json(generation.text)


def answer_tools(trace: Trace) -> list[str]:
    """The tools that only stand for the answer's structure, and are never run."""
    return [str(name) for name in listed] if isinstance(listed := trace.extra("answer_tools"), list) else []


@signal()
def fields(trace: Trace, models: Models) -> list[Part]:
    """From whichever samples and log-probabilities the trace has."""
    if not is_structure(trace.answer):
        raise ScoringError("answer.text: the answer is not a JSON object or list")
    tools, called = _tools(trace), [call["name"] for call in trace.answer.calls]
    name = next(filter((answer_tools(trace) or tools).__contains__, called), called[0]) if called else None
    own, *others = (_structure(generation, name) for generation in [trace.answer, *trace.samples])
    assert own is not None
    schema = tools.get(name) if name else trace.extra("schema")
    walk = _Walk(trace, None, Stances(models.stance, trace.question))
    found = list(walk.fields("", own, list(map(_Other, others)), Shape(schema, prompt=_prompt(trace))))
    if own in ([], {}) and not called and trace.answer.logprobs:  # Its brackets are all that it says.
        surprise = TokenSpans(trace.answer).surprise(0, len(trace.answer.text))
        return [part._replace(surprise=surprise) for part in found]
    return found


@signal()
def tool_calls(trace: Trace, models: Models) -> list[Part]:
    """For each call, the choice of the tool and then its arguments. Calls that are made together have no order."""
    if not (own := read_calls(trace.answer)):
        raise ScoringError("answer.tool_calls: the answer calls no tool")
    tools, prompt = _tools(trace), _prompt(trace)
    # With no tool to choose, the model may write the arguments alone.
    has_no_choice = isinstance(trace.extra("tool_choice"), Mapping) or not (tools or own[0].name.end)
    found: list[Part] = []
    stances = Stances(models.stance, trace.question)
    left = [read_calls(sample) for sample in trace.samples]
    seen: Counter[object] = Counter()
    for number, call in enumerate(own, 1):
        if call.arguments is None:
            raise ScoringError("answer.tool_calls: a call's arguments are not JSON")
        name = str(call.name.value)
        path = name if name in tools or not tools else f"#{number}"
        path += f"[{seen[name]}]" if seen[name] else ""
        seen[name] += 1
        walk, shape = _Walk(trace, name, stances), Shape(tools.get(name), prompt=prompt)
        twins = [walk.take_closest(call, calls) for calls in left]
        choices = [name] if has_no_choice else [*tools]
        names = [_Other(twin and twin.name) for twin in twins]
        found += walk.fields(path, call.name, names, Shape({"enum": choices} if choices else {}))
        arguments = walk.fields(path, call.arguments, [_Other(twin and twin.arguments) for twin in twins], shape)
        found += [field for field in arguments if field.path != path]
    return found + _beside_the_calls(trace, models)


def _beside_the_calls(trace: Trace, models: Models) -> list[Part]:
    """The claims of the text that is served with them."""
    text, known = (
        text_beside(trace.answer),
        f"{trace.question} {json.dumps(trace.answer.calls, ensure_ascii=False, default=str)}",
    )
    if not (found := [claim for claim in read(text, "chat").claims if not is_narration(claim.plain, known)]):
        return []
    others = [text_beside(sample).strip() or sample.text for sample in trace.samples]
    answer = excerpt(trace.answer, text)[0].model_copy(update={"reasoning": trace.answer.extra("reasoning")})
    return measured(found, answer, others, trace.question, models)


class _Walk:
    def __init__(self, trace: Trace, tool: str | None, stances: Stances) -> None:
        self._own, self._tool, self._stances = TokenSpans(trace.answer), tool, stances

    def fields(self, path: str, own: Tree, others: Sequence[_Other], shape: Shape) -> Iterator[Part]:
        stop_if_abandoned()
        if isinstance(own, Value):
            yield self._value(path, own, others, shape)
        elif isinstance(own, dict):
            yield from self._object(path, own, others, shape)
        else:
            yield from self._list(path, own, others, shape)

    def take_closest(self, call: Call, calls: list[Call]) -> Call | None:
        twins = [other for other in calls if other.name.value == call.name.value]
        if twin := max(twins, key=lambda other: self._likeness(call.arguments, other.arguments), default=None):
            calls.remove(twin)
        return twin

    def _value(self, path: str, own: Value, others: Sequence[_Other], shape: Shape) -> Part:
        choices = [True, False] if isinstance(own.value, bool) and not shape.choices else shape.choices
        votes = [weight * self._vote(own, tree, bool(choices)) for tree, weight in others]
        surprise = values.surprise(own, self._own, choices) if self._own.has_logprobs else None
        if surprise is not None and math.isnan(surprise):
            raise ScoringError(f"{path}: the server gave no log-probabilities for this value")
        return Part(Support.of_votes(votes), surprise, path=path, tool=self._tool)

    def _vote(self, own: Value, other: Tree | None, is_choice: bool) -> float:
        """Free text, such as a query or a message, has many right wordings."""
        by_spelling = self._agreement(own, other, is_choice)
        if by_spelling < 1 and not is_choice and isinstance(other, Value) and values.are_free_text(own, other):
            return max(by_spelling, self._stances.between(str(other.value), str(own.value))())
        return by_spelling

    def _object(self, path: str, own: dict[str, Tree], others: Sequence[_Other], shape: Shape) -> Iterator[Part]:
        theirs = [tree if isinstance(tree, dict) else None for tree, _ in others]
        if not own:
            yield self._votes(path, [tree == {} for tree in theirs])
        keys = sorted({*own, *(key for tree in theirs for key in tree or ())})
        for number, key in enumerate(keys, 1):
            inner = _joined(path, key if shape.declares(key) else None, number)
            if key in own:
                at_key = [
                    _Other((tree or {}).get(key), other.weight) for tree, other in zip(theirs, others, strict=True)
                ]
                yield from self.fields(inner, own[key], at_key, shape.of_key(key))
            else:  # The answer left out what a sample has.
                yield self._votes(inner, [tree is not None and _is_null(tree.get(key)) for tree in theirs])

    def _list(self, path: str, own: list[Tree], others: Sequence[_Other], shape: Shape) -> Iterator[Part]:
        """The list's own field says whether it is complete."""
        yield self._votes(path, [isinstance(tree, list) and len(tree) <= len(own) for tree, _ in others])
        matched = [self._match(own, other) for other in others]
        for index, item in enumerate(own):
            yield from self.fields(f"{path}[{index}]", item, [each[index] for each in matched], shape.of_item(index))

    def _match(self, own: list[Tree], other: _Other) -> list[_Other]:
        """Each item's counterpart in another list: the likest pairs first, and of equals the nearest."""
        items = other.tree if isinstance(other.tree, list) else []
        pairs = sorted(
            (-self._likeness(item, items[at]), abs(at - index), index, at)
            for index, item in enumerate(own)
            for at in range(max(0, index - _FARTHEST_MOVE), min(len(items), index + _FARTHEST_MOVE + 1))
        )
        places: dict[int, int] = {}
        taken = set()
        for *_, index, at in pairs:
            if index not in places and at not in taken:
                places[index] = at
                taken.add(at)
        # An item that is only pushed along by a missing or added one has not moved.
        in_order = dict(zip(sorted(places), sorted(taken), strict=True))
        return [
            _Other(items[places[index]], other.weight * (1 if places[index] == in_order[index] else _MOVED))
            if index in places
            else _Other(None)
            for index in range(len(own))
        ]

    def _likeness(self, own: Tree | None, other: Tree | None) -> float:
        if isinstance(own, dict) and isinstance(other, dict):
            return sum(self._likeness(item, other.get(key)) for key, item in own.items())
        if isinstance(own, list) and isinstance(other, list):
            return sum(map(self._likeness, own, other))
        return self._agreement(own, other, False) if isinstance(own, Value) and other is not None else 0.0

    def _agreement(self, own: Value, other: Tree | None, is_choice: bool) -> float:
        if not isinstance(other, Value):
            return 0.0
        return values.agreement(own, other, is_choice=is_choice, is_argument=self._tool is not None)

    def _votes(self, path: str, votes: list[bool]) -> Part:
        return Part(Support.of_votes(votes), 0.0 if self._own.has_logprobs else None, path=path or "$", tool=self._tool)


def _structure(generation: Generation, tool: str | None) -> Tree | None:
    """A call to another tool is another structure, whatever its keys."""
    calls = read_calls(generation)
    if tool is None and not calls:
        return read_json(generation.text)
    return next((call.arguments for call in calls if call.name.value == (tool or "")), None)


def _is_null(tree: Tree | None) -> bool:
    return tree is None or (isinstance(tree, Value) and tree.value is None)


def _joined(path: str, key: str | None, number: int) -> str:
    if key is not None and not key.isidentifier():
        return f"{path}[{json.dumps(key)}]"
    return f"{path}.{key or f'#{number}'}".removeprefix(".")


def _tools(trace: Trace) -> dict[str, Any]:
    """Each tool's schema, from OpenAI's form of its declaration."""
    declared = [tool.get("function", tool) for tool in trace.extra("tools") or () if isinstance(tool, Mapping)]
    return {tool["name"]: tool.get("parameters") or tool.get("input_schema") for tool in declared if "name" in tool}


def _prompt(trace: Trace) -> str | None:
    turns = trace.messages
    return (
        turns and "\n".join(str(turn.get("content") if isinstance(turn, Mapping) else turn) for turn in turns)
    ) or None
