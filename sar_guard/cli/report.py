"""`sar-guard report`: a page from verdict logs, and a sample of them to label."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from sar_guard.cli import shared
from sar_guard.cli.help_pages import Help, argument, flag
from sar_guard.offline.trace_file import NotJSONLinesError, read_rows
from sar_guard.policy.profile import Profile
from sar_guard.telemetry.log_reader import NotAVerdictError

if TYPE_CHECKING:
    from sar_guard.offline.reports.labelled_log import LabelledLog


HELP = Help(
    examples={
        "Report on a log and its rotated parts.": ("sar-guard report verdicts.jsonl* -o report.html"),
        "Draw 300 answers to label.": ("sar-guard report verdicts.jsonl --export sheet.csv --sample 300"),
    },
    groups={
        "The report": "--output --profile --labels --price",
        "A sheet to label": "--export --sample --seed",
    },
)


def report(
    logs: Annotated[
        list[Path],
        argument(
            "LOG...", "Verdict logs, or - for standard input. A torn or unreadable line is left out, with a warning."
        ),
    ],
    output: Annotated[Path, flag("FILE", "The page to write.", "--output", "-o")] = Path("report.html"),
    profile: Annotated[
        Path | None,
        flag(
            "FILE",
            "Show how many answers would pass this profile's threshold, and look for drift from the profile. A shadow"
            " log's confidences become those at which a guard with the profile would stop gathering evidence. The"
            " statuses and actions stay as they were logged.",
        ),
    ] = None,
    labels: Annotated[
        list[Path] | None,
        flag(
            "FILE",
            "Which answers were right: a sheet, the output of label, or a table with the columns id and correct."
            " Repeat the flag for more files.",
        ),
    ] = None,
    price: Annotated[
        list[str] | None,
        flag(
            "MODEL=X",
            "What a million tokens of a model cost. Write MODEL=IN/OUT if input and output differ. Repeat the"
            " flag for each model.",
        ),
    ] = None,
    export: Annotated[
        Path | None,
        flag(
            "CSV",
            "Write a random sample to this sheet, for a person to label and for calibrate to read. A file that"
            " exists is not overwritten.",
        ),
    ] = None,
    sample: Annotated[int, flag("N", "How many rows the sheet gets.", min=1, max=20000)] = 500,
    seed: Annotated[int | None, flag("N", "Draw the same sample each time. By default each run draws another.")] = None,
) -> None:
    """Show confidence, drift, errors and cost from verdict logs.

    It writes one HTML page, which loads nothing else. The page shows the confidence over time and by model or tag, the
    rates of abstention, reroute and failure, the cost, drift, and the least confident answers. With labels and prices,
    it also shows whether rerouting pays. This needs the evaluation extra.
    """
    shared.require("evaluation")
    from sar_guard.offline.calibration.labelled_rows import labels_by_id
    from sar_guard.offline.data_file import WORKBOOKS, DataError
    from sar_guard.offline.reports.labelled_log import LabelledLog
    from sar_guard.offline.reports.monitoring import Summary, render
    from sar_guard.offline.reports.prices import PriceError, read_prices
    from sar_guard.offline.reports.sheets import write_sheet

    if len({path.resolve() for path in logs}) < len(logs):
        shared.refuse("a log is named twice, and would count twice")
    if sheet := next((path for path in logs if path.suffix.casefold() in (".csv", ".tsv", *WORKBOOKS)), None):
        shared.refuse(f"{sheet} is a sheet; give it with --labels, beside the log that it was drawn from")
    if export and export.suffix.casefold() in WORKBOOKS:
        shared.refuse(f"the sheet is CSV, which a spreadsheet opens; name it {export.with_suffix('.csv')}")
    shared.check_outputs([output, export], filter(None, [*logs, *(labels or ()), profile]))
    if export and export.is_file() and export.stat().st_size:
        shared.refuse(f"{export} exists, and may hold labels; remove it, or choose another name")
    try:
        reference = Profile.load(profile) if profile else None
    except (OSError, ValueError) as error:
        shared.refuse(f"cannot read {profile}: {error.strerror}" if isinstance(error, OSError) else str(error))
    try:
        prices = read_prices(price or ())
        labelled = LabelledLog(labels_by_id(labels or ()), sample if export else 0, seed, reference)
    except (DataError, PriceError) as error:
        shared.refuse(str(error))

    cautions = [problem for path in logs if (problem := _read(path, labelled))]
    if not len(labelled.log):
        shared.refuse("there are no verdicts" + "".join(f"; {problem}" for problem in cautions[:1]))
    cautions += labelled.cautions()
    for problem in cautions:
        shared.warn(problem)
    try:
        summary = Summary(labelled, prices)
    except PriceError as error:
        shared.refuse(str(error))
    with shared.writing(output):
        output.write_text(render(summary, cautions), encoding="utf-8", errors="backslashreplace")
    print(shared.printable("\n".join(summary.lines())))
    shared.warn(f"wrote {output}")
    if export:
        records = labelled.sample
        with shared.writing(export):
            write_sheet(export, records)
        among = f", drawn from the {labelled.judged:,} that a judge has labelled" if labelled.judged else ""
        shared.warn(f"wrote {len(records)} rows to {export}{among}; fill in `correct` with yes or no")
        if not any(record.get("answer") for record in records):
            shared.warn("the log has no answers; find them by run_id, or log with texts=True")


def _read(path: Path, log: "LabelledLog") -> str | None:
    """Says which lines were left out, if any."""
    from sar_guard.offline.reports.labelled_log import LabelError

    first, count = None, 0
    with shared.opened(path) as file:
        try:
            for row in read_rows(file):
                try:
                    if row.problem:
                        raise NotAVerdictError(f"{row.problem}; its writer may have been stopped")
                    log.add(row.value)
                except NotAVerdictError as error:
                    first, count = first or f"line {row.line} is left out: {error}", count + 1
                except LabelError as error:
                    shared.refuse(f"{path}, line {row.line}: {error}")
        except NotJSONLinesError as error:
            shared.refuse(f"{path} is not JSON Lines: {error}")
    return first and f"{path}: {first}" + (f" ({count:,} lines are left out in all)" if count > 1 else "")
