"""The error that LangChain's callers get for a withheld answer."""

from langchain_core.exceptions import ModelError

from sar_guard.policy import actions


class UncertainAnswerError(actions.UncertainAnswerError, ModelError):
    """As a `ModelError`, LangChain's retries know to leave it alone."""
