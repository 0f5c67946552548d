"""`sar-guard calibrate`: a threshold with a promise."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sar_guard.cli import shared
from sar_guard.cli.help_pages import Help, argument, flag
from sar_guard.core.errors import ModelLoadError

if TYPE_CHECKING:
    from sar_guard.engine.engine import Engine


HELP = Help(
    examples={
        "With no labels, let 80% of the answers pass.": (
            "sar-guard calibrate verdicts.jsonl --coverage 0.8 -o profile.json"
        ),
        "With labels, keep wrong answers under 10% of those that pass.": (
            "sar-guard calibrate judged.jsonl sheet.csv --max-error 0.1 -o profile.json"
        ),
    },
    groups={
        "The goal (choose one)": "--coverage --reroute-budget --max-error --max-served-error",
        "Or the least cost": "--cost-wrong --cost-abstain --cost-reroute --reroute-fixes",
        "The result": "--output --plots --plan --confidence-level --attempt",
        "The estimator": "--estimator --adaptive --learn",
        "How traces are scored": "--samples --similarity --device --precision --cache",
    },
    notes={
        "Trying again": (
            "You may add labels and try again. Each try is another chance to be lucky, so the tries share the"
            " allowed risk: the first has 75% of it, the second 16% and the third 4%. A later try needs clearly"
            " more labels, so add many at once. The same labels again are the same try, and a fresh sample starts"
            " at the first."
        ),
    },
)


def calibrate(
    files: Annotated[
        list[Path],
        argument(
            "FILE...",
            "Verdict logs, traces, the output of label or score, and sheets with the column `correct`. An answer"
            " that is in two files counts once.",
        ),
    ],
    output: Annotated[Path, flag("FILE", "The profile to write.", "--output", "-o")] = Path("profile.json"),
    max_error: Annotated[
        float | None, flag("X", "Promise that at most this share of the answers that pass is wrong. It needs labels.")
    ] = None,
    max_served_error: Annotated[
        float | None,
        flag(
            "X",
            "Promise that at most this share of all that is served is wrong, rerouted answers included. It needs"
            " a shadow log that asked the reroute target, and labels for both models' answers.",
        ),
    ] = None,
    coverage: Annotated[
        float | None,
        flag(
            "X",
            "Promise that at least this share of the answers passes. It needs no labels, and says nothing of the"
            " error.",
        ),
    ] = None,
    reroute_budget: Annotated[
        float | None,
        flag("X", "Promise that at most this share of the answers is rerouted. It needs no labels either."),
    ] = None,
    cost_wrong: Annotated[
        float | None,
        flag(
            "X",
            "What a wrong answer costs, in any unit. Each answer then gets the action with the least expected"
            " cost. This needs labels and --cost-abstain, and promises nothing.",
        ),
    ] = None,
    cost_abstain: Annotated[float | None, flag("X", "What an abstention costs, in the same unit.")] = None,
    cost_reroute: Annotated[
        float | None,
        flag(
            "X",
            "What a reroute costs. The profile may then have two bands: it abstains on the least confident"
            " answers, and reroutes those above them.",
        ),
    ] = None,
    reroute_fixes: Annotated[
        float | None,
        flag(
            "X",
            "The share of wrong answers that a reroute mends. By default it is measured on the target's labels."
            " With fewer than 20 of those, the target is taken to be always right.",
        ),
    ] = None,
    confidence_level: Annotated[float, flag("X", "The chance that the promise holds.")] = 0.9,
    plan: Annotated[
        bool,
        flag(
            None,
            "Write no profile, and say how many labels a bound on the error will take. For each number of labels,"
            " it simulates the chance of success and how many answers would pass.",
            "--plan",
        ),
    ] = False,
    attempt: Annotated[
        int | None,
        flag(
            "N",
            "Which try this is, if you have added labels. By default the tries are counted in"
            " .sar-guard-tries.jsonl beside the profile, so you need this only after changing folder.",
        ),
    ] = None,
    estimator: Annotated[
        list[str] | None,
        flag(
            "NAME",
            "The estimator to calibrate. The default is a log's own, or else sar_auto. Repeat the flag to have"
            " the best one chosen. auto chooses among a log's scores; for traces, among sar_auto, sar_plus, sar,"
            " pe, cocoa and, if all have documents, grounding.",
        ),
    ] = None,
    adaptive: Annotated[
        bool | None,
        flag(
            None,
            "Calibrate for a guard that stops gathering evidence early. By default this is on for sar_auto. For"
            " another estimator it needs traces.",
        ),
    ] = None,
    learn: Annotated[
        bool,
        flag(
            None,
            "Fit sar_auto's weights to half of the rows, and certify on the other half. It needs traces, or a"
            " shadow log with texts, and some 300 labels. The built-in weights stay unless the new ones are"
            " clearly better.",
            "--learn",
        ),
    ] = False,
    similarity: shared.AnySimilarity = None,
    samples: shared.AnySamples = None,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
    plots: Annotated[
        Path | None,
        flag("FILE", "The HTML page that draws the policy. By default it has the profile's name, with .html."),
    ] = None,
    cache: shared.Cache = None,
) -> None:
    """Find a threshold that keeps a promise, and write a profile.

    Give it one goal. The promise holds as long as your traffic resembles these rows, so they must be a random sample of
    it. Set the goal first: if you try many and keep the best, the promise is weaker than it says.

    If the labels cannot certify the goal, the exit code is 1, and it says what they do support. This needs the
    evaluation extra.
    """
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
    for heading, sentence in describe(found):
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
