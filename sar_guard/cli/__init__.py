"""The `sar-guard` command."""

import io
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from sar_guard.cli.ask import ask
from sar_guard.cli.calibrate import calibrate
from sar_guard.cli.compare import compare_systems
from sar_guard.cli.doctor import doctor
from sar_guard.cli.enrich import enrich
from sar_guard.cli.evaluate import evaluate
from sar_guard.cli.label import label
from sar_guard.cli.record import record
from sar_guard.cli.report import report
from sar_guard.cli.score import score
from sar_guard.cli.serve import serve
from sar_guard.cli.shared import warn
from sar_guard.core import extras

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(ask)
app.command()(score)
app.command()(doctor)
app.command()(record)
app.command()(enrich)
app.command("eval")(evaluate)
app.command()(label)
app.command()(calibrate)
app.command()(report)
app.command("compare")(compare_systems)
app.command()(serve)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("sar-guard"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Tell when a language model is guessing."""


def main() -> None:
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A model may write what the terminal cannot encode.
    try:
        app(prog_name="sar-guard")
    except ModuleNotFoundError as error:
        if not (extra := extras.extra_of(module := (error.name or "").partition(".")[0])):
            raise
        warn(extras.what_is_missing(extra, [module]))
        sys.exit(2)
