"""What a checkpoint keeps of a call under review, so that the decision can be reported as that call's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langgraph.config import get_config

from sar_guard.adapters.langchain.langsmith_run import note_stored_run, traced_run
from sar_guard.adapters.langchain.run_origin import origin_of
from sar_guard.telemetry.origin import Origin


def stored(origin: Origin) -> dict[str, Any]:
    run = origin.context().get(traced_run)
    return {"origin": origin.stored(), "langsmith": run and run.stored()}


def restored(call: Mapping[str, Any] | None) -> Origin:
    """A pause that keeps nothing of its call is reported as the run's that resumes it."""
    manager = get_config().get("callbacks")
    now = origin_of({"run_id": getattr(manager, "parent_run_id", None)}, getattr(manager, "handlers", ()))
    if call is None:
        return now
    context = now.context()
    context.run(note_stored_run, call["langsmith"])
    return replace(now, **call["origin"], context=context.copy)
