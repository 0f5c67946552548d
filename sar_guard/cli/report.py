"""`sar-guard report`: a page from verdict logs, and a sample of them to label."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sar_guard.cli import shared
from sar_guard.offline.trace_file import NotJSONLinesError, read_rows
from sar_guard.policy.profile import Profile
from sar_guard.telemetry.log_reader import NotAVerdictError

if TYPE_CHECKING:
    from sar_guard.offline.reports.labelled_log import LabelledLog


def report(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="Verdict logs, or - for standard input.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The page.")] = Path("report.html"),
    profile: Annotated[Path | None, typer.Option(metavar="FILE", help="Use its threshold, and look for drift.")] = None,
    labels: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A sheet, the output of `label`, or ids with `correct`. Repeat it for more."),
    ] = None,
    price: Annotated[
        list[str] | None,
        typer.Option(metavar="MODEL=X", help="Of a million tokens; or MODEL=IN/OUT. Repeat it for each model."),
    ] = None,
    export: Annotated[Path | None, typer.Option(metavar="CSV", help="Write a random sample here, to label.")] = None,
    sample: Annotated[int, typer.Option(metavar="N", min=1, max=20_000, help="The size of that sample.")] = 500,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Makes the sample repeat.")] = None,
) -> None:
    """Show confidence, drift, errors and cost from verdict logs, and whether rerouting pays."""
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
        labelled = LabelledLog(labels_by_id(labels or ()), sample if export else 0, seed)
    except (DataError, PriceError) as error:
        shared.refuse(str(error))

    cautions = [problem for path in logs if (problem := _read(path, labelled))]
    if not len(labelled.log):
        shared.refuse("there are no verdicts" + "".join(f"; {problem}" for problem in cautions[:1]))
    cautions += labelled.cautions()
    for problem in cautions:
        shared.warn(problem)
    try:
        summary = Summary(labelled, reference, prices)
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
