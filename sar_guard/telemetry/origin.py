"""What is known of a call beside its verdict. It becomes a `Record`, for the sinks that take one."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from sar_guard.core.records import Conditions, Record, Rerouted, Trace, Usage, Verdict
from sar_guard.core.turns import Turn
from sar_guard.telemetry.trace_context import Parent, current_parent, parent_in

# What a server or an exception says after its name may repeat the prompt.
_QUOTED_ERROR = re.compile(r"(HTTP \d+|raised \w+|\b[A-Z]\w*(?:Error|Exception)\b).*", re.DOTALL)
_OF_THE_CALL = Record.model_fields.keys() - Verdict.model_fields.keys()
_SINGLE_TEXTS = ("question", "answer", "tool_calls")
_MOST_ITEMS = 64
_MOST_CHARACTERS = 1000

_at_the_beginning: list[Callable[[], None]] = []


def run_as_calls_begin(note: Callable[[], None]) -> None:
    """For a sink that needs what will be gone by the time of the record. `note` sets it in the call's context."""
    if note not in _at_the_beginning:
        _at_the_beginning.append(note)


def _context_of_a_call() -> Callable[[], Context]:
    context = copy_context()
    for note in _at_the_beginning:
        context.run(note)
    return context.copy


@dataclass
class Origin:
    """Filled in as the call goes on."""

    run_id: object = None
    tags: Sequence[object] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    made_under: Mapping[str, Any] = field(default_factory=dict)
    """Those of the `Conditions` that the model or the stored trace sets."""
    turns: Sequence[Turn] = ()
    question: str | None = None
    answer: str | None = None
    tool_calls: str | None = None
    documents: Sequence[str] = ()
    answer_usage: Usage | None = None
    reroute: Rerouted | None = None
    judged_at: datetime | None = None
    """Where the record waits for a reroute target."""
    response_id: str | None = None
    """The server's id of the reply that is judged."""
    is_under_profile: bool = False
    """Whether a profile speaks of this reply. It does not of a tool call that has a threshold of its own."""
    draft_length: int | None = None
    """Where the verdict's sentences are those of a rewritten text."""
    stages: Sequence[tuple[float, float, float]] = ()
    trace: Trace | None = None
    user: str | None = None
    """The application's name for the end user."""
    traceparent: str | None = None
    """A W3C header's value, as it came. One that is not valid is ignored."""
    context: Callable[[], Context] = field(default_factory=_context_of_a_call, repr=False, compare=False)
    """Gives the context in which the call began, with the application's span. A stream may end in another."""

    def record(
        self, verdict: Verdict, conditions: Conditions | None = None, *, shadow: bool = False, drift: bool | None = None
    ) -> Record:
        prompt = [{"role": turn.role, "content": turn.text} for turn in self.turns]
        parent = self._parent()
        return Record(
            **verdict.model_dump(exclude=_OF_THE_CALL),
            time=self.judged_at or datetime.now(UTC),
            run_id=None if self.run_id is None else str(self.run_id),
            response_id=_text(self.response_id) if self.response_id else None,
            user=_text(self.user) if self.user else None,
            trace_id=parent.trace_id if parent else None,
            span_id=parent.span_id if parent else None,
            trace_sampled=parent.is_sampled if parent else True,
            model=self.made_under.get("model"),
            tags=list(map(_text, self.tags)),
            metadata=_plain(self.metadata),
            shadow=shadow,
            drift=drift,
            conditions=conditions,
            prompt=prompt or None,
            question=self.question,
            answer=self.answer,
            tool_calls=self.tool_calls,
            documents=list(self.documents) or None,
            answer_usage=self.answer_usage,
            reroute=self.reroute,
            stages=list(self.stages),
            trace=self.trace.model_dump(mode="json", exclude_none=True, fallback=_plain) if self.trace else None,
        )

    def stored(self) -> dict[str, Any]:
        """Those fields that say whose call it is, as plain JSON. They have none of its texts."""
        parent = self._parent()
        return {
            "run_id": None if self.run_id is None else str(self.run_id),
            "tags": list(map(_text, self.tags)),
            "metadata": _plain(self.metadata),
            "made_under": {"model": self.made_under.get("model")},
            "response_id": self.response_id,
            "user": self.user,
            "traceparent": parent and parent.header(),
        }

    def _parent(self) -> Parent | None:
        return parent_in(self.traceparent) or self.context().run(current_parent)


def without_texts(record: Record) -> Record:
    notes = _notes(record, lambda note: _QUOTED_ERROR.sub(r"\1", note))
    texts = (*_SINGLE_TEXTS, "prompt", "documents", "explanation", "previous", "trace")
    if record.reroute:
        notes["reroute"] = notes["reroute"].model_copy(update={"answer": None})
    return record.model_copy(update=notes | dict.fromkeys(texts))


def with_texts(record: Record, redact: Callable[[str], str] | None) -> Record:
    def clean(text: str) -> str:
        if not isinstance(cleaned := redact(text) if redact else text, str):
            raise TypeError("redact must return a string")
        return cleaned.encode(errors="replace").decode()

    prompt = record.prompt and [turn | {"content": clean(turn["content"])} for turn in record.prompt]
    texts = {name: (text := getattr(record, name)) and clean(text) for name in _SINGLE_TEXTS}
    texts["documents"] = record.documents and list(map(clean, record.documents))
    # An explanation and a trace hold the answer in pieces, which no redaction would recognise.
    kept = without_texts(record) if redact else record
    return kept.model_copy(update={"prompt": prompt, **texts, **_notes(record, clean)})


def _notes(record: Record, clean: Callable[[str], str]) -> dict[str, Any]:
    notes = {"reason": record.reason and clean(record.reason), "warnings": list(map(clean, record.warnings))}
    if not (reroute := record.reroute):
        return notes
    said = {"answer": reroute.answer and clean(reroute.answer), "error": reroute.error and clean(reroute.error)}
    return {**notes, "reroute": reroute.model_copy(update=said)}


def _plain(value: object, depth: int = 3) -> Any:
    """Bounded JSON. Of another object only its class is named, since its text may hold a key."""
    if value is None or isinstance(value, bool | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, Mapping) and depth:
        return {_text(key): _plain(item, depth - 1) for key, item in islice(value.items(), _MOST_ITEMS)}
    if isinstance(value, list | tuple) and depth:
        return [_plain(item, depth - 1) for item in value[:_MOST_ITEMS]]
    is_text = isinstance(value, str | float) or type(value).__module__ in ("uuid", "datetime", "decimal")
    return _text(value) if is_text else f"<{type(value).__name__}>"


def _text(value: object) -> str:
    return str(value)[:_MOST_CHARACTERS].encode(errors="replace").decode()
