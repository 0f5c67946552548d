"""The file that holds a collection's responses when its caller names none. It outlives only a run that is cut short."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from sar_guard.core.errors import logger

_PREFIX = "unfinished-responses-"
_SUFFIX = ".jsonl"


def path_of_experiment(description: object) -> Path:
    """For systems that can be described in full, so that the same experiment finds its file, and no other does."""
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()
    return Path(f"{_PREFIX}{digest[:12]}{_SUFFIX}")


@contextmanager
def new_file() -> Iterator[Path]:
    """A change inside a function cannot be seen, so an earlier run's file is named to the user, and never read."""
    try:
        descriptor, name = tempfile.mkstemp(_SUFFIX, _PREFIX, Path.cwd())
    except OSError:
        descriptor, name = tempfile.mkstemp(_SUFFIX, _PREFIX)
    os.close(descriptor)
    path = Path(name)
    for earlier in path.parent.glob(f"{_PREFIX}*{_SUFFIX}"):  # A killed run could not say so itself.
        with suppress(OSError):
            if earlier.stat().st_size:
                with _not_in_use(earlier):
                    logger.warning("sar-guard: an earlier run left responses, which are not used; %s", _advice(earlier))
    try:
        with removed_when_done(path):
            yield path
    except BaseException as error:
        if path.exists():
            logger.warning("sar-guard: the responses so far are kept; %s", _advice(path))
            error.add_note(f"The responses so far are kept; {_advice(path)}")
        raise


@contextmanager
def removed_when_done(path: Path) -> Iterator[None]:
    is_done = False
    try:
        yield
        is_done = True
    finally:
        with suppress(OSError), _not_in_use(path):
            if is_done or not path.stat().st_size:
                path.unlink()


@contextmanager
def _not_in_use(path: Path) -> Iterator[None]:
    """Raises an `OSError` while another run holds the lock of `open_log`."""
    lock = Path(f"{path.resolve()}.lock")
    with FileLock(lock, timeout=0), suppress(FileNotFoundError):
        yield
    lock.unlink(missing_ok=True)


def _advice(path: Path) -> str:
    return f"to go on from them, call collect with path={str(path)!r}, or else delete that file"
