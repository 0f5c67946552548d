"""Values that a faithful reply may give though no document has them: results of its sums, and counts of items."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from sar_guard.signals.documents.given import Documents
from sar_guard.signals.documents.values import Value, values_in

_RESULT = re.compile(r"= ?(\S{1,40})")
_MOST = 100


def derived_values(reply: str, documents: Documents) -> Sequence[Value]:
    counts = [str(count) for text in documents.texts[-_MOST:] for count in _counts(text)] if documents.are_data else []
    return values_in("; ".join(_RESULT.findall(reply)[:_MOST] + counts[:_MOST]))


def _counts(text: str) -> Iterator[int]:
    with suppress(ValueError, RecursionError):
        data = json.loads(text)
        yield from (
            len(each) for each in (data.values() if isinstance(data, dict) else [data]) if isinstance(each, list)
        )
