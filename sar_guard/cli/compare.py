"""`sar-guard compare`: whether a new version's answers vary more than the old one's."""

import json
import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sar_guard.cli import compared_systems, shared
from sar_guard.core.errors import ModelLoadError, ScoringError
from sar_guard.offline.data_file import DataError, column_key, read_lines

if TYPE_CHECKING:
    from sar_guard.offline.variability.comparison import Comparison


def _text(metavar: str, meaning: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=meaning)


def compare_systems(
    table: Annotated[
        Path, typer.Argument(metavar="TABLE", help="A ready table, or stored responses; with --system, the prompts.")
    ],
    baseline: Annotated[str, _text("COLUMN", "The system that the others are compared with.")],
    alpha: Annotated[float, _text("X", "The chance of a false alarm that you accept.")] = 0.05,
    margin: Annotated[
        float | None, _text("M", "The smallest difference that matters. By default a tenth of the baseline's mean.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    output: Annotated[Path | None, _text("FILE", "Write a report, in HTML.", "--output", "-o")] = None,
    csv: Annotated[Path | None, _text("FILE", "Write the table, for a spreadsheet.")] = None,
    self_check: Annotated[bool, typer.Option("--self-check", help="Test the test on these data.")] = False,
    fail_if_grows: Annotated[bool, typer.Option("--fail-if-grows", help="Exit 1 if a system varies more.")] = False,
    fail_if_inconclusive: Annotated[
        bool, typer.Option("--fail-if-inconclusive", help="Exit 1 if a system cannot be judged.")
    ] = False,
    metric: Annotated[str | None, _text("NAME", "lists (the default), sets, meanings, entropy or confidence.")] = None,
    terms: Annotated[str | None, _text("A,B,C", "The key items are these terms.")] = None,
    terms_file: Annotated[Path | None, _text("FILE", "Or the terms in this file, one a line.")] = None,
    regex: Annotated[str | None, _text("PATTERN", "Or this pattern's matches, or their groups.")] = None,
    json_path: Annotated[str | None, _text("PATH", "Or the values at this JSON path, such as $.items[*].name.")] = None,
    system: Annotated[
        list[str] | None, _text("TEXT", 'Run this system, such as "new base-url=URL temperature=0.7". Repeat it.')
    ] = None,
    runs: Annotated[int | None, _text("N", "Of each prompt; 10 by default. Of a table, its ceiling.")] = None,
    responses: Annotated[
        Path | None, _text("FILE", "Keep the runs here. By default they are kept only until the results are out.")
    ] = None,
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, max=256, help="Calls at a time.")] = 4,
    estimator: Annotated[str | None, _text("NAME", "The guard's, when confidence is collected.")] = None,
    encoding: Annotated[str | None, _text("NAME", "Of TABLE, unless UTF-8 or UTF-16.")] = None,
) -> None:
    """Tell whether the answers of each system vary more than the baseline's."""
    from sar_guard.offline.variability import compare
    from sar_guard.offline.variability.comparison import failures
    from sar_guard.offline.variability.items import extractor

    if output:
        shared.require("evaluation")
    shared.check_outputs([output, csv, responses if system else None], filter(None, [table, terms_file]))
    with ExitStack() as stack:
        try:
            compare.check_settings(metric, alpha, margin, runs)
            extractor(items := _items(terms, terms_file, regex, json_path))
            data: Any = table
            if system:
                systems = compared_systems.parse_systems(system)
                if len(systems) < 2 or column_key(baseline) not in map(column_key, systems):
                    shared.refuse("name two systems or more with --system, and one of them as the --baseline")
                guard = (
                    shared.checked_guard([estimator] if estimator else None, timeout=600)
                    if metric == "confidence"
                    else None
                )
                prompts = compared_systems.read_prompts(table, encoding)
                # Until the results are out, since a wrong pattern shows only once the responses are in.
                responses = stack.enter_context(
                    compared_systems.keeping(responses, [systems, prompts, guard and [estimator]])
                )
                data = compared_systems.responses_of(systems, prompts, runs or 10, responses, concurrency, guard)
            settings: dict[str, Any] = {"metric": metric, "alpha": alpha, "margin": margin, "runs": runs}
            found = compare.compare(data, baseline, items=items, self_check=self_check, encoding=encoding, **settings)
        except DataError as error:
            shared.refuse(f"{table}: {error}")
        except (ImportError, ModelLoadError, ScoringError, ValueError) as error:
            shared.refuse(str(error))
        print(
            json.dumps(found.to_dict(), allow_nan=False) if as_json else shared.printable(_in_words(found, self_check))
        )
        for path, write in ((output, found.write_report), (csv, found.write_csv)):
            if path:
                with shared.writing(path):
                    write(path)
                shared.warn(f"wrote {path}")
    if failures(found, grown=fail_if_grows, inconclusive=fail_if_inconclusive):
        raise typer.Exit(1)


def _items(terms: str | None, terms_file: Path | None, regex: str | None, json_path: str | None) -> Any:
    if sum(given is not None for given in (terms, terms_file, regex, json_path)) > 1:
        shared.refuse("give one of --terms, --terms-file, --regex and --json-path")
    try:
        if terms_file:
            return read_lines(terms_file, None)
        if regex is not None:
            return re.compile(regex, re.MULTILINE)
    except DataError as error:
        shared.refuse(f"{terms_file}: {error}")
    except re.error as error:
        shared.refuse(f"--regex is not a regular expression: {error}")
    return json_path if terms is None else [term for term in terms.split(",") if term.strip()]


def _in_words(comparison: "Comparison", with_self_check: bool) -> str:
    from sar_guard.offline.variability import conclusions

    lines = []
    for name, found in comparison.systems.items():
        figures = [
            f"{each.lower()} {cell}"
            for each, cell in zip(conclusions.HEADINGS, conclusions.figures(found), strict=True)
        ]
        lines += [
            f"{name}: {found.conclusion}",
            f"  {found.summary}",
            *(f"  {', '.join(each)}" for each in (figures[:5], figures[5:])),
        ]
        lines += [f"  {conclusions.self_check_in_words(found.self_check)}"] if with_self_check else []
    return "\n".join(
        [*lines, f"The margin is {conclusions.figure(comparison.margin)}, and alpha {comparison.alpha:g}."]
    )
