"""What a LangChain run tells the verdict log."""

from collections.abc import Mapping

from sar_guard.adapters.langchain.call_log import MARK
from sar_guard.telemetry.origin import Origin

_OWN_METADATA = ("ls_", "lc_", MARK)
_OWN_TAGS = ("seq:step:", "map:key:")


def origin_of(run: object) -> Origin:
    """From the manager of a run, or the keywords of its start."""
    fields = run if isinstance(run, Mapping) else getattr(run, "__dict__", {})
    tags = [tag for tag in fields.get("tags") or () if not str(tag).startswith(_OWN_TAGS)]
    metadata = {
        key: value for key, value in (fields.get("metadata") or {}).items() if not str(key).startswith(_OWN_METADATA)
    }
    return Origin(fields.get("run_id"), tags, metadata)
