"""Tells an LLM app when its self-hosted model is guessing, and acts on it."""

import lazy_loader

from sar_guard.core import extras as _extras

# The names are in `__init__.pyi`, and load on first use: LangChain's model classes alone take a second to import.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_NEED_EVALUATION = {"CannotCertifyError", "Comparison", "calibrate", "collect", "compare"}
if not _extras.is_installed("evaluation"):  # Or `import *` would fail.
    __all__ = [name for name in __all__ if name not in _NEED_EVALUATION]


def __getattr__(name: str) -> object:
    if name in _NEED_EVALUATION:
        _extras.require("evaluation", "scipy", "sklearn")
    return _load(name)
