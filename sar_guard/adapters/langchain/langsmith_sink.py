"""Feedback on the call's own run in LangSmith."""

from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from langsmith import Client
from langsmith.run_trees import get_cached_client
from langsmith.utils import LangSmithError, LangSmithNotFoundError

from sar_guard.adapters.langchain.langsmith_run import note_current_run, traced_run
from sar_guard.core.records import Record
from sar_guard.telemetry.origin import run_as_calls_begin
from sar_guard.telemetry.scores import ScoreSink

_ATTEMPTS = 4  # The client's own ten would hold the queue up for minutes in an outage.
_SECONDS_FOR_RUNS = 10


class LangSmithSink(ScoreSink):
    """Puts the verdict on the call's own run in LangSmith, as feedback.

    Its keys are `sar_confidence` and `sar_status`, and `sar_review` after a review. No feedback holds a prompt or an
    answer. Tracing must be on, as by `LANGSMITH_TRACING=true`. The proxy cannot use this sink, since a request does not
    name its run.

    Args:
        client: A `langsmith.Client`. The default is the one that traced the run.
        prefix: What the names begin with. `"support"` gives `support_confidence` and so on. If several guards score one
            call, give each its own.
        extend_retention: Let the feedback move its trace to LangSmith's longer retention, which may be billed.
            LangSmith batches only such feedback. Without it each score is one request, so watch `dropped` under heavy
            traffic.
    """

    def __init__(self, client: Client | None = None, *, prefix: str = "sar", extend_retention: bool = False) -> None:
        if client is not None and not hasattr(client, "create_feedback"):
            raise TypeError(f"client must be a langsmith.Client, not a {type(client).__name__}")
        super().__init__(prefix)
        self._client, self._extends = client, extend_retention
        self._project_ids: WeakKeyDictionary[Client, dict[str, UUID]] = WeakKeyDictionary()
        run_as_calls_begin(note_current_run)

    def _send(self, record: Record) -> None:
        if (run := traced_run.get()) is None:
            self._note_untraced("turn LangSmith's tracing on, or make it inside @traceable")
            return
        client = self._client or run.client or get_cached_client()
        self._project_ids.setdefault(client, {})
        where: dict[str, Any] = {"address": run.address}
        if not run.address:
            where = {"session_id": run.project and self._id_of(run.project, client, run.client or client)}
        for score in self._scores_of(record):
            client.create_feedback(
                run.id,
                score.name,
                score=None if isinstance(score.value, str) else score.value,
                value=score.value if isinstance(score.value, str) else None,
                trace_id=run.trace_id,
                start_time=run.start_time,
                comment=score.comment,
                source_info=score.details,
                feedback_source_type="model" if record.decision is None else "api",
                extend_trace_retention=self._extends,
                stop_after_attempt=_ATTEMPTS,
                **where,
            )

    def _id_of(self, project: str, client: Client, tracing: Client) -> UUID | None:
        """Feedback is to name its project by the id, and a run knows only the name."""
        known = self._project_ids[client]
        if project not in known:
            try:
                try:
                    known[project] = client.read_project(project_name=project).id
                except LangSmithNotFoundError:  # A project is made by its first run, which may still be queued.
                    tracing.flush(_SECONDS_FOR_RUNS)
                    known[project] = client.read_project(project_name=project).id
            except LangSmithError:  # Most deployments find the run without it, and the others say so.
                return None
        return known[project]

    def _flush_client(self) -> None:
        for client in list(self._project_ids):
            client.flush()
