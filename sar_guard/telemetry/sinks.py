"""Hands verdicts to the user's sinks. No sink can break a call."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import Context

from sar_guard.core.errors import logger
from sar_guard.core.records import Record, Verdict

Sink = Callable[[Verdict], object]


class RecordSink(ABC):
    """A guard gives it a `Record`, texts and all. It returns at once."""

    @abstractmethod
    def __call__(self, verdict: Verdict, /) -> None: ...


def check_sink(sink: object) -> None:
    if isinstance(sink, type) and issubclass(sink, RecordSink):
        raise TypeError(f"sinks takes {sink.__name__}(...), not the class {sink.__name__}")
    if not callable(sink) or inspect.iscoroutinefunction(sink):
        raise TypeError(f"each of sinks must be a plain (not async) function of a verdict, not {sink!r}")


@contextmanager
def _harmless() -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.exception("sar-guard: a sink raised; the call goes on")


class Sinks:
    def __init__(self, sinks: Iterable[Sink] | None) -> None:
        if sinks is not None and not isinstance(sinks, Iterable):
            raise TypeError("sinks must be a list of functions, as in sinks=[print]")
        self._sinks = tuple(sinks or ())
        for sink in self._sinks:
            check_sink(sink)
        self.may_block = not all(isinstance(sink, RecordSink) for sink in self._sinks)

    def __bool__(self) -> bool:
        return bool(self._sinks)

    # Each sink gets a copy of its own, since a verdict's lists and dictionaries can be changed in place.

    def send_verdict(self, verdict: Verdict) -> None:
        for sink in self._sinks:
            if not isinstance(sink, RecordSink):
                with _harmless():
                    sink(verdict.model_copy(deep=True))

    def send_record(self, record: Callable[[], Record], of_the_call: Context) -> None:
        for sink in self._sinks:
            if isinstance(sink, RecordSink):
                with _harmless():
                    of_the_call.run(sink, record())

    def flush(self) -> None:
        for sink in self._sinks:
            try:
                if flush := getattr(sink, "flush", None):
                    flush()
            except Exception:
                logger.exception("sar-guard: a sink raised while it was flushed")
