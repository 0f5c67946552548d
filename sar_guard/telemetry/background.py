"""Sinks that are given whole records, and that no call waits for."""

import logging
from collections.abc import Callable
from contextvars import copy_context
from functools import partial

from sar_guard.core.errors import logger
from sar_guard.core.limits import check_count
from sar_guard.core.records import Record, Verdict
from sar_guard.telemetry.backlog import EXIT_SECONDS, Backlog
from sar_guard.telemetry.origin import Origin, with_texts, without_texts
from sar_guard.telemetry.sinks import RecordSink, check_sink

Redact = Callable[[str], str]


class BackgroundSink(RecordSink):
    """Gives each `Record` to a function of yours, in order and in another thread, so that no call waits.

    The other sinks, except `PrometheusSink`, work from such a queue too. At exit the queues get 30 seconds in all to
    empty; a process that is killed gets none.

    Without `texts`, a record's reason ends at an error's status or class, since the rest may repeat the prompt. Tags
    and metadata are always kept as they are. A guard inside another cannot know what the outer one will withhold, so
    keep texts only on the outermost.

    Args:
        write: Your function. If it raises, the record counts as dropped.
        texts: Keep the prompt, the question, the documents and the answers. An answer that this guard withholds is
            never kept.
        redact: A function that each of those texts goes through first. If it raises, the record has no texts.
        queue_size: The most records that wait. Further ones are dropped, with a warning.
    """

    def __init__(
        self,
        write: Callable[[Record], object],
        *,
        texts: bool = False,
        redact: Redact | None = None,
        queue_size: int = 10_000,
    ) -> None:
        check_sink(write)
        check_count("queue_size", queue_size, 1, 10_000_000)
        if not isinstance(texts, bool):
            raise TypeError(f"texts must be True or False, not {texts!r}")
        if redact is not None and not (texts and callable(redact)):
            raise ValueError("redact must be a function from a text to a text, and needs texts=True")
        self._write, self._texts, self._redact = write, texts, redact
        self._backlog = Backlog(type(self).__name__, queue_size)

    @property
    def dropped(self) -> int:
        """How many records did not fit in the queue, or could not be written."""
        return self._backlog.dropped

    def __call__(self, verdict: Verdict, /) -> None:
        record = verdict if isinstance(verdict, Record) else Origin().record(verdict)
        # The context holds the application's current span.
        self._backlog.add(partial(copy_context().run, self._deliver, record if self._texts else without_texts(record)))

    def flush(self) -> None:
        """Wait until what is queued has been written, for 30 seconds at most."""
        if not self._backlog.flush(EXIT_SECONDS):
            logger.warning("sar-guard: %s is still writing", self._backlog.name)

    def _deliver(self, record: Record) -> None:
        try:
            record = with_texts(record, self._redact) if self._texts else record
        except Exception as error:  # Its message may quote the text.
            logger.warning("sar-guard: redact raised %s, so a record has no texts", type(error).__name__)
            record = without_texts(record)
        self._write(record)


class LoggingSink(BackgroundSink):
    """Logs each record as one line of JSON, with Python's `logging`.

    The log record's attribute `sar` holds the same as a dictionary.

    Args:
        logger: A logger, or its name.
        level: The level to log at. A `failed` verdict is at least a warning.
        texts: Keep the prompt, the question, the documents and the answers. An answer that this guard withholds is
            never kept.
        redact: A function that each of those texts goes through first. If it raises, the record has no texts.
    """

    def __init__(
        self,
        logger: logging.Logger | str = "sar_guard.verdicts",
        *,
        level: int = logging.INFO,
        texts: bool = False,
        redact: Redact | None = None,
    ) -> None:
        check_count("level", level, 1, logging.CRITICAL)
        self._logger, self._level = logging.getLogger(logger) if isinstance(logger, str) else logger, level
        super().__init__(self._log, texts=texts, redact=redact)

    def _log(self, record: Record) -> None:
        level = max(self._level, logging.WARNING) if record.status == "failed" else self._level
        if self._logger.isEnabledFor(level):
            self._logger.log(level, "%s", record.line(), extra={"sar": record.model_dump(mode="json")})
