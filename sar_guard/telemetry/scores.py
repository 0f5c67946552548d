"""A record as the scores that a tracing service shows beside a call. They hold no word of a prompt or an answer."""

from abc import abstractmethod
from typing import Any, NamedTuple

from sar_guard.core.errors import logger
from sar_guard.core.records import Record
from sar_guard.telemetry.background import BackgroundSink

# Not `fields` or `weak_fields`, whose names the model may have written.
_DETAILS = {"action", "estimator", "kind", "threshold", "p_correct", "samples", "model", "shadow", "drift", "run_id"}


class Score(NamedTuple):
    name: str
    value: float | str
    comment: str
    details: dict[str, Any]


class ScoreSink(BackgroundSink):
    """Sends each record's scores to a service that has the call's trace."""

    def __init__(self, prefix: str) -> None:
        if not isinstance(prefix, str) or not prefix.strip():
            raise ValueError(f"prefix must be a text, such as 'sar', not {prefix!r}")
        super().__init__(self._send)
        self._prefix, self._has_warned = prefix, False

    def flush(self) -> None:
        """Wait until the client has sent what is queued, for 30 seconds at most."""
        self._backlog.add(self._flush_client, is_bounded=False)  # In the queue, since a client waits without limit.
        super().flush()

    @abstractmethod
    def _send(self, record: Record) -> None: ...

    @abstractmethod
    def _flush_client(self) -> None: ...

    def _scores_of(self, record: Record) -> list[Score]:
        if record.decision:
            details = {"verdict_id": record.reviewed_id}
            return [Score(f"{self._prefix}_review", record.decision, record.reason or "", details)]
        details = {"verdict_id": record.id} | record.model_dump(mode="json", include=_DETAILS, exclude_none=True)
        done = f"would {record.action} (shadow mode)" if record.shadow else record.action
        comment = "; ".join(filter(None, [f"{record.status}: {done}", record.reason]))
        values = {"confidence": record.confidence, "status": record.status}
        return [
            Score(f"{self._prefix}_{name}", value, comment, details)
            for name, value in values.items()
            if value is not None
        ]

    def _note_untraced(self, advice: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning("sar-guard: %s sends no score for a call that has no trace; %s", self._backlog.name, advice)
