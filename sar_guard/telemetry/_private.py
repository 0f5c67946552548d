"""Every use of a private part of Python or OpenTelemetry. `test_private.py` fails when one changes."""

import atexit
import threading
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def before_threads_end(function: Callable[[], None]) -> None:
    """Unlike `atexit`, this runs while threads can still be started, and in a child of `multiprocessing` too."""
    getattr(threading, "_register_atexit", atexit.register)(function)


def open_telemetry_logs() -> ModuleType:
    """It has its public name since 1.46."""
    return import_module("opentelemetry.logs" if find_spec("opentelemetry.logs") else "opentelemetry._logs")
