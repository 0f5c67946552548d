"""What the commands have in common: options, and how a mistake ends."""

import io
import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, NoReturn, cast

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from sar_guard.cli.help_pages import flag
from sar_guard.core import extras
from sar_guard.core.errors import ModelLoadError
from sar_guard.core.limits import MAX_SAMPLES, MIN_SAMPLES
from sar_guard.guard import SARGuard
from sar_guard.models.loading import DEFAULT_ENTAILMENT, DEFAULT_SIMILARITY
from sar_guard.offline.trace_file import NotJSONLinesError, Row, read_rows
from sar_guard.scoring.estimators import FORMULA_NAMES

_FORMULAS = ", ".join(FORMULA_NAMES)
Estimators = Annotated[
    list[str] | None,
    flag(
        "NAME",
        "How the confidence is computed. The default, sar_auto, suits every kind of reply. The others are"
        f" grounding, {_FORMULAS}. Repeat the flag to have several reported; the first decides.",
        "--estimator",
    ),
]
_SIMILARITY = (
    "The model that tells how alike two texts are: a cross-encoder or an embedding model, by hub name, folder or URL."
)
_SAMPLES = (
    f"How many samples count, from {MIN_SAMPLES} to {MAX_SAMPLES}. A sample is a further answer to the"
    " same prompt. With 0, the answer's log-probabilities decide alone."
)
SimilarityName = Annotated[str, flag("NAME", _SIMILARITY)]
Samples = Annotated[int, flag("K", _SAMPLES)]
# Where a profile or a log may hold the setting, one that is left out differs from the default.
AnySimilarity = Annotated[str | None, flag("NAME", f"{_SIMILARITY} The default is {DEFAULT_SIMILARITY}.")]
AnySamples = Annotated[int | None, flag("K", f"{_SAMPLES} The default is 5.")]
Entailment = Annotated[
    str | None,
    flag(
        "NAME",
        "The model that tells whether one text follows from another, by hub name, folder or URL. By default"
        f" sar_auto and grounding run a multilingual model, and semantic_entropy runs {DEFAULT_ENTAILMENT}.",
    ),
]
Cache = Annotated[
    Path | None,
    flag(
        "DIR",
        "Where the models' results are kept, so that a second run computes only what is new. The default is"
        " sar-guard in XDG_CACHE_HOME, or else ~/.cache/sar-guard. You may delete it at any time.",
    ),
]
Threshold = Annotated[
    float | None,
    flag(
        "X",
        "An answer whose confidence is below this is uncertain. It is from 0 to 1, and 0.5 is a good start."
        " Without it, answers are only scored.",
    ),
]
DEVICE_HELP = "Where the models in this process run: auto, cpu, mps, cuda or cuda:N. A GPU needs the local extra."
PRECISION_HELP = (
    "The precision of the scoring models: auto, which is float32; float16 or bfloat16, for a GPU; or"
    " int8, for an x86 CPU. A lower one is faster, needs the local extra, and moves the confidence a"
    " little."
)
Device = Annotated[str, flag("NAME", DEVICE_HELP)]
Precision = Annotated[str, flag("NAME", PRECISION_HELP)]
Explain = Annotated[
    bool, flag(None, "Put the answer's tokens, with the doubt in each, and the samples in the JSON.", "--explain")
]
Adaptive = Annotated[
    bool | None,
    flag(
        None,
        "Stop gathering evidence once the confidence is far from the threshold. By default this is on for"
        " sar_auto, and off for any other estimator.",
    ),
]

_BIDI_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def printable(text: str) -> str:
    """Spell out control characters, so that no text can drive the terminal."""
    return "".join(ascii(char)[1:-1] if _is_control(char) else char for char in text)


def _is_control(char: str) -> bool:
    is_code = unicodedata.category(char) in ("Cc", "Cs") and char not in "\n\t"
    return is_code or unicodedata.bidirectional(char) in _BIDI_CONTROLS


def warn(message: str) -> None:
    print(f"sar-guard: {printable(message)}", file=sys.stderr)


def refuse(message: str) -> NoReturn:
    warn(message)
    raise typer.Exit(2)


def interrupted() -> NoReturn:
    warn("interrupted; the same command resumes from here")
    os._exit(130)  # All that counts is on disk. A plain exit would wait for the calls under way.


def checked_guard(estimator: list[str] | None, **settings: Any) -> SARGuard:
    try:
        return SARGuard(estimator=estimator or None, **settings)
    except (TypeError, ValueError) as error:
        refuse(str(error))
    except OSError as error:
        refuse(f"cannot read {error.filename}: {error.strerror}")


def require(extra: str) -> None:
    try:
        extras.require(extra)
    except ImportError as error:
        refuse(str(error))


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Before the work, so that none is lost, and no input either."""
    taken = {path.resolve() for path in inputs}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            refuse(f"{path} would be overwritten; choose another name")
        taken.add(path.resolve())
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
                refuse(f"cannot write {path}: it is a folder, or is not writable")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        refuse(f"cannot write {path}: {error.strerror}")


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sar-guard"


def warm_up(guard: SARGuard) -> None:
    try:
        guard.warm_up()
    except ModelLoadError as error:
        refuse(str(error))


@contextmanager
def opened(path: Path) -> Iterator["io.BufferedReader[Any]"]:
    if str(path) == "-":
        yield io.BufferedReader(cast(io.RawIOBase, getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)))
        return
    try:
        file = path.open("rb")
    except OSError as error:
        refuse(f"cannot read {path}: {error.strerror}")
    with file:
        yield file


def trace_rows(file: "io.BufferedReader[Any]", path: Path) -> Iterator[Row]:
    """Reads the first row at once, so that a wrong file is refused before a model loads."""
    rows = read_rows(file)
    try:
        return chain([next(rows, None) or refuse(f"{path} holds no traces")], rows)
    except NotJSONLinesError as error:
        refuse(f"{path} is not JSON Lines: {error}")


def progress_bar(work: str, *columns: TextColumn) -> Progress:
    return Progress(
        TextColumn(work),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[rows]} rows"),
        *columns,
        TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        # On one terminal, results must be printed above the bar; in a pipe they must stay in the pipe.
        redirect_stdout=sys.stdout.isatty(),
    )
