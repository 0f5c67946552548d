"""`sar-guard compare`: whether a new version's answers vary more than the old one's."""

import json
import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sar_guard.cli import compared_systems, shared
from sar_guard.cli.help_pages import Help, argument, flag
from sar_guard.core.errors import ModelLoadError, ScoringError
from sar_guard.offline.data_file import DataError, column_key, read_lines

if TYPE_CHECKING:
    from sar_guard.offline.variability.comparison import Comparison


HELP = Help(
    examples={
        "Run two temperatures, and fail if the new one varies more.": (
            "sar-guard compare prompts.txt --baseline old --fail-if-grows \\\n"
            '  --system "old base-url=http://localhost:8000/v1 temperature=0.2" \\\n'
            '  --system "new base-url=http://localhost:8000/v1 temperature=1"'
        ),
        "Compare the counts in a spreadsheet.": ("sar-guard compare counts.csv --baseline old -o report.html"),
    },
    groups={
        "Common flags": "--baseline --output --json --csv --fail-if-grows --fail-if-inconclusive",
        "Running the systems": "--system --runs --responses --concurrency --estimator",
        "What is counted": "--metric --terms --terms-file --regex --json-path --encoding",
        "The test": "--margin --alpha --self-check",
    },
    notes={
        "Metrics": {
            "lists": "The number of distinct ordered lists of items. A B C, B A C and A B D make three.",
            "sets": "The number of distinct sets of items. The same three make two.",
            "meanings": "The number of groups of texts that entail each other, by the guard's entailment model.",
            "entropy": "The entropy of the lists, in bits. One stray run in ten counts for less than an even split.",
            "confidence": "The guard's mean confidence. A lower one counts as varying more.",
        },
        "Conclusions": {
            "identical": "The values are the same in every row.",
            "different": (
                "The paired t-test is significant after Holm's correction, and the mean difference reaches the margin."
            ),
            "equivalent": "Two one-sided t-tests show that the true difference is inside the margin.",
            "inconclusive": (
                "Neither is shown, which does not mean that they are the same. The result says how many prompts it"
                " would take."
            ),
        },
        "Unequal runs": (
            "Counts grow with the runs. So if the systems have unequal runs of a prompt, each value is what the"
            " fewest runs would give on average. A third system with under half the runs of two others counts as"
            " missing there."
        ),
        "Resuming": (
            "If a run is cut short, run it again with the same systems and prompts. Without --responses, they"
            " wait in a file unfinished-responses-*.jsonl in the working folder, which is deleted when the"
            " comparison succeeds. A system whose settings have changed is refused.\n\n"
            "After Ctrl-C or a system's failure, the calls under way get 10 seconds to finish, and are stored"
            " too. Another Ctrl-C ends that wait."
        ),
    },
)


def compare_systems(
    table: Annotated[
        Path,
        argument(
            "TABLE",
            "A ready table, with a row for each prompt and a column for each system, as a spreadsheet exports it."
            " Or stored responses: JSON Lines, CSV or TSV with the columns system, prompt, response and optionally"
            " confidence. With --system, it holds the prompts: a .txt file with one a line, or questions as for"
            " record.",
        ),
    ],
    baseline: Annotated[str, flag("COLUMN", "The name of the system that the others are compared with.")],
    alpha: Annotated[
        float, flag("X", "The chance of a false alarm that you accept, over all systems together.")
    ] = 0.05,
    margin: Annotated[
        float | None,
        flag(
            "M",
            "The smallest difference that matters to you. The default is a tenth of the baseline's mean, but at"
            " least 0.5 for a count, 0.1 bit for entropy and 0.02 for confidence.",
        ),
    ] = None,
    as_json: Annotated[bool, flag(None, "Print the figures as JSON.", "--json")] = False,
    output: Annotated[
        Path | None,
        flag(
            "FILE",
            "Write an HTML report, with the prompts that changed most. It needs the evaluation extra.",
            "--output",
            "-o",
        ),
    ] = None,
    csv: Annotated[Path | None, flag("FILE", "Write the table, for a spreadsheet.")] = None,
    self_check: Annotated[
        bool,
        flag(
            None,
            "Run 2,000 trials on your data with no true change. They show how often a false alarm is raised, and"
            " the least change that is caught four times in five. They cannot show whether your prompts stand for"
            " your traffic.",
            "--self-check",
        ),
    ] = False,
    fail_if_grows: Annotated[
        bool, flag(None, "Exit with 1 if a system is different and varies more.", "--fail-if-grows")
    ] = False,
    fail_if_inconclusive: Annotated[
        bool, flag(None, "Exit with 1 if a system cannot be judged.", "--fail-if-inconclusive")
    ] = False,
    metric: Annotated[
        str | None,
        flag("NAME", "What is measured for each prompt. The metrics are listed below, and lists is the default."),
    ] = None,
    terms: Annotated[
        str | None,
        flag(
            "A,B,C",
            "Count only these terms in a response, in the order in which they appear. By default the whole text"
            " counts, without its case and spacing. Give at most one of this flag and the next three.",
        ),
    ] = None,
    terms_file: Annotated[Path | None, flag("FILE", "Count the terms in this file, which has one a line.")] = None,
    regex: Annotated[
        str | None, flag("PATTERN", "Count the matches of this regular expression, or their groups.")
    ] = None,
    json_path: Annotated[
        str | None, flag("PATH", "Count the values at this JSON path, such as $.items[*].name.")
    ] = None,
    system: Annotated[
        list[str] | None,
        flag(
            "TEXT",
            "A system to run; repeat the flag for each. The text is a name, then base-url= or model= or both. It"
            " may add temperature= (1 by default), max-tokens= (128) and system=, the system prompt.",
        ),
    ] = None,
    runs: Annotated[
        int | None,
        flag(
            "N",
            "How often each system answers each prompt; the default is 10. For a ready table, give the runs"
            " behind each count, which is the highest that a count can be.",
        ),
    ] = None,
    responses: Annotated[
        Path | None,
        flag(
            "FILE",
            "Keep the responses in this file, and go on from those that it holds. By default they are kept only"
            " until the results are out.",
        ),
    ] = None,
    concurrency: Annotated[int, flag("N", "How many calls run at a time.", min=1, max=256)] = 4,
    estimator: Annotated[
        str | None, flag("NAME", "The guard's estimator, for --metric confidence. The default is sar_auto.")
    ] = None,
    encoding: Annotated[
        str | None, flag("NAME", "The encoding of TABLE, such as cp1252. UTF-8 and UTF-16 need no flag.")
    ] = None,
) -> None:
    """Tell whether a new version's answers vary more.

    Each system answers each prompt many times. The distinct answers are counted, and the counts are compared with the
    baseline's, prompt by prompt. It can run the systems itself, or read stored responses or a ready table.
    """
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
