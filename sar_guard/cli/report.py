"""`sar-guard report`: a page from verdict logs, and a sample of them to label."""

from pathlib import Path
from typing import Annotated

import typer

from sar_guard.cli import shared
from sar_guard.offline.trace_file import NotJSONLinesError, read_rows
from sar_guard.policy.profile import Profile
from sar_guard.telemetry.log_reader import Log, NotAVerdictError


def report(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="Verdict logs, or - for standard input.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The page.")] = Path("report.html"),
    profile: Annotated[Path | None, typer.Option(metavar="FILE", help="Look for drift from this profile.")] = None,
    export: Annotated[Path | None, typer.Option(metavar="CSV", help="Write a random sample here, to label.")] = None,
    sample: Annotated[int, typer.Option(metavar="N", min=1, max=20_000, help="The size of that sample.")] = 500,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Makes the sample repeat.")] = None,
) -> None:
    """Show confidence, actions, failures and cost over time, from verdict logs."""
    shared.require("evaluation")
    from sar_guard.offline.reports.monitoring import Summary, render
    from sar_guard.offline.reports.sheets import write_sheet

    if len({path.resolve() for path in logs}) < len(logs):
        shared.refuse("a log is named twice, and would count twice")
    shared.check_outputs([output, export], filter(None, [*logs, profile]))
    if export and export.is_file() and export.stat().st_size:
        shared.refuse(f"{export} exists, and may hold labels; remove it, or choose another name")
    try:
        reference = Profile.load(profile) if profile else None
    except (OSError, ValueError) as error:
        shared.refuse(f"cannot read {profile}: {error.strerror}" if isinstance(error, OSError) else str(error))

    log = Log(sample if export else 0, seed)
    unread = [problem for path in logs if (problem := _read(path, log))]
    if not len(log):
        shared.refuse("there are no verdicts" + "".join(f"; {problem}" for problem in unread[:1]))
    for problem in unread:
        shared.warn(problem)
    summary = Summary(log, reference)
    with shared.writing(output):
        output.write_text(render(summary, unread), encoding="utf-8", errors="backslashreplace")
    rates = ", ".join(f"{flags.mean():.1%} {name}" for name, flags in summary.flags.items())
    print(f"{len(log):,} records: {rates}." + (f"\n{shared.printable(summary.drift.said)}" if summary.drift else ""))
    shared.warn(f"wrote {output}")
    if export:
        with shared.writing(export):
            write_sheet(export, log.sample)
        shared.warn(f"wrote {len(log.sample)} rows to {export}; fill in `correct` with yes or no")
        if not any(record.get("answer") for record in log.sample):
            shared.warn("the log has no answers; find them by run_id, or log with texts=True")


def _read(path: Path, log: Log) -> str | None:
    """Says which lines were left out, if any."""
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
        except NotJSONLinesError as error:
            shared.refuse(f"{path} is not JSON Lines: {error}")
    return first and f"{path}: {first}" + (f" ({count:,} lines are left out in all)" if count > 1 else "")
