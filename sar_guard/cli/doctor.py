"""`sar-guard doctor`: can the guard work on this server?"""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sar_guard.cli import chat_models, shared
from sar_guard.core.limits import MAX_TEXT_TOKENS
from sar_guard.guard import engine_of
from sar_guard.models.loading import DEFAULT_SIMILARITY

if TYPE_CHECKING:
    from sar_guard.cli.diagnosis import Finding

_STYLES = {"ok": "green", "note": "cyan", "warning": "yellow", "failed": "bold red"}


def doctor(
    base_url: Annotated[str, typer.Option(metavar="URL", help=chat_models.BASE_URL_HELP)],
    model: Annotated[str | None, typer.Option(metavar="NAME", help="By default the server's only model.")] = None,
    server: chat_models.ServerName = None,
    max_tokens: Annotated[int, typer.Option(metavar="N", min=1, max=MAX_TEXT_TOKENS, help="An answer's limit.")] = 256,
    estimator: shared.Estimators = None,
    similarity: shared.SimilarityName = DEFAULT_SIMILARITY,
    samples: shared.Samples = 5,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For each probe.")] = 120,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
) -> None:
    """Probe a server: what works, what distorts the score, and the cost. Exit 1 if the guard cannot work there."""
    chat_models.check_url(base_url)
    guard = shared.checked_guard(
        server=server,
        estimator=estimator,
        similarity=similarity,
        samples=samples,
        timeout=timeout,
        device=device,
        precision=precision,
    )
    from openai import OpenAIError

    from sar_guard.cli.diagnosis import Diagnosis, Finding

    console, levels = Console(), set()
    try:
        llm = chat_models.served_model(base_url, model, max_tokens, timeout)
    except OpenAIError as error:
        cure = "check that the server runs, that --base-url ends in /v1, and OPENAI_API_KEY"
        findings = iter([Finding("failed", "Server", chat_models.describe(error), cure)])
    else:
        findings = Diagnosis(llm, engine_of(guard)).findings()
    for finding in findings:
        levels.add(finding.level)
        console.print(_row(finding))
    if "failed" in levels:
        console.print("\nThe guard cannot work on this server.", style="bold red")
        raise typer.Exit(1)
    ending = ", but mind the warnings" if "warning" in levels else ""
    console.print(f"\nThe guard can work on this server{ending}.", style="bold green")


def _row(finding: "Finding") -> Table:
    row = Table.grid(padding=(0, 1))
    row.add_column(width=8, style=_STYLES[finding.level])
    row.add_column(width=18, style="bold")
    row.add_column(overflow="fold")
    row.add_row(finding.level, finding.topic, Text(shared.printable(finding.text)))
    if finding.cure:
        row.add_row("", "", Text(f"Cure: {finding.cure}", style="italic"))
    return row
