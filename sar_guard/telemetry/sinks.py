"""Hands verdicts to the user's sinks. No sink can break a call."""

import inspect
from collections.abc import Callable, Iterable

from sar_guard.errors import logger
from sar_guard.records import Verdict

Sink = Callable[[Verdict], object]


class Sinks:
    def __init__(self, sinks: Iterable[Sink] | None) -> None:
        if sinks is not None and not isinstance(sinks, Iterable):
            raise TypeError("sinks must be a list of functions, as in sinks=[print]")
        self._sinks = tuple(sinks or ())
        for sink in self._sinks:
            if not callable(sink) or inspect.iscoroutinefunction(sink):
                raise TypeError(f"each of sinks must be a plain (not async) function of a verdict, not {sink!r}")

    def __bool__(self) -> bool:
        return bool(self._sinks)

    def send(self, verdict: Verdict) -> None:
        for sink in self._sinks:
            try:
                # A copy, since a verdict's lists and dictionaries can be changed in place.
                sink(verdict.model_copy(deep=True))
            except Exception:
                logger.exception("sar-guard: a sink raised; the call goes on")

    def flush(self) -> None:
        for sink in self._sinks:
            try:
                if flush := getattr(sink, "flush", None):
                    flush()
            except Exception:
                logger.exception("sar-guard: a sink raised while it was flushed")
