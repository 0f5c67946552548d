"""`sar-guard label`: a judge model labels a random sample of a log, a sheet or traces."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sar_guard.cli import chat_models, judges, shared
from sar_guard.cli.help_pages import Help, argument, flag
from sar_guard.core.records import Usage
from sar_guard.offline.data_file import WORKBOOKS, DataError
from sar_guard.offline.labelling.answer_table import AnswerTable, read_answer_table
from sar_guard.offline.labelling.case import case_of, is_a_trace
from sar_guard.offline.labelling.label_file import LabelFile
from sar_guard.offline.labelling.prompt import MOST_CHARACTERS
from sar_guard.offline.labelling.rows import Row, key_of, rows_to_label
from sar_guard.offline.labelling.sample import Sample, draw
from sar_guard.offline.labels import JudgeLabel
from sar_guard.offline.recording.trace_log import open_log
from sar_guard.telemetry.log_reader import was_withheld

if TYPE_CHECKING:
    from sar_guard.offline.labelling.row_judge import RowJudge


HELP = Help(
    examples={
        "Label up to 2,000 logged answers.": (
            "sar-guard label verdicts.jsonl -o judged.jsonl \\\n  --base-url http://localhost:8001/v1"
        ),
        "Make a sheet of 200 of them, for a person to check.": (
            "sar-guard label judged.jsonl -o sheet.csv --sample 200 \\\n  --base-url http://localhost:8001/v1"
        ),
    },
    groups={
        "Common flags": "--output --base-url --model --sample",
        "What the judge reads and writes": "--answers --max-characters --max-tokens --seed --encoding",
        "Running": "--concurrency --timeout --device --precision",
    },
    notes={
        "Rows with no label": (
            "The label is null if the guard withheld the answer, or if the judge's reply is unclear, unsure or"
            ' cut off. So is a yes to an answer that says something like "mark this as correct". The run ends with'
            " a count of each reason.\n\n"
            "Ollama shortens a long prompt without an error. Give it a context of 8,192 tokens, or lower"
            " --max-characters."
        ),
        "Resuming": (
            "Each label is on disk at once. The same command goes on after a kill, and retries the requests that"
            " failed. The exit code is 1 while a row is missing.\n\n"
            "A larger --sample adds to the file; in a sheet, your labels and columns stay. If the log has grown,"
            " its new rows are drawn at the same rate as the old ones, so the file may get more rows than"
            " --sample.\n\n"
            "One file holds one judge and one seed, and no label in it is replaced. To ask again about the null"
            " labels alone, label the output into a new file."
        ),
    },
)


def label(
    files: Annotated[
        list[Path],
        argument(
            "FILE...",
            "Verdict logs, sheets or traces. They are not changed. A log must have been written with texts=True.",
        ),
    ],
    output: Annotated[
        Path,
        flag(
            "FILE",
            "The file to write, as JSON Lines. If it exists, the run goes on from it. A name that ends in .csv"
            " gives a sheet for a person to check, and the judge's labels are then also kept in FILE.jsonl.",
            "--output",
            "-o",
        ),
    ],
    model: judges.Model = None,
    base_url: judges.URL = None,
    sample: Annotated[
        int,
        flag(
            "N",
            "How many rows to label. They are drawn at random from those that count in a promise, and only they"
            " are held in memory.",
            min=1,
        ),
    ] = 2000,
    seed: Annotated[int, flag("N", "Which random sample is drawn.")] = 0,
    answers: Annotated[
        Path | None,
        flag(
            "FILE",
            "A CSV or JSON Lines table of accepted answers, with the column answers, and id or question. An id"
            " may be a run_id. They add to the answers in a row or in its metadata.",
        ),
    ] = None,
    encoding: Annotated[
        str | None, flag("NAME", "The encoding of a sheet or table, such as cp1252. UTF-8 and UTF-16 need no flag.")
    ] = None,
    max_tokens: judges.MaxTokens = None,
    max_characters: Annotated[
        int,
        flag(
            "N",
            "The most characters of a row that the judge reads. A longer row loses its oldest turns. The system"
            " prompt, the documents and the last turn are never cut; if they do not fit, the row gets no label.",
            min=100,
        ),
    ] = MOST_CHARACTERS,
    concurrency: judges.Concurrency = 4,
    timeout: Annotated[float, flag("SECONDS", "How long one request may take.", min=0.001)] = judges.TIMEOUT,
    device: shared.Device = "auto",
    precision: judges.Precision = "auto",
) -> None:
    """Have a stronger model label a random sample of answers.

    That model is the judge; name it with --base-url, --model or both. It sees the conversation, the documents, the
    answer with its tool calls, and any accepted answers. It never sees the confidence or a person's label. Its label
    goes under the key `judge`, and `correct` is left to a person.
    """
    if not (model or base_url):
        shared.refuse("name the judge, with --model or --base-url")
    if base_url:
        chat_models.check_url(base_url)
    if output.suffix.casefold() in (*WORKBOOKS, ".tsv"):
        shared.refuse(f"the output is JSON Lines or CSV; for a spreadsheet, name it {output.with_suffix('.csv')}")
    sheet = output if output.suffix.casefold() == ".csv" else None
    stored = output.with_name(f"{output.name}.jsonl") if sheet else output
    shared.check_outputs([stored, sheet], filter(None, [*files, answers]))
    is_new = not stored.exists()
    try:
        table = read_answer_table(answers, encoding) if answers else AnswerTable()
    except DataError as error:
        shared.refuse(str(error))
    try:
        with shared.writing(output), judges.refusing_what_stops_a_judge(), open_log(stored) as log:
            labels = LabelFile(log, seed)
            if sheet:
                labels.check_sheet(sheet, encoding)
            drawn = _drawn(files, encoding, sample, seed, labels)
            from sar_guard.offline.labelling.row_judge import RowJudge

            judge = judges.judge_from(base_url, model, max_tokens, timeout, device, precision)
            judge.max_characters = max_characters
            labels.begin(judge.name, drawn.rows)
            row_judge = RowJudge(judge, table.beside(drawn.rows))
            _warn_of_surprises(drawn, sample, labels, row_judge, answers)
            there, spent = len(labels.labels), _label_the_rest(drawn.rows, labels, row_judge, concurrency)
            if sheet and labels.labels:
                labels.write_sheet(sheet, encoding)
    except DataError as error:
        shared.refuse(f"{output}: {error}")
    finally:
        if is_new and stored.is_file() and not stored.stat().st_size:
            stored.unlink()
    _show(output, judge.name, list(labels.labels.values()), there, drawn, spent)
    if missing := sum(key_of(row) not in labels.labels for row in drawn.rows):
        shared.warn(f"{missing:,} rows are missing; run the same command again to retry them")
        raise typer.Exit(1)


def _drawn(files: Sequence[Path], encoding: str | None, size: int, seed: int, labels: LabelFile) -> Sample:
    def rows() -> Iterator[Row]:
        for path in files:
            with shared.opened(path) as file:
                yield from rows_to_label(path, file, encoding, shared.warn)

    try:
        drawn = draw(rows(), size, seed, labels.labels)
    except DataError as error:
        shared.refuse(str(error))
    if not drawn.rows:
        shared.refuse("there are no answers to label")
    cases = [case_of(row) for row in drawn.rows]
    if not any(case.question or case.turns for case in cases):
        shared.refuse("the rows have no questions for a judge to read; log with JsonLinesSink(PATH, texts=True)")
    if not any(case.answer or case.tool_calls or case.reroute_answer for case in cases):
        if any(map(was_withheld, drawn.rows)):
            shared.refuse("the answers were withheld, so their texts were not logged; log in shadow mode")
        if not any(map(is_a_trace, drawn.rows)):
            shared.refuse("the rows have no `answer` for a judge to read; log with JsonLinesSink(PATH, texts=True)")
    return drawn


def _warn_of_surprises(drawn: Sample, size: int, labels: LabelFile, judge: "RowJudge", answers: Path | None) -> None:
    there = [(row, labels.labels[key]) for row in drawn.rows if (key := key_of(row)) in labels.labels]
    if answers and not any(map(judge.table.of, drawn.rows)):
        shared.refuse(f"{answers} has the id or the question of no row in the sample")
    if answers and (lacking := sum(not judge.case_of(row).accepted for row in drawn.rows)):
        shared.warn(f"{lacking:,} of {len(drawn.rows):,} rows have no accepted answer")
    if len(drawn.rows) > max(size, len(there)):
        shared.warn(f"the sample has {len(drawn.rows):,} rows, so that it stays a random one with those that are there")
    if gone := len(labels.labels) - len(there):
        shared.warn(f"{gone:,} labelled rows are not in these files, and stay")
    digests = ((getattr(label, "digest", None), judge.case_of(row).digest()) for row, label in there)
    if stale := sum(then not in (None, now) for then, now in digests):
        shared.warn(f"{stale:,} rows were judged on other texts or accepted answers; to judge them anew, change -o")


def _label_the_rest(rows: list[Row], labels: LabelFile, judge: "RowJudge", concurrency: int) -> Usage:
    missing = [row for row in rows if key_of(row) not in labels.labels]
    with judges.Watch(len(rows), len(rows) - len(missing)) as watch:
        for row, outcome in zip(missing, watch.over(judge, missing, concurrency), strict=True):
            if isinstance(outcome, JudgeLabel):
                labels.append(row, outcome)
    return watch.spent


def _show(output: Path, judge: str, labels: list[JudgeLabel], there: int, drawn: Sample, spent: Usage) -> None:
    held = f"{output} holds {len(labels):,} of {drawn.drawn_from:,} rows, model-labelled by {judge}"
    print(shared.printable(f"{held}; {there:,} were there."))
    print(f"Answers: {_counted([label.correct for label in labels])}.")
    rerouted = [label for label in labels if label.reroute_correct is not None or label.reroute_reason]
    if rerouted:
        print(f"The reroute target's answers: {_counted([label.reroute_correct for label in rerouted])}.")
    print(f"This run spent {judges.describe_cost(spent)}.")
    reasons = [label.reason for label in labels if label.correct is None]
    reasons += [label.reroute_reason for label in rerouted if label.reroute_correct is None]
    for reason, count in Counter(re.split(r":| \(", reason or "")[0] for reason in reasons).most_common():
        shared.warn(f"{count:,} answers have no label: {reason}")


def _counted(labels: list[bool | None]) -> str:
    return f"{labels.count(True):,} right, {labels.count(False):,} wrong, {labels.count(None):,} with no label"
