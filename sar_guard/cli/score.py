"""`sar-guard score`: verdicts for a file of traces."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from sar_guard.cli import shared
from sar_guard.guard import SARGuard
from sar_guard.records import Verdict
from sar_guard.similarity.registry import DEFAULT_SIMILARITY
from sar_guard.trace_file import NotJSONLinesError, Row, read_rows


def score(
    traces: Annotated[Path, typer.Argument(metavar="TRACES", help="A JSON Lines file, or - for standard input.")],
    estimator: shared.Estimators = None,
    similarity: shared.SimilarityName = DEFAULT_SIMILARITY,
    samples: shared.Samples = 5,
    threshold: shared.Threshold = None,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
    explain: shared.Explain = False,
) -> None:
    """Print one verdict a line for stored traces. Exit 1 if any could not be scored."""
    guard = shared.checked_guard(
        estimator=estimator,
        similarity=similarity,
        samples=samples,
        threshold=threshold,
        device=device,
        precision=precision,
        explain=explain,
    )
    done = failed = 0
    with _opened(traces) as file:
        rows = read_rows(file)
        try:
            first = next(rows, None) or shared.refuse(f"{traces} holds no traces")
        except NotJSONLinesError as error:
            shared.refuse(f"{traces} is not JSON Lines: {error}")
        shared.warm_up(guard)
        with _progress() as progress:
            size = traces.stat().st_size if traces.is_file() else None
            task = progress.add_task("", total=size, rows=0)
            for row in chain([first], rows):
                verdict = _judge(guard, row)
                print(json.dumps(verdict.model_dump(mode="json")), flush=True)
                done, failed = done + 1, failed + (verdict.status == "failed")
                progress.update(task, completed=file.tell() if size else None, rows=done)
    if failed:
        print(f"sar-guard: {failed} of {done} rows could not be scored; their verdicts say why", file=sys.stderr)
        raise typer.Exit(1)


def _judge(guard: SARGuard, row: Row) -> Verdict:
    verdict = guard.score(row.value)
    if verdict.status != "failed":
        return verdict
    return verdict.model_copy(update={"reason": f"line {row.line}: {row.problem or verdict.reason}"})


@contextmanager
def _opened(path: Path) -> Iterator["io.BufferedReader[Any]"]:
    if str(path) == "-":
        yield io.BufferedReader(cast(io.RawIOBase, getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)))
        return
    try:
        file = path.open("rb")
    except OSError as error:
        shared.refuse(f"cannot read {path}: {error.strerror}")
    with file:
        yield file


def _progress() -> Progress:
    return Progress(
        TextColumn("Scoring"),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[rows]} rows"),
        TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        # On one terminal, verdicts must be printed above the bar; in a pipe they must stay in the pipe.
        redirect_stdout=sys.stdout.isatty(),
    )
