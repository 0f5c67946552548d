"""`sar-guard calibrate`: a threshold with a promise."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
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
        typer.Argument(metavar="FILE...", help="Verdict logs or traces, the output of `label`, or sheets."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The profile.")] = Path("profile.json"),
    max_error: Annotated[float | None, _number("At most this share of the answers that pass is wrong.")] = None,
    max_served_error: Annotated[
        float | None, _number("Or: at most this share of all that is served is wrong, rerouted answers included.")
    ] = None,
    coverage: Annotated[
        float | None, _number("Or: at least this share of the answers passes. It needs no labels.")
    ] = None,
    reroute_budget: Annotated[float | None, _number("Or: at most this share is rerouted. It needs no labels.")] = None,
    cost_wrong: Annotated[float | None, _number("Or, for the least cost: that of a wrong answer.")] = None,
    cost_abstain: Annotated[float | None, _number("That of an abstention.")] = None,
    cost_reroute: Annotated[float | None, _number("That of a reroute.")] = None,
    reroute_fixes: Annotated[
        float | None, _number("The share of wrong answers that a reroute mends. By default it is measured.")
    ] = None,
    confidence_level: Annotated[float, _number("The chance that the promise holds.")] = 0.9,
    plan: Annotated[
        bool, typer.Option("--plan", help="Say how many labels the goal will take, and write no profile.")
    ] = False,
    attempt: Annotated[
        int | None,
        typer.Option(metavar="N", help="Which try this is, if you have added labels. By default they are counted."),
    ] = None,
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
    from sar_guard.offline.calibration.calibrate import calibration, candidates_in, sample_for
    from sar_guard.offline.calibration.goals import COSTS, CannotCertifyError, Goal
    from sar_guard.offline.calibration.label_choice import sample_of
    from sar_guard.offline.calibration.labelled_rows import read_answers
    from sar_guard.offline.calibration.profile_description import describe
    from sar_guard.offline.calibration.tries import Ledger
    from sar_guard.offline.reports.calibration import render

    given = zip(COSTS, (cost_wrong, cost_abstain, cost_reroute, reroute_fixes), strict=True)
    costs = {name: cost for name, cost in given if cost is not None}
    plots = plots or output.parent / f"{output.stem}.html"
    try:
        goal = Goal(max_error, coverage, reroute_budget, costs, confidence_level, max_served_error)
        if plan and not goal.bound:
            shared.refuse("--plan is for --max-error and --max-served-error; a coverage or a budget needs no labels")
        shared.check_outputs([] if plan else [output, plots], files)
        rows = read_answers(files)
        if plan:
            sample = sample_of(rows, keeps_unlabelled=True, covers_reroutes=goal.covers_reroutes)
        else:
            sample = sample_for(goal, rows, learn=learn)
        ledger = Ledger(plots.parent, f"{goal.covers_reroutes} {sample.is_by_the_judge}", sample.rows)
        counted = ledger.next_attempt if plan else ledger.attempt  # A plan is for labels that are yet to come.
        goal = replace(goal, attempt=counted if attempt is None else attempt)
        settings = {"samples": samples, "similarity": similarity, "entailment": None}
        with ExitStack() as stack:
            candidates = candidates_in(
                sample,
                estimator,
                adaptive,
                settings,
                learn=learn and not plan,
                track=_tracked,
                prepare=lambda engine: _cached(engine, cache or shared.user_cache(), stack),
                device=device,
                precision=precision,
            )
        if plan:
            from sar_guard.cli.label_plan_view import show_plan

            show_plan(sample, candidates.each, goal)
            return
        if goal.bound:
            with shared.writing(plots):
                ledger.note(goal.attempt)
        found = calibration(sample, candidates, goal, settings)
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
