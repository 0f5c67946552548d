"""The run in LangSmith that a call's scores belong to. It travels to the sink in the call's context."""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NamedTuple

from langsmith import Client, RunTree, get_current_run_tree, get_tracing_context
from langsmith.utils import get_tracer_project, tracing_is_enabled


class TracedRun(NamedTuple):
    """Not the `RunTree`, which holds the run's inputs, and which LangSmith's own context forgets as the run ends."""

    id: str
    trace_id: str | None
    project: str | None
    start_time: datetime | None = None
    address: Any = None
    """Of the agent that is traced to in place of a project."""
    client: Client | None = None

    @classmethod
    def of(cls, tree: RunTree) -> "TracedRun":
        address = getattr(tree, "address", None)
        return cls(str(tree.id), str(tree.trace_id), tree.session_name, tree.start_time, address, tree.ls_client)

    def stored(self) -> dict[str, Any]:
        start_time = self.start_time and self.start_time.isoformat()
        return {"id": self.id, "trace_id": self.trace_id, "project": self.project, "start_time": start_time}


traced_run: ContextVar[TracedRun | None] = ContextVar("sar_guard_traced_run", default=None)


def note_current_run() -> None:
    """That of `@traceable`, for a call that is not LangChain's."""
    if (tree := get_current_run_tree()) and tracing_is_enabled() is True:
        traced_run.set(TracedRun.of(tree))


def note_langchain_run(run_id: object, parent_run_id: object, handlers: Iterable[object]) -> None:
    from langchain_core.tracers import LangChainTracer
    from langchain_core.tracers.context import tracing_v2_callback_var

    if get_tracing_context()["enabled"] in (False, "local"):
        return
    for tracer in handlers:
        if isinstance(tracer, LangChainTracer) and (tree := tracer.run_map.get(str(run_id))):
            traced_run.set(TracedRun.of(tree)._replace(client=tracer.client))
            return
    # A callback is not shown the run's other handlers, so this is what LangChain gives its tracer.
    trace_id = None if parent_run_id else str(run_id)  # A batch does not make its chain the current run.
    if parent := get_current_run_tree():
        around = TracedRun.of(parent)
        traced_run.set(around._replace(id=str(run_id), start_time=None) if run_id else around)
    elif run_id and (own := tracing_v2_callback_var.get()):
        project, address = own.project_name or _ambient_project(), getattr(own, "address", None)
        traced_run.set(TracedRun(str(run_id), trace_id, project, address=address, client=own.client))
    elif run_id and tracing_is_enabled() is True:
        address, client = (get_tracing_context().get(key) for key in ("address", "client"))
        traced_run.set(TracedRun(str(run_id), trace_id, _ambient_project(), address=address, client=client))


def note_stored_run(stored: Mapping[str, Any] | None) -> None:
    """What could not be stored is taken from the run that is noted now."""
    if stored is None:
        traced_run.set(None)
        return
    now, began = traced_run.get(), stored["start_time"] and datetime.fromisoformat(stored["start_time"])
    then = TracedRun(stored["id"], stored["trace_id"], stored["project"], began)
    traced_run.set(then._replace(address=now.address, client=now.client) if now else then)


def _ambient_project() -> str | None:
    return get_tracing_context()["project_name"] or get_tracer_project()
