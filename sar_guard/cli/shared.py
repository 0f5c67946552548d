"""What the commands have in common: options, and how a mistake ends."""

import sys
import unicodedata
from typing import Annotated, Any, NoReturn

import typer

from sar_guard.errors import ModelLoadError
from sar_guard.guard import SARGuard
from sar_guard.limits import MAX_SAMPLES, MIN_SAMPLES

Estimators = Annotated[
    list[str] | None,
    typer.Option("--estimator", metavar="NAME", help="sar by default. Repeat it for more; the first decides."),
]
SimilarityName = Annotated[
    str, typer.Option(metavar="NAME", help="A cross-encoder or embedding model, by hub name or folder.")
]
Samples = Annotated[int, typer.Option(metavar="K", help=f"How many samples count, {MIN_SAMPLES} to {MAX_SAMPLES}.")]
Threshold = Annotated[float | None, typer.Option(metavar="X", help="A confidence below it is uncertain, 0 to 1.")]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, mps, cuda or cuda:N.")]
Precision = Annotated[
    str, typer.Option(metavar="NAME", help="Of the similarity model: auto, float32, float16 or bfloat16.")
]
Explain = Annotated[bool, typer.Option("--explain", help="Put the answer's tokens and the samples in the JSON.")]

_BIDI_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def printable(text: str) -> str:
    """Spell out control characters, so that no text can drive the terminal."""
    return "".join(ascii(char)[1:-1] if _is_control(char) else char for char in text)


def _is_control(char: str) -> bool:
    is_code = unicodedata.category(char) in ("Cc", "Cs") and char not in "\n\t"
    return is_code or unicodedata.bidirectional(char) in _BIDI_CONTROLS


def refuse(message: str) -> NoReturn:
    print(f"sar-guard: {printable(message)}", file=sys.stderr)
    raise typer.Exit(2)


def checked_guard(estimator: list[str] | None, **settings: Any) -> SARGuard:
    try:
        return SARGuard(estimator=estimator or "sar", **settings)
    except (TypeError, ValueError) as error:
        refuse(str(error))


def warm_up(guard: SARGuard) -> None:
    try:
        guard.warm_up()
    except ModelLoadError as error:
        refuse(str(error))
