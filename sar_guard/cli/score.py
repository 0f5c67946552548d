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
from sar_guard.cli.help_pages import Help, argument, flag
from sar_guard.core.records import Trace
from sar_guard.guard import SARGuard, engine_of
from sar_guard.offline.ray_scorer import ClusterError, score_on_ray
from sar_guard.offline.trace_file import Row
from sar_guard.policy.profile import made_under

HELP = Help(
    examples={
        "Score a file, and keep the verdicts.": ("sar-guard score traces.jsonl --threshold 0.5 > verdicts.jsonl"),
    },
    groups={
        "The verdict": "--threshold --profile --explain",
        "Scoring": "--estimator --samples --adaptive --similarity",
        "Hardware": "--device --precision --ray",
    },
)


def score(
    traces: Annotated[
        Path,
        argument(
            "TRACES",
            "A JSON Lines file in UTF-8 or UTF-16, or - for standard input. It is read one row at a time, and"
            " blank lines are passed over.",
        ),
    ],
    estimator: shared.Estimators = None,
    similarity: shared.AnySimilarity = None,
    samples: shared.AnySamples = None,
    threshold: shared.Threshold = None,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
    explain: shared.Explain = False,
    adaptive: shared.Adaptive = None,
    profile: Annotated[
        Path | None,
        flag(
            "FILE",
            "A profile from calibrate. It sets the threshold and all that the score depends on, and a flag that"
            " contradicts it is refused.",
        ),
    ] = None,
    ray: Annotated[
        str | None,
        flag(
            "ADDRESS",
            "Score on a Ray cluster: auto for the one that is running, local to start one here, or HOST:PORT. It"
            " needs the ray extra.",
        ),
    ] = None,
) -> None:
    """Print a verdict for each stored trace.

    A trace is a question with its answer and samples, as record writes it. No answer is generated. The verdicts are
    printed in order, one JSON object a line.

    A bad row gets a failed verdict that names its line and field. The other rows are still scored, and the exit code is
    then 1.
    """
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
