"""`sar-guard doctor`: can the guard work on this server?"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sar_guard.cli import chat_models, shared
from sar_guard.cli.help_pages import Help, flag
from sar_guard.cli.set_up import SetUp
from sar_guard.core.limits import MAX_TEXT_TOKENS
from sar_guard.guard import engine_of
from sar_guard.models.loading import DEFAULT_SIMILARITY
from sar_guard.scoring.blend import AUTO

if TYPE_CHECKING:
    from sar_guard.cli.diagnosis import Finding

_STYLES = {"ok": "green", "note": "cyan", "warning": "yellow", "failed": "bold red"}
_SAMPLES = 5
_TIMEOUT = 120


HELP = Help(
    examples={
        "Check a server that has one model.": ("sar-guard doctor --base-url http://localhost:8000/v1"),
    },
    groups={
        "The server": "--base-url --model --server --max-tokens --timeout",
        "The guard that you mean to use": "--estimator --samples --similarity --device --precision",
    },
    notes={
        "What it probes": {
            "Answer, Samples": (
                "The kind of server, whether it returns log-probabilities, and how many requests the samples take."
            ),
            "Variety": (
                "Whether a hidden top-k narrows the samples, or all are the same. It draws up to 128 one-token"
                " samples at a very high temperature."
            ),
            "Log-probabilities": "Whether they are the model's own. It compares the same token at two temperatures.",
            "Decoding": "Whether speculative decoding invents log-probabilities, on a text that repeats.",
            "Split characters": "Whether characters outside ASCII lose a part of their log-probability.",
            "Scoring models": "Whether the guard's own small models load on this machine.",
            "Time, Tokens": "What one guarded call costs, beside an unguarded one.",
        },
    },
)


def doctor(
    base_url: Annotated[str, flag("URL", chat_models.BASE_URL_HELP)],
    model: Annotated[str | None, flag("NAME", "The model's name on the server. The default is its only one.")] = None,
    server: chat_models.ServerName = None,
    max_tokens: Annotated[
        int,
        flag("N", "The most tokens in an answer. Raise it for a model that reasons first.", min=1, max=MAX_TEXT_TOKENS),
    ] = 256,
    estimator: shared.Estimators = None,
    similarity: shared.SimilarityName = DEFAULT_SIMILARITY,
    samples: shared.Samples = _SAMPLES,
    timeout: Annotated[float, flag("SECONDS", "How long each probe may take.")] = _TIMEOUT,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
) -> None:
    """Check a server, and print the set-up to paste for it.

    It sends test requests, and says what works, what would distort the confidence, and how to mend that. It stops at
    the first probe that fails, and the exit code is then 1.

    After a warning the exit code is still 0: the guard works, but a threshold holds for this server only. A probe that
    sees no problem does not prove that there is none.
    """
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

    console = Console()
    try:
        llm = chat_models.served_model(base_url, model, max_tokens, timeout)
    except OpenAIError as error:
        cure = "check that the server runs, that --base-url ends in /v1, and OPENAI_API_KEY"
        _conclude(console, [Finding("failed", "Server", chat_models.describe(error), cure)])
    diagnosis = Diagnosis(llm, engine_of(guard))
    _conclude(console, diagnosis.findings())
    settings = {
        "server": (diagnosis.server_to_name(), None),
        "estimator": (estimator[0] if estimator and len(estimator) == 1 else estimator or AUTO, AUTO),
        "samples": (samples, _SAMPLES),
        "similarity": (similarity, DEFAULT_SIMILARITY),
        "timeout": (timeout, _TIMEOUT),
        "device": (device, "auto"),
        "precision": (precision, "auto"),
    }
    changed = {name: value for name, (value, default) in settings.items() if value != default}
    print(f"\n{SetUp(base_url, str(vars(llm)['model_name']), max_tokens, changed)}")


def _conclude(console: Console, findings: Iterable["Finding"]) -> None:
    """Shows each finding as it comes, and then the cures together. Exits if one failed."""
    from sar_guard.cli.diagnosis import OWN_MODELS

    shown = []
    for finding in findings:
        console.print(_row(finding))
        shown.append(finding)
    if failed := [each for each in shown if each.level == "failed"]:
        where = "until its own models load. The server is fine" if failed[0].topic == OWN_MODELS else "on this server"
        console.print(f"\nThe guard cannot work {where}.", style="bold red")
        _print_cures("Mend this, and run doctor again:", failed)
        raise typer.Exit(1)
    ending = ", but mind the warnings" if any(each.level == "warning" for each in shown) else ""
    console.print(f"\nThe guard can work on this server{ending}.", style="bold green")
    _print_cures("It will work better if you mend this:", shown)


def _print_cures(heading: str, findings: Iterable["Finding"]) -> None:
    if cures := dict.fromkeys(each.cure for each in findings if each.cure and each.is_certain):
        print(f"\n{heading}", *(f"- {cure}" for cure in cures), sep="\n")


def _row(finding: "Finding") -> Table:
    row = Table.grid(padding=(0, 1))
    row.add_column(width=8, style=_STYLES[finding.level])
    row.add_column(width=18, style="bold")
    row.add_column(overflow="fold")
    row.add_row(finding.level, finding.topic, Text(shared.printable(finding.text)))
    if finding.cure:
        row.add_row("", "", Text(f"Cure: {finding.cure}", style="italic"))
    return row
