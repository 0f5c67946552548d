"""What a LangChain run tells the verdict log."""

from collections.abc import Mapping, Sequence
from contextvars import copy_context
from typing import Any

from sar_guard.adapters.langchain import _private
from sar_guard.adapters.langchain.call_log import MARK
from sar_guard.adapters.langchain.isolation import outer_call
from sar_guard.adapters.langchain.langsmith_run import note_langchain_run
from sar_guard.telemetry.origin import Origin
from sar_guard.telemetry.trace_context import parent_of

_OWN_METADATA = ("ls_", "lc_", MARK)
_OWN_TAGS = ("seq:step:", "map:key:")


def origin_of(run: object, handlers: Sequence[object] | None = None) -> Origin:
    """From the manager of a run, or the keywords of its start and its handlers."""
    fields: Mapping[str, Any] = run if isinstance(run, Mapping) else getattr(run, "__dict__", {})
    tags = [tag for tag in fields.get("tags") or () if not str(tag).startswith(_OWN_TAGS)]
    metadata = {
        key: value for key, value in (fields.get("metadata") or {}).items() if not str(key).startswith(_OWN_METADATA)
    }
    run_id, parent_run_id = fields.get("run_id"), fields.get("parent_run_id")
    handlers = handlers or fields.get("handlers") or ()
    if outer := outer_call():  # No tracer sees this run, so its scores go where the outer guard's do.
        return Origin(run_id, tags, metadata, traceparent=outer.traceparent, context=outer.context)
    context = copy_context()
    context.run(note_langchain_run, run_id, parent_run_id, handlers)
    # In an async run, Langfuse's handler makes its span the current one only in a thread of its own.
    parent = parent_of(_private.langfuse_span(handlers, run_id, parent_run_id))
    return Origin(run_id, tags, metadata, traceparent=parent and parent.header(), context=context.copy)
