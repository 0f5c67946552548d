"""`collect`: runs each prompt many times through each system."""

import inspect
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, as_completed, wait
from contextlib import ExitStack, closing, nullcontext, suppress
from copy import deepcopy
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from anyio.from_thread import BlockingPortal, start_blocking_portal

from sar_guard.core.errors import describe_error, logger
from sar_guard.core.limits import MAX_RUNS, check_count
from sar_guard.offline.data_file import DataError
from sar_guard.offline.recording.trace_log import TraceLog, open_log
from sar_guard.offline.variability import unfinished
from sar_guard.offline.variability.metrics import FEWEST_RUNS
from sar_guard.offline.variability.responses import written
from sar_guard.offline.variability.systems import System, stored_form, without_the_global_cache
from sar_guard.offline.variability.table import check_size

_FAILURES_IN_A_ROW = 10
_LAST_CALLS_SECONDS = 10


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
    """Run each prompt through each system many times, and return the responses for `compare`.

    LangChain's global cache is set aside meanwhile, and a model whose own cache cannot be turned off is refused. A
    cache inside a function or a gateway cannot be seen. Like a fixed seed, it makes every run the same.

    After Ctrl-C or a system's failure, the calls under way get 10 seconds to finish, and are stored too.

    Args:
        systems: The versions to compare, by name. Each is a Runnable or a function, plain or async. To collect
            confidences too, pass `guard.wrap(system)`.
        prompts: The systems' inputs, such as strings or dictionaries. Pass a mapping to give them names.
        runs: How often each system answers each prompt.
        path: A JSON Lines file that each response is added to. What it holds already is not asked again, and a system
            whose settings have changed is refused. By default a file `unfinished-responses-*.jsonl` is made in the
            working folder, or else in the temporary one, and is deleted when the run succeeds. If the run is cut short,
            a warning names that file; pass it here to go on.
        concurrency: How many calls run at a time.

    Returns:
        A dictionary for each run, with `system`, `prompt`, `response`, and `confidence` if the system is guarded. A run
            that raised is left out, with a warning.

    Raises:
        ValueError: A setting is wrong, or the file belongs to another experiment.
        RuntimeError: A system keeps failing. Its last error is the cause.
    """
    if not isinstance(systems, Mapping) or not systems:
        raise TypeError('systems must map names to Runnables or functions, as in {"old": chain, "new": other}')
    named = {name: System(name, system) for name, system in systems.items()}
    with (
        unfinished.new_file() if path is None else nullcontext(Path(path)) as file,
        closing(collected(named, prompts, runs, file, concurrency)) as responses,
    ):
        return list(responses)


def collected(
    systems: Mapping[str, System], prompts: Any, runs: int, path: Path, concurrency: int
) -> Generator[dict[str, Any], None, None]:
    check_count("runs", runs, FEWEST_RUNS, MAX_RUNS)
    check_count("concurrency", concurrency, 1, 256)
    inputs = _by_name(prompts)
    check_size(len(inputs), len(systems))
    with ExitStack() as stack:
        log = stack.enter_context(open_log(path))
        done: Counter[_Run] = Counter()
        for row in _stored(log, systems, inputs):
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

        def keep(run: _Run, output: dict[str, Any]) -> dict[str, Any]:
            done[run] += 1
            given = {} if inputs[run.prompt] == run.prompt else {"input": written(inputs[run.prompt])}
            row = {**run._asdict(), **output, "setup": systems[run.system].setup, **given}
            log.append_row(done[run], row)
            return {"id": done[run], **row}

        yield from _succeeding(ask, keep, missing, concurrency)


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


def _succeeding(
    ask: Callable[[_Run], Any], keep: Callable[[_Run, Any], Any], missing: Iterator[_Run], concurrency: int
) -> Iterator[Any]:
    """What is kept of each run, as they end. An error is no variant, so such a run is left out."""
    failures: dict[str, list[BaseException]] = {}
    in_a_row: Counter[str] = Counter()
    worked: set[str] = set()
    running: dict[Future[Any], _Run] = {}
    pool = ThreadPoolExecutor(concurrency)
    try:
        while True:
            for run in islice(missing, concurrency - len(running)):
                running[pool.submit(ask, run)] = run
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                run = running.pop(future)
                if (error := future.exception()) is None:
                    in_a_row[run.system] = 0
                    worked.add(run.system)
                    yield keep(run, future.result())
                    continue
                if isinstance(error, KeyboardInterrupt):
                    raise error
                failures.setdefault(run.system, []).append(error)
                in_a_row[run.system] += 1
                if in_a_row[run.system] >= _FAILURES_IN_A_ROW:
                    raise RuntimeError(f"{run.system!r} failed {_FAILURES_IN_A_ROW} times in a row") from error
    finally:
        pool.shutdown(wait=False)
        _keep_the_last(running, keep)
    for name, errors in failures.items():
        if name not in worked:
            raise RuntimeError(f"every run of {name!r} failed") from errors[-1]
        said = describe_error(errors[-1], ()) if isinstance(errors[-1], Exception) else type(errors[-1]).__name__
        logger.warning("sar-guard: %d runs of %r failed, and are left out; the last with %s", len(errors), name, said)


def _keep_the_last(running: Mapping[Future[Any], _Run], keep: Callable[[_Run, Any], Any]) -> None:
    """The calls that are under way when a collection is cut short are paid for too."""
    if not all(future.done() for future in running):
        logger.warning("sar-guard: waiting up to %d s for the calls under way; Ctrl-C stops that", _LAST_CALLS_SECONDS)
    with suppress(TimeoutError):
        for future in as_completed(running, _LAST_CALLS_SECONDS):
            if future.exception() is None:
                keep(running[future], future.result())
