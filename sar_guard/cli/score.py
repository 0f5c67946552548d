"""`sar-guard score`: verdicts for a file of traces."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from sar_guard.cli import shared
from sar_guard.core.records import Trace
from sar_guard.guard import SARGuard, engine_of
from sar_guard.offline.ray_scorer import ClusterError, score_on_ray
from sar_guard.offline.trace_file import Row
from sar_guard.policy.profile import made_under


def score(
    traces: Annotated[Path, typer.Argument(metavar="TRACES", help="A JSON Lines file, or - for standard input.")],
    estimator: shared.Estimators = None,
    similarity: shared.AnySimilarity = None,
    samples: shared.AnySamples = None,
    threshold: shared.Threshold = None,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
    explain: shared.Explain = False,
    adaptive: shared.Adaptive = None,
    profile: Annotated[Path | None, typer.Option(metavar="FILE", help="Take all settings from this profile.")] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Score on a Ray cluster: auto, local or HOST:PORT.")
    ] = None,
) -> None:
    """Print one verdict a line for stored traces. Exit 1 if any could not be scored."""
    settings: dict[str, Any] = {"estimator": estimator or None, "similarity": similarity, "samples": samples}
    settings |= {"threshold": threshold, "device": device, "precision": precision, "adaptive": adaptive}
    settings |= {"profile": profile, "explain": explain}
    guard = shared.checked_guard(**settings)
    done = failed = 0
    with shared.opened(traces) as file:
        rows = shared.trace_rows(file, traces)
        rows = _refusing_other_conditions(guard, rows)
        if ray is None:
            shared.warm_up(guard)
            verdicts: Iterator[dict[str, Any]] = (_judge(guard, row) for row in rows)
        else:
            shared.require("ray")
            verdicts = _on_ray(ray, rows, settings | {"profile": engine_of(guard).settings.profile})
        with shared.progress_bar("Scoring") as progress:
            size = traces.stat().st_size if traces.is_file() and ray is None else None
            task = progress.add_task("", total=size, rows=0)
            for verdict in verdicts:
                print(json.dumps(verdict), flush=True)
                done, failed = done + 1, failed + (verdict["status"] == "failed")
                progress.update(task, completed=file.tell() if size else None, rows=done)
    if failed:
        shared.warn(f"{failed} of {done} rows could not be scored; their verdicts say why")
        raise typer.Exit(1)


def _refusing_other_conditions(guard: SARGuard, rows: Iterator[Row]) -> Iterator[Row]:
    """By the first row, so that a wrong file ends at once. A later row that differs fails alone."""
    first, profile = next(rows), engine_of(guard).settings.profile
    with suppress(ValidationError):
        if profile and (mismatch := profile.mismatch(**made_under(Trace.model_validate(first.value)))):
            shared.refuse(f"line {first.line}: {mismatch}")
    return chain([first], rows)


def _on_ray(address: str, rows: Iterator[Row], settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    try:
        yield from score_on_ray(address, rows, settings, _judge)
    except ClusterError as error:
        shared.refuse(str(error))


def _judge(guard: SARGuard, row: Row) -> dict[str, Any]:
    verdict = guard.score(row.value).model_dump(mode="json")
    if verdict["status"] != "failed":
        return verdict
    return verdict | {"reason": f"line {row.line}: {row.problem or verdict['reason']}"}
