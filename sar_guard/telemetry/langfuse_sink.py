"""Scores on the call's own trace in Langfuse."""

from contextvars import Context
from typing import TYPE_CHECKING, Any

from sar_guard.core import extras
from sar_guard.core.records import Record
from sar_guard.telemetry.scores import ScoreSink

if TYPE_CHECKING:
    from langfuse import Langfuse


class LangfuseSink(ScoreSink):
    """Puts the verdict on the call's own trace in Langfuse, as scores.

    They are `sar_confidence` and `sar_status`, and `sar_review` after a review. No score holds a prompt or an answer.
    The sink makes no trace, so a call that is not traced, or not sampled, gets no score. It needs the `langfuse` extra,
    and Langfuse's usual keys.

    Args:
        client: A `Langfuse` client. The default is `langfuse.get_client()`. With several projects, pass the one that
            has the traces. It logs what it could not deliver, and that is not counted in `dropped`.
        prefix: What the names begin with. `"support"` gives `support_confidence` and so on. If several guards score one
            call, give each its own.
        on_trace: Score the trace as a whole, not the call's span. Use it if that span is one that Langfuse does not
            get, such as a web framework's.
    """

    def __init__(self, client: "Langfuse | None" = None, *, prefix: str = "sar", on_trace: bool = False) -> None:
        extras.require("langfuse")
        if client is not None and not hasattr(client, "create_score"):
            raise TypeError(f"client must be a langfuse.Langfuse, not a {type(client).__name__}")
        super().__init__(prefix)
        self._client, self._on_trace = client, on_trace

    def _send(self, record: Record) -> None:
        if record.trace_id is None:
            self._note_untraced("pass Langfuse's CallbackHandler to it, or make it inside @observe")
        elif record.trace_sampled:
            for score in self._scores_of(record):
                typed: dict[str, Any] = {"data_type": "CATEGORICAL" if isinstance(score.value, str) else "NUMERIC"}
                self._the_client().create_score(
                    name=score.name,
                    value=score.value,
                    trace_id=record.trace_id,
                    observation_id=None if self._on_trace else record.span_id,
                    comment=score.comment,
                    metadata=score.details,
                    timestamp=record.time,
                    **typed,
                )

    def _the_client(self) -> "Langfuse":
        if self._client is None:
            from langfuse import get_client

            # Outside the call's context, or of several projects the first call's would get every score.
            self._client = Context().run(get_client)
        return self._client

    def _flush_client(self) -> None:
        if self._client is not None:
            self._client.flush()
