"""What `/metrics` shows: this process's metrics, or in prometheus-client's multiprocess mode all workers' together."""

import asyncio
import os
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from pathlib import Path

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest, multiprocess, values

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


class MetricsPage:
    def __init__(self) -> None:
        self.registry = self._shown = CollectorRegistry()
        self._folder: Path | None = None
        if values.ValueClass is values.MutexValue:
            ProcessCollector(registry=self.registry)
        else:  # The workers' files hold this one's counts too, so its own registry is not shown.
            self._shown = CollectorRegistry()
            multiprocess.MultiProcessCollector(self._shown)  # type: ignore[no-untyped-call]
            self._folder = Path(os.environ[SHARED_FOLDER])

    def kept_current(self) -> AbstractAsyncContextManager[None]:
        """Around the service's life, for a page that has to be fed."""
        return nullcontext()

    async def render(self) -> bytes:
        return await asyncio.to_thread(self._page)

    def _page(self) -> bytes:
        if self._folder and os.name == "posix":
            _forget_dead_workers(self._folder)
        return generate_latest(self._shown)


def _forget_dead_workers(folder: Path) -> None:
    """A killed worker's requests would stay in flight for ever, and uvicorn has no hook for a worker's end."""
    for pid in {file.stem.rpartition("_")[2] for file in folder.glob("gauge_live*.db")}:
        if pid.isdecimal() and not _is_running(int(pid)):
            with suppress(FileNotFoundError):  # Another worker was first.
                multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # Signal 0 only asks.
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
