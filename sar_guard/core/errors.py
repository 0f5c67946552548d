"""Why an answer could not be scored, in words that are safe to put in a verdict."""

import logging
import re
import traceback
from collections.abc import Iterable, Sequence

from pydantic import ValidationError

from sar_guard.core import extras

logger = logging.getLogger("sar_guard")

_MOST_CHARACTERS = 300
_MODULE = r"[\w.-]{1,100}"


class ScoringError(Exception):
    """Ends in a `failed` verdict. Its message is the reason, so it never quotes an answer or a sample."""


class ModelLoadError(OSError):
    """A model could not be found, downloaded or used."""


def describe_invalid(error: ValidationError, within: str = "") -> str:
    """Name the first bad field and what is wrong with it, without its value."""
    first = error.errors(include_input=False)[0]
    path = within + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
    message = first["msg"].removeprefix("Value error, ")
    return f"{path.lstrip('.')}: {message}" if path else message


def describe_error(error: Exception, texts: Iterable[str], secrets: Sequence[str] = ()) -> str:
    """Name a foreign exception without repeating any of `texts`, which may be withheld."""
    if isinstance(error, ScoringError | ModelLoadError):
        return str(error)
    if logger.isEnabledFor(logging.DEBUG):
        logger.debug("scoring failed\n%s", without_secrets("".join(traceback.format_exception(error)), secrets))
    if isinstance(error, ImportError) and (module := _module_of(error)):
        return _describe_import(error, without_secrets(module, secrets), list(texts))
    # Exceptions quote their data after a colon, a quote or a bracket.
    clause = re.split(r"""[:\n{\[("]|(?<!\w)'""", without_secrets(str(error), secrets))[0].strip()[:_MOST_CHARACTERS]
    quoted = (word for text in texts for word in [text.strip(), *re.findall(r"\w{4,}|\d+", text)] if word)
    if not clause or any(word in clause for word in quoted):
        return type(error).__name__
    return f"{type(error).__name__}: {clause}"


def _module_of(error: ImportError) -> str | None:
    """Libraries raise their own advice over Python's error, which alone has the name."""
    for each in (error, error.__cause__ or error.__context__):
        if isinstance(each, ImportError):
            found = re.fullmatch(f"({_MODULE})", each.name or "") or re.match(
                f"No module named '({_MODULE})'", str(each)
            )
            if found:
                return found[1]
    return None


def _describe_import(error: ImportError, module: str, texts: list[str]) -> str:
    """Without the class's name, at which a log without texts would end the reason."""
    extra = extras.extra_of(module)
    # Code may import what an answer names. A name of ours that only resembles a word of the answer is no quotation.
    words = {word for text in texts for word in re.findall(r"\w+", text.casefold())}
    parts = re.split(r"[.-]" if extra else r"[._-]", module.casefold())
    resembles = not extra and any(len(word) >= 4 and word in module.casefold() for word in words)
    if resembles or words & {*parts, *module.casefold().split(".")}:
        return type(error).__name__
    said = f"the package {module!r} is missing, or cannot be imported"
    return f"{said}; it is in the {extra} extra, so {extras.how_to_install(extra)}" if extra else said


def without_secrets(text: str, secrets: Sequence[str]) -> str:
    for secret in filter(None, secrets):
        # A short key, such as "x", is also part of ordinary words.
        text = re.sub(re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return text
