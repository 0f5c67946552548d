"""For `sar-guard compare --system`: from descriptions of models and a file of prompts to responses."""

import math
import shlex
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sar_guard.cli import chat_models, shared
from sar_guard.core.errors import ModelLoadError
from sar_guard.core.limits import MAX_TEXT_TOKENS
from sar_guard.guard import SARGuard, engine_of
from sar_guard.offline.data_file import DataError, read_lines
from sar_guard.offline.recording.columns import Columns
from sar_guard.offline.recording.questions import read_questions

if TYPE_CHECKING:
    from sar_guard.offline.variability.systems import System

_DEFAULTS = {"model": "", "base-url": "", "temperature": "1", "max-tokens": "128", "system": ""}
_TIMEOUT = 600


def parse_systems(descriptions: list[str]) -> dict[str, dict[str, str]]:
    systems: dict[str, dict[str, str]] = {}
    for description in descriptions:
        try:
            name, *settings = shlex.split(description)
            given = {key.replace("_", "-"): value for key, value in (each.split("=", 1) for each in settings)}
            found = _DEFAULTS | given
            is_valid = 0 <= float(found["temperature"]) < math.inf and 0 < int(found["max-tokens"]) <= MAX_TEXT_TOKENS
        except ValueError:
            is_valid = False
        if not is_valid or "=" in name or found.keys() - _DEFAULTS or not (found["model"] or found["base-url"]):
            shared.refuse(
                "--system takes a name, then model= or base-url=, and if you wish temperature=, max-tokens= and"
                f' system=, as in "new base-url=http://localhost:8000/v1 temperature=0.7"; not {description!r}'
            )
        if name in systems:
            shared.refuse(f"two systems are named {name!r}")
        if found["base-url"]:
            chat_models.check_url(found["base-url"])
        systems[name] = found
    return systems


def read_prompts(path: Path, encoding: str | None) -> list[str]:
    if path.suffix.casefold() == ".txt":
        prompts = read_lines(path, encoding)
    else:
        questions = read_questions(path, Columns(), encoding)
        prompts = ["\n\n".join(filter(None, [each.context, each.question])) for each in questions]
    if len(distinct := list(dict.fromkeys(prompts))) < len(prompts):
        shared.warn(f"{path}: {len(prompts) - len(distinct)} prompts are repeats, and are left out")
    return distinct


@contextmanager
def keeping(named: Path | None, experiment: object) -> Iterator[Path]:
    """The file for the responses: the user's, or else one that stays only if the command is cut short."""
    from sar_guard.offline.variability import unfinished

    path = named or unfinished.path_of_experiment(experiment)
    try:
        with nullcontext() if named else unfinished.removed_when_done(path):
            yield path
    except BaseException as error:
        if not named and path.exists():
            shared.warn(f"the responses so far are kept in {path}, and these systems and prompts go on from them")
        if isinstance(error, KeyboardInterrupt):
            shared.interrupted()
        raise


def responses_of(
    systems: dict[str, dict[str, str]],
    prompts: list[str],
    runs: int,
    path: Path,
    concurrency: int,
    guard: SARGuard | None,
) -> list[dict[str, Any]]:
    from sar_guard.offline.variability.collect import collected

    built = {name: _system(name, settings, guard) for name, settings in systems.items()}
    responses: list[dict[str, Any]] = []
    try:
        with (
            shared.writing(path),
            shared.progress_bar("Collecting") as progress,
            closing(collected(built, prompts, runs, path, concurrency)) as collection,
        ):
            bar = progress.add_task("", total=len(systems) * len(prompts) * runs, rows=0)
            for response in collection:
                responses.append(response)
                progress.update(bar, advance=1, rows=len(responses))
    except DataError as error:
        shared.refuse(f"{path}: {error}")
    except RuntimeError as error:
        if not isinstance(cause := error.__cause__, Exception):
            raise
        why = cause if isinstance(cause, ModelLoadError) else chat_models.describe(cause)
        shared.refuse(f"{error}: {why}; the same command resumes from here")
    return responses


def _system(name: str, settings: dict[str, str], guard: SARGuard | None) -> "System":
    from langchain_core.messages import HumanMessage, SystemMessage
    from langchain_core.runnables import RunnableLambda

    from sar_guard.offline.variability.systems import System

    url, limit, temperature = settings["base-url"] or None, int(settings["max-tokens"]), float(settings["temperature"])
    with chat_models.refusing_faults(url):
        llm = chat_models.chat_model(url, settings["model"] or None, limit, _TIMEOUT, "auto", temperature)
    first = [SystemMessage(settings["system"])] if settings["system"] else []
    system = System(
        name, RunnableLambda(lambda text: [*first, HumanMessage(text)]) | (guard.wrap(llm) if guard else llm)
    )
    estimator = guard and engine_of(guard).settings.estimators[0].name
    more = {
        "base-url": url and url.rpartition("@")[2],
        "max-tokens": limit,
        "system": settings["system"],
        "estimator": estimator,
    }
    system.setup += "".join(f", {key}={value}" for key, value in more.items() if value)
    return system
