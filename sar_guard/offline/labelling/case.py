"""What a judge, or a person, must see to tell whether an answer is right."""

import json
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

from sar_guard.core.turns import Turn
from sar_guard.offline.data_file import DataError
from sar_guard.offline.recording.cells import texts_of, unpacked
from sar_guard.telemetry.log_reader import was_withheld

_ROLES = {"user": "human", "human": "human", "assistant": "ai", "ai": "ai", "tool": "tool", "function": "tool"}


class Case(NamedTuple):
    question: str
    turns: tuple[Turn, ...]
    """The whole prompt. Empty if that is the question alone."""
    documents: tuple[str, ...]
    accepted: tuple[str, ...]
    answer: str
    tool_calls: str
    reroute_answer: str

    def digest(self) -> str:
        return blake2b(json.dumps(self).encode(), digest_size=8).hexdigest()


def case_of(row: Mapping[str, Any]) -> Case:
    """Of a log's record or a trace. Raises `DataError` if its accepted answers cannot be read."""
    trace, written = object_at(row, "trace"), object_at(row, "answer")
    question = _text(row.get("question"))
    # A trace's `prompt` is the name of a template.
    messages: list[Any] = next((row[key] for key in ("messages", "prompt") if isinstance(row.get(key), list)), [])
    turns = tuple(map(_turn, messages))
    documents = row.get("documents") or trace.get("documents") or []
    calls = row.get("tool_calls") or written.get("tool_calls") or object_at(trace, "answer").get("tool_calls")
    is_seen = not was_withheld(row)
    return Case(
        question=question,
        turns=() if turns == (Turn("human", question),) else turns,
        documents=tuple(map(_text, documents if isinstance(documents, list) else [documents])),
        accepted=accepted_in(row),
        answer=_text(written.get("text") if written else row.get("answer")) if is_seen else "",
        tool_calls=_text(calls) if calls and is_seen else "",
        reroute_answer=_text(object_at(row, "reroute").get("answer")),
    )


def accepted_in(row: Mapping[str, Any]) -> tuple[str, ...]:
    for given in (row.get("answers"), object_at(row, "metadata").get("answers")):
        try:
            if found := tuple(filter(None, texts_of(unpacked([given], None), "answers"))):
                return found
        except DataError:
            raise DataError("`answers` must be a text or a list of texts") from None
    return ()


def is_a_trace(row: Mapping[str, Any]) -> bool:
    return isinstance(row.get("answer"), Mapping)


def object_at(row: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Empty if the key holds anything else."""
    return dict(found) if isinstance(found := row.get(key), Mapping) else {}


def _turn(message: object) -> Turn:
    if isinstance(message, list) and len(message) == 2:
        message = {"role": message[0], "content": message[1]}
    if not isinstance(message, Mapping):
        return Turn("human", _text(message))
    content = message.get("content")
    parts = [*map(_part, content)] if isinstance(content, list) else [_text(content)]
    parts += [f"(calls {_text(calls)})"] if (calls := message.get("tool_calls")) else []
    return Turn(_ROLES.get(str(message.get("role") or message.get("type")), "system"), "\n".join(filter(None, parts)))


def _part(block: object) -> str:
    if isinstance(block, Mapping):
        return _text(block["text"]) if "text" in block else f"({block.get('type')}, not shown)"
    return _text(block)


def _text(value: object) -> str:
    if value is None:
        return ""
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)).strip()
