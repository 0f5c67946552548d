"""The `sar-guard` command."""

import io
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from sar_guard.cli import ask, calibrate, compare, doctor, enrich, evaluate, label, record, report, score, serve
from sar_guard.cli.help_pages import Help, command_with, group_with
from sar_guard.cli.shared import warn
from sar_guard.core import extras

HELP = Help(
    examples={
        "Check your server, and get the set-up to paste.": "sar-guard doctor --base-url http://localhost:8000/v1",
        "See a command's flags and examples.": "sar-guard calibrate --help",
    },
    groups={
        "Start here": "doctor ask serve",
        "Choose a threshold, and watch it": "label calibrate report",
        "Test on your own questions": "record eval score enrich compare",
    },
    notes={
        "Exit codes": {
            "0": "All went well, whether the answers were confident or not.",
            "1": (
                "Something failed or could not be certified. An answer could not be scored, a row is missing, the"
                " labels do not support the goal, a --fail-if flag of compare holds, or doctor found that the guard"
                " cannot work."
            ),
            "2": "A flag or a file is wrong, or a model or server could not be used.",
        },
    },
)

app = typer.Typer(
    cls=group_with(HELP),
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(cls=command_with(ask.HELP))(ask.ask)
app.command(cls=command_with(score.HELP))(score.score)
app.command(cls=command_with(doctor.HELP))(doctor.doctor)
app.command(cls=command_with(record.HELP))(record.record)
app.command(cls=command_with(enrich.HELP))(enrich.enrich)
app.command("eval", cls=command_with(evaluate.HELP))(evaluate.evaluate)
app.command(cls=command_with(label.HELP))(label.label)
app.command(cls=command_with(calibrate.HELP))(calibrate.calibrate)
app.command(cls=command_with(report.HELP))(report.report)
app.command("compare", cls=command_with(compare.HELP))(compare.compare_systems)
app.command(cls=command_with(serve.HELP))(serve.serve)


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
    """Tell when a language model is guessing.

    Results go to standard output. Progress and warnings go to standard error.
    """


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
