"""`collect`: runs each prompt many times through each system."""

import inspect
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from copy import deepcopy
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from anyio.from_thread import BlockingPortal, start_blocking_portal

from sar_guard.core.errors import describe_error, logger
from sar_guard.core.limits import MAX_RUNS, check_count
from sar_guard.offline.data_file import DataError
from sar_guard.offline.recording.trace_log import TraceLog, open_log
from sar_guard.offline.variability.metrics import FEWEST_RUNS
from sar_guard.offline.variability.responses import written
from sar_guard.offline.variability.systems import System, stored_form, without_the_global_cache
from sar_guard.offline.variability.table import check_size

_FAILURES_IN_A_ROW = 10


class _Run(NamedTuple):
    system: str
    prompt: str


def collect(
    systems: Mapping[str, Any],
    prompts: Iterable[Any] | Mapping[str, Any],
    *,
    runs: int = 10,
    path: str | os.PathLike[str] | None = None,
    concurrency: int = 8,
) -> list[dict[str, Any]]:
    """Run each prompt through each system, past any LangChain cache. The result is what `compare` takes.

    Args:
        systems: Runnables or functions, plain or async, by name.
        prompts: Their inputs, such as strings or dictionaries; or these by name.
        runs: How often each system answers each prompt.
        path: A JSON Lines file that each response is added to. What it holds already is not asked again.
        concurrency: The most calls at a time.

    Returns:
        A dictionary a run, with `system`, `prompt`, `response`, and `confidence` if the system is guarded.
        A run that raised is left out, with a warning.

    Raises:
        ValueError: A setting is wrong, or the file is of another experiment.
        RuntimeError: A system keeps failing. Its last error is the cause.
    """
    if not isinstance(systems, Mapping) or not systems:
        raise TypeError('systems must map names to Runnables or functions, as in {"old": chain, "new": other}')
    named = {name: System(name, system) for name, system in systems.items()}
    return list(collected(named, prompts, runs, None if path is None else Path(path), concurrency))


def collected(
    systems: Mapping[str, System], prompts: Any, runs: int, path: Path | None, concurrency: int
) -> Iterator[dict[str, Any]]:
    check_count("runs", runs, FEWEST_RUNS, MAX_RUNS)
    check_count("concurrency", concurrency, 1, 256)
    inputs = _by_name(prompts)
    check_size(len(inputs), len(systems))
    with ExitStack() as stack:
        log = stack.enter_context(open_log(path)) if path else None
        done: Counter[_Run] = Counter()
        for row in _stored(log, systems, inputs) if log else ():
            if done[run := _Run(row["system"], row["prompt"])] < runs:
                done[run] += 1
                yield row
        if done:
            logger.warning("sar-guard: %d responses are from %s; delete it if a system has changed", done.total(), path)
        # Round by round, so that the systems share any change of the servers, and a cut leaves them even.
        cells = [_Run(system, prompt) for prompt in inputs for system in systems]
        missing = iter([run for turn in range(runs) for run in cells if turn >= done[run]])
        stack.enter_context(without_the_global_cache())
        portal = stack.enter_context(start_blocking_portal())

        def ask(run: _Run) -> dict[str, Any]:
            return _ask(systems[run.system], inputs[run.prompt], portal)

        for run, output in stack.enter_context(closing(_succeeding(ask, missing, concurrency))):
            done[run] += 1
            given = {} if inputs[run.prompt] == run.prompt else {"input": written(inputs[run.prompt])}
            row = {**run._asdict(), **output, "setup": systems[run.system].setup, **given}
            if log:
                log.append_row(done[run], row)
            yield {"id": done[run], **row}


def _by_name(prompts: Any) -> dict[str, Any]:
    if isinstance(prompts, str) or not isinstance(prompts, Iterable):
        raise TypeError("prompts must be a list of inputs, or a dictionary of them by name")
    pairs = list(prompts.items()) if isinstance(prompts, Mapping) else [(each, each) for each in prompts]
    inputs = {written(name).strip(): value for name, value in pairs}
    if not inputs or "" in inputs or len(inputs) < len(pairs):
        raise ValueError("there must be prompts, none empty and none given twice")
    return inputs


def _stored(log: TraceLog, systems: Mapping[str, System], inputs: Mapping[str, Any]) -> list[dict[str, Any]]:
    rows = []
    for line, row in log.rows("response", "response", str):
        if (name := str(row.get("system"))) not in systems or (prompt := str(row.get("prompt"))) not in inputs:
            continue
        if row.get("setup") != systems[name].setup:
            raise DataError(f"line {line} has {name!r} as {row.get('setup')!r}; rename the system, or use another file")
        if row.get("input", prompt).strip() != written(inputs[prompt]).strip():
            raise DataError(
                f"line {line} has another input under the name {prompt!r:.60}; rename it, or use another file"
            )
        rows.append(row)
    log.mend({})
    return rows


def _ask(system: System, value: Any, portal: BlockingPortal) -> dict[str, Any]:
    output = system.call(deepcopy(value))  # A system may add to the history that it is given.

    async def finish(pending: Awaitable[Any]) -> Any:
        return await pending

    # One loop for all, since an async client belongs to the first that uses it.
    return stored_form(portal.call(finish, output) if inspect.isawaitable(output) else output)


def _succeeding(ask: Callable[[_Run], Any], missing: Iterator[_Run], concurrency: int) -> Any:
    """Each run with its output, as they end. An error is no variant, so such a run is left out."""
    failures: dict[str, list[BaseException]] = {}
    in_a_row: Counter[str] = Counter()
    worked: set[str] = set()
    running: dict[Future[Any], _Run] = {}
    pool = ThreadPoolExecutor(concurrency)
    try:
        while running := running | {pool.submit(ask, run): run for run in islice(missing, concurrency - len(running))}:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                run = running.pop(future)
                if (error := future.exception()) is None:
                    in_a_row[run.system] = 0
                    worked.add(run.system)
                    yield run, future.result()
                    continue
                failures.setdefault(run.system, []).append(error)
                in_a_row[run.system] += 1
                if in_a_row[run.system] >= _FAILURES_IN_A_ROW:
                    raise RuntimeError(f"{run.system!r} failed {_FAILURES_IN_A_ROW} times in a row") from error
    finally:
        pool.shutdown(wait=False)
    for name, errors in failures.items():
        if name not in worked:
            raise RuntimeError(f"every run of {name!r} failed") from errors[-1]
        said = describe_error(errors[-1], ()) if isinstance(errors[-1], Exception) else type(errors[-1]).__name__
        logger.warning("sar-guard: %d runs of %r failed, and are left out; the last with %s", len(errors), name, said)
