"""Tells an LLM app when its self-hosted model is guessing, and acts on it."""

import lazy_loader

# The names are in `__init__.pyi`, and load on first use: LangChain's model classes alone take a second to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
