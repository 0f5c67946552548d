"""`sar-guard eval`: how well each estimator finds the wrong answers in labelled traces."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sar_guard.cli import chat_models, judges, shared
from sar_guard.cli.help_pages import Help, argument, flag
from sar_guard.core.errors import ModelLoadError, ScoringError
from sar_guard.guard import engine_of
from sar_guard.models.loading import DEFAULT_ENTAILMENT, DEFAULT_SIMILARITY
from sar_guard.models.similarity.registry import HIDDEN_STATES
from sar_guard.offline.data_file import DataError
from sar_guard.offline.evaluation.correctness_rules import Rule
from sar_guard.offline.evaluation.results import Results
from sar_guard.offline.trace_file import Row
from sar_guard.scoring.blend import AUTO
from sar_guard.scoring.estimators import FORMULA_NAMES
from sar_guard.scoring.grounding import BY_DOCUMENTS
from sar_guard.signals.signal import Input

if TYPE_CHECKING:
    from sar_guard.offline.evaluation.evaluator import Evaluator
    from sar_guard.offline.evaluation.summary import Summary

_OWN_STATES = HIDDEN_STATES.removesuffix(":")
_THE_PAPERS_MODELS = (
    "cross-encoder/stsb-roberta-large",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    _OWN_STATES,
)


HELP = Help(
    examples={
        "Evaluate every estimator.": ("sar-guard eval traces.jsonl -o report"),
        "Let a stronger model say which answers are right.": (
            "sar-guard eval traces.jsonl -o report --judge-url http://localhost:8001/v1"
        ),
    },
    groups={
        "Common flags": "--output --estimator --threshold --limit",
        "What counts as right": "--correctness --correctness-threshold --correctness-model",
        "A judge model, in place of a rule": (
            "--judge-url --judge-model --judge-max-tokens --judge-concurrency --judge-precision"
        ),
        "Scoring": "--samples --similarity --entailment --compare-similarity --explain --seed",
        "Running": "--device --precision --cache",
    },
    notes={
        "Rules for --correctness": {
            "auto": (
                "Chooses for each row. It takes label if the row has `correct`, then judge if it has a judge's label,"
                " then choice if it has options, then contains if it was recorded with --prompt sentence, and"
                " otherwise rouge-l."
            ),
            "label": "The row's own `correct` decides.",
            "judge": (
                "A judge model decides, whatever `correct` says. --judge-url or --judge-model selects this rule. With"
                " neither, it reads the labels that the label command stored in the traces."
            ),
            "rouge-l": "The answer's stemmed Rouge-L F1 with an accepted answer is above --correctness-threshold.",
            "similarity": "The same, but by the score of --correctness-model.",
            "exact": (
                "The answer is an accepted one. Case, punctuation and articles are ignored, but the sign of a number"
                " is not."
            ),
            "contains": "The answer holds an accepted answer's words in a row. Word endings are ignored too.",
            "choice": (
                "The answer is the right option's letter, or that option is the closest of those that it matches. It"
                " matches an option if one holds the other, or if they share over half of the words."
            ),
        },
        "Wrong labels": (
            'A rule mislabels some answers, such as "ATP" for "adenosine triphosphate". Read the examples in the'
            " report, and set `correct` where the rule is wrong, or use a judge."
        ),
        "Rows that cannot be used": (
            "A row that an estimator cannot score gets the confidence 0, as in a guard. A row is left out if it"
            " is no trace, has no label, or is a tool call that would be skipped. Both cases are reported, and"
            " make the exit code 1. If you name no estimator, only the failures of sar_auto count for that."
        ),
        "The cache": (
            "The score of each pair of texts is kept, under a hash of the texts and the model's name. So a run"
            " with other settings, or after a kill, computes only new pairs. Other weights or another precision"
            " under the same name are told apart by their scores for three fixed pairs. A judge's labels are kept"
            " by its name, its URL and the texts."
        ),
    },
)


def evaluate(
    traces: Annotated[
        list[Path],
        argument(
            "TRACES...", "JSON Lines files of traces, as record writes them. Each is evaluated as a set of its own."
        ),
    ],
    output: Annotated[Path, flag("DIR", "The folder for results.json and report.html.", "--output", "-o")],
    estimator: Annotated[
        list[str] | None,
        flag(
            "NAME",
            "An estimator to evaluate; repeat the flag for more. The first chooses the examples in the report. By"
            " default all the built-in ones run, but grounding only if the first trace of each file has documents.",
            "--estimator",
        ),
    ] = None,
    similarity: shared.SimilarityName = DEFAULT_SIMILARITY,
    entailment: shared.Entailment = None,
    samples: shared.Samples = 5,
    threshold: Annotated[
        float | None,
        flag(
            "X",
            "Also report how many answers the first estimator would let pass at this threshold, and how many of"
            " those are wrong.",
        ),
    ] = None,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
    explain: shared.Explain = False,
    correctness: Annotated[
        Rule,
        flag(
            "RULE", "The rule that says whether an answer is right. The rules are listed below.", case_sensitive=False
        ),
    ] = Rule.AUTO,
    correctness_threshold: Annotated[
        float,
        flag(
            "X",
            "Under the rules rouge-l and similarity, an answer is right if it scores above this. The SAR paper"
            " also uses 0.3.",
        ),
    ] = 0.5,
    correctness_model: Annotated[str, flag("NAME", "The model that the rule similarity uses.")] = DEFAULT_SIMILARITY,
    judge_model: judges.Model = None,
    judge_url: judges.URL = None,
    judge_precision: judges.Precision = "auto",
    judge_max_tokens: judges.MaxTokens = None,
    judge_concurrency: judges.Concurrency = 4,
    compare_similarity: Annotated[
        list[str] | None,
        flag(
            "NAME",
            f"Study another similarity model too; repeat the flag for more. {_OWN_STATES} means the recorded"
            " model's own. all means that, stsb-roberta-large, MiniLM and MPNet, which takes many times as long,"
            " so add --limit on a CPU.",
        ),
    ] = None,
    limit: Annotated[
        int | None, flag("N", "Take only the first N rows of each file. By default all are taken.", min=1)
    ] = None,
    seed: Annotated[
        int, flag("N", "The seed of the 2,000 bootstrap resamples that give the 95% intervals.", min=0)
    ] = 0,
    cache: shared.Cache = None,
) -> None:
    """Measure how well each estimator finds wrong answers.

    It prints a table for each file, and their mean, and writes results.json and report.html. The page quotes questions
    and answers, so share it as you would the traces. This needs the evaluation extra.
    """
    shared.require("evaluation")
    from sar_guard.cli.results_view import show
    from sar_guard.offline.evaluation.evaluator import Evaluator, ModelNames
    from sar_guard.offline.evaluation.summary import mean_over_sets
    from sar_guard.offline.pair_cache import PairStore

    if not 0 <= correctness_threshold <= 1:
        shared.refuse(f"--correctness-threshold must be from 0 to 1, not {correctness_threshold}")
    if judge_model or judge_url:
        if correctness not in (Rule.AUTO, Rule.JUDGE):
            shared.refuse(f"a judge takes the place of --correctness {correctness}; give one or the other")
        correctness = Rule.JUDGE
    if judge_url:
        chat_models.check_url(judge_url)
    scoring: dict[str, Any] = {
        "similarity": similarity,
        "entailment": entailment,
        "samples": samples,
        "threshold": threshold,
        "device": device,
        "precision": precision,
    }
    engine = engine_of(shared.checked_guard(estimator or [AUTO, *FORMULA_NAMES], explain=explain, **scoring))
    if compare_similarity and Input.SIMILARITY_MODEL not in engine.text_plan.required:
        shared.refuse("--compare-similarity needs an estimator that uses a similarity model, such as sar")
    if len({path.resolve() for path in traces}) < len(traces):
        shared.refuse("a file is named twice, and would count twice in the mean")

    with ExitStack() as stack:
        files = {path: shared.trace_rows(stack.enter_context(shared.opened(path)), path) for path in traces}
        firsts = {path: next(rows) for path, rows in files.items()}
        if not estimator and all(isinstance(row.value, dict) and row.value.get("documents") for row in firsts.values()):
            auto, *others = engine.settings.estimators
            engine = engine.with_settings(estimators=(auto, BY_DOCUMENTS, *others))
        compared = _compared(compare_similarity or [], list(firsts.values()))
        _write(output, {})
        store = stack.enter_context(closing(PairStore(cache or shared.user_cache())))
        names = ModelNames(similarity, correctness_model, compared, device, precision)
        try:
            evaluator = Evaluator(engine, names, store, correctness, correctness_threshold, seed)
        except (ModelLoadError, ScoringError, ValueError) as error:
            shared.refuse(str(error))
        sets: dict[Path, Iterator[Row]] = {path: islice(chain([firsts[path]], files[path]), limit) for path in traces}
        if judge_model or judge_url:
            from sar_guard.cli.judged_traces import judged

            judge = judges.judge_from(judge_url, judge_model, judge_max_tokens, judges.TIMEOUT, device, judge_precision)
            sets = judged(sets, judge, judge_url or judge_precision, cache or shared.user_cache(), judge_concurrency)
        summaries = [
            _evaluate(evaluator, path, name, sets[path], limit)
            for path, name in zip(traces, _names(traces), strict=True)
        ]

    settings = {"estimators": [each.name for each in engine.settings.estimators], **scoring, "seed": seed}
    settings["entailment"] = entailment or DEFAULT_ENTAILMENT
    settings |= {"correctness": str(correctness), "correctness_threshold": correctness_threshold}
    settings |= {"correctness_model": correctness_model} if correctness is Rule.SIMILARITY else {}
    if names_of_judges := sorted({name for each in summaries for name in each.result.judges}):
        settings["judge"] = ", ".join(names_of_judges)
    results = Results(settings=settings, mean=mean_over_sets(summaries), sets=[each.result for each in summaries])
    show(results)
    _publish(results, output)
    # An estimator that nobody asked for may need log-probabilities that the traces lack.
    asked_for = [
        quality for each in results.sets for name, quality in each.estimators.items() if estimator or name == AUTO
    ]
    if any(each.left_out for each in results.sets) or any(quality.failed for quality in asked_for):
        raise typer.Exit(1)


def _evaluate(evaluator: "Evaluator", path: Path, name: str, rows: Iterator[Row], limit: int | None) -> "Summary":
    with shared.progress_bar("Scoring") as progress:
        bar = progress.add_task("", total=_count_rows(path, limit), rows=0)

        def tracked() -> Iterator[Row]:
            for done, row in enumerate(rows, 1):
                yield row
                progress.update(bar, completed=done, rows=done)

        try:
            return evaluator.evaluate(name, tracked())
        except DataError as error:
            shared.refuse(f"{path}: {error}")


def _count_rows(path: Path, limit: int | None) -> int | None:
    if not path.is_file():
        return limit
    with shared.opened(path) as file:
        return sum(1 for _ in islice(shared.trace_rows(file, path), limit))


def _names(paths: list[Path]) -> list[str]:
    stems = [path.stem for path in paths]
    return [shared.printable(name) for name in (stems if len(set(stems)) == len(stems) else map(str, paths))]


def _compared(given: list[str], firsts: list[Row]) -> list[str]:
    names = [name for each in given for name in (_THE_PAPERS_MODELS if each == "all" else [each])]
    if _OWN_STATES in names:
        models = {str(row.value.get("model") or "") if isinstance(row.value, dict) else "" for row in firsts}
        if len(models) != 1 or "" in models:
            shared.refuse(f"the traces do not name one model; say whose states to compare, as {HIDDEN_STATES}NAME")
        names = [HIDDEN_STATES + min(models) if name == _OWN_STATES else name for name in names]
    return list(dict.fromkeys(names))


def _publish(results: Results, folder: Path) -> None:
    from sar_guard.offline.reports.evaluation import render

    _write(folder, {"results.json": json.dumps(asdict(results), indent=1, allow_nan=False) + "\n"})
    _write(folder, {"report.html": render(results)})
    shared.warn(f"wrote {folder / 'results.json'} and {folder / 'report.html'}")


def _write(folder: Path, files: dict[str, str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_text(content, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        shared.refuse(f"cannot write to the folder {folder}: {error.strerror}")
