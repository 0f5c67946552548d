"""How the service reports its verdicts."""

import asyncio
import math
import time
from typing import Any

from sar_guard.core.errors import logger
from sar_guard.core.records import Verdict
from sar_guard.telemetry.origin import Origin
from sar_guard.telemetry.reporter import Reporter

_SECONDS_BETWEEN_WARNINGS = 60


class ProxyReporter(Reporter):
    _warned_at = -math.inf

    def send(self, *report: Any) -> None:
        """After the reply."""
        try:
            asyncio.get_running_loop().call_soon(super().send, *report)
        except RuntimeError:  # A thread, as in shadow mode.
            super().send(*report)

    def announce(self, verdict: Verdict, origin: Origin) -> None:
        """A client that reads no verdict would take a failure for a guess, so the console tells of it."""
        if verdict.status == "failed" and time.monotonic() - self._warned_at > _SECONDS_BETWEEN_WARNINGS:
            self._warned_at = time.monotonic()
            logger.warning("sar-guard: a call could not be scored: %r (said at most once a minute)", verdict.reason)
        super().announce(verdict, origin)
