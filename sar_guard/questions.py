"""Ready functions for `SARGuard(question=...)`, where the end of the last user turn is not the question."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sar_guard.core.turns import last_user_turn
from sar_guard.engine.question import question_in, question_of_input

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

__all__ = ["in_template", "with_history"]

_EARLIER_MESSAGES = 2
_WORDS_OF_A_REPLY = 20


def in_template(messages: Sequence["BaseMessage"], chain_input: Any = None) -> str:
    """The question in a turn that holds documents too, whether it stands before or after them.

    That is the chain's own question; else what follows a label such as `Question:` or stands in `<question>`; else a
    sentence with a question mark near either end; else the whole turn.
    """
    from sar_guard.adapters.langchain.messages import turns_of

    if (given := question_of_input(chain_input)) is not None:
        return given
    text = last_user_turn(turns_of(messages))
    return question_in(text)


def with_history(messages: Sequence["BaseMessage"], chain_input: Any = None) -> str:
    """The question behind the exchange before it, without which "And when?" means nothing."""
    from sar_guard.adapters.langchain.messages import is_from_user

    said = [message for message in messages if is_from_user(message) or (message.type == "ai" and message.text)]
    last = max((index for index, message in enumerate(said) if is_from_user(message)), default=0)
    earlier = [
        in_template([message]) if is_from_user(message) else " ".join(message.text.split()[:_WORDS_OF_A_REPLY])
        for message in said[:last][-_EARLIER_MESSAGES:]
    ]
    return " ".join([*earlier, in_template(messages, chain_input)])
