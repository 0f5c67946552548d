"""`sar-guard calibrate`: a threshold with a promise."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sar_guard.cli import shared
from sar_guard.core.errors import ModelLoadError

if TYPE_CHECKING:
    from sar_guard.engine.engine import Engine


def _number(meaning: str) -> Any:
    return typer.Option(metavar="X", help=meaning)


def calibrate(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Labelled traces, a verdict log, or the sheet from `report`."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The profile.")] = Path("profile.json"),
    max_error: Annotated[float | None, _number("At most this share of the answers that pass is wrong.")] = None,
    coverage: Annotated[float | None, _number("Or: at least this share of the answers passes.")] = None,
    reroute_budget: Annotated[float | None, _number("Or: at most this share is rerouted.")] = None,
    cost_wrong: Annotated[float | None, _number("Or, for the least cost: that of a wrong answer.")] = None,
    cost_abstain: Annotated[float | None, _number("That of an abstention.")] = None,
    cost_reroute: Annotated[float | None, _number("That of a reroute.")] = None,
    reroute_fixes: Annotated[
        float | None, _number("The share of wrong answers that a reroute mends; 1 by default.")
    ] = None,
    confidence_level: Annotated[float, _number("The chance that the promise holds.")] = 0.9,
    estimator: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="sar_auto, or a log's own, by default. Repeat it, or say auto, to choose the best."
        ),
    ] = None,
    adaptive: shared.Adaptive = None,
    learn: Annotated[
        bool, typer.Option("--learn", help="Fit sar_auto's weights to half of the rows, and certify on the others.")
    ] = False,
    similarity: shared.AnySimilarity = None,
    samples: shared.AnySamples = None,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
    plots: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default the profile's name, with .html.")
    ] = None,
    cache: shared.Cache = None,
) -> None:
    """Find a threshold that keeps a promise, and write it to a profile. Exit 1 if the labels cannot certify it."""
    shared.require("evaluation")
    from sar_guard.offline.calibration.calibrate import calibration
    from sar_guard.offline.calibration.goals import COSTS, CannotCertifyError, Goal
    from sar_guard.offline.calibration.labelled_rows import read_labelled
    from sar_guard.offline.calibration.profile_description import describe
    from sar_guard.offline.reports.calibration import render

    given = zip(COSTS, (cost_wrong, cost_abstain, cost_reroute, reroute_fixes), strict=True)
    costs = {name: cost for name, cost in given if cost is not None}
    plots = plots or output.parent / f"{output.stem}.html"
    try:
        goal = Goal(max_error, coverage, reroute_budget, costs, confidence_level)
        shared.check_outputs([output, plots], files)
        with ExitStack() as stack:
            found = calibration(
                read_labelled(files),
                goal,
                estimator,
                adaptive,
                {"samples": samples, "similarity": similarity, "entailment": None},
                learn=learn,
                track=_tracked,
                prepare=lambda engine: _cached(engine, cache or shared.user_cache(), stack),
                device=device,
                precision=precision,
            )
    except (ModelLoadError, ValueError) as error:
        shared.refuse(str(error))
    except CannotCertifyError as error:
        print(f"C{str(error)[1:]}")
        shared.warn(f"wrote no profile{f'; {output} is an earlier one' if output.exists() else ''}")
        raise typer.Exit(1) from None
    for heading, sentence in describe(found.profile):
        print(f"{heading:10} {shared.printable(sentence)}")
    with shared.writing(output):
        found.profile.save(output)
    with shared.writing(plots):
        plots.write_text(render(found), encoding="utf-8", errors="backslashreplace")
    shared.warn(f"wrote {output} and {plots}")


def _tracked(rows: Sequence[Any]) -> Iterator[Any]:
    with shared.progress_bar("Scoring") as progress:
        bar = progress.add_task("", total=len(rows), rows=0)
        for done, row in enumerate(rows, 1):
            yield row
            progress.update(bar, completed=done, rows=done)


def _cached(engine: "Engine", folder: Path, stack: ExitStack) -> "Engine":
    from sar_guard.offline.pair_cache import Meter, PairStore, with_cached_models

    return (
        with_cached_models(engine, stack.enter_context(closing(PairStore(folder))), Meter())
        if engine.needed_models
        else engine
    )
