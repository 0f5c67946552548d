"""What is known of a call beside its verdict. It becomes a `Record`, for the sinks that take one."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from sar_guard.records import Conditions, Record, Verdict

_LANGCHAINS_OWN = ("ls_", "lc_", "sar_target")
_MOST_ITEMS = 64
_MOST_CHARACTERS = 1000


@dataclass
class Origin:
    """Filled in as the call goes on."""

    run_id: object = None
    tags: Sequence[object] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    made_under: Mapping[str, Any] = field(default_factory=dict)
    """Those of the `Conditions` that the model or the stored trace sets."""
    messages: Sequence[Any] = ()
    question: str | None = None
    answer: str | None = None

    def record(self, verdict: Verdict, conditions: Conditions | None = None, **state: Any) -> Record:
        own = {key: value for key, value in self.metadata.items() if not str(key).startswith(_LANGCHAINS_OWN)}
        prompt = [{"role": message.type, "content": str(message.text)} for message in self.messages]
        added = {
            "time": datetime.now(UTC),
            "run_id": None if self.run_id is None else str(self.run_id),
            "model": self.made_under.get("model"),
            "tags": [_text(tag) for tag in self.tags if not str(tag).startswith(("seq:step:", "map:key:"))],
            "metadata": _plain(own),
            "conditions": conditions,
            "prompt": prompt or None,
            "question": self.question,
            "answer": self.answer,
        }
        return Record(**verdict.model_dump() | added | state)


def origin_of(run: object) -> Origin:
    """From LangChain's manager of a run, or the keywords of its start."""
    fields = run if isinstance(run, Mapping) else getattr(run, "__dict__", {})
    return Origin(fields.get("run_id"), tuple(fields.get("tags") or ()), dict(fields.get("metadata") or {}))


def without_texts(record: Record) -> Record:
    return record.model_copy(update=dict.fromkeys(("prompt", "question", "answer", "explanation", "previous")))


def with_texts(record: Record, redact: Callable[[str], str] | None) -> Record:
    def clean(text: str | None) -> str | None:
        cleaned = redact(text) if redact and text is not None else text
        if text is not None and not isinstance(cleaned, str):
            raise TypeError("redact must return a string")
        return cleaned and cleaned.encode(errors="replace").decode()

    prompt = record.prompt and [turn | {"content": clean(turn["content"]) or ""} for turn in record.prompt]
    texts = {"prompt": prompt, "question": clean(record.question), "answer": clean(record.answer)}
    # An explanation holds the answer in pieces, which no redaction would recognise.
    return (without_texts(record) if redact else record).model_copy(update=texts)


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
