"""Recognises a client of the `openai` package, which is not imported for that."""

import sys


def is_openai_client(value: object) -> bool:
    package = sys.modules.get("openai")
    return package is not None and isinstance(value, package.OpenAI | package.AsyncOpenAI)
