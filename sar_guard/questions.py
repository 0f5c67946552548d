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
    """Find the question in a user turn that also holds documents.

    ```python
    SARGuard(question=in_template)
    ```

    It takes the first of these that there is: the question in the chain's input; the text after a label such as
    `Question:`, or inside `<question>`; a sentence with a question mark near either end of the turn; the whole turn.
    """
    from sar_guard.adapters.langchain.messages import turns_of

    if (given := question_of_input(chain_input)) is not None:
        return given
    text = last_user_turn(turns_of(messages))
    return question_in(text)


def with_history(messages: Sequence["BaseMessage"], chain_input: Any = None) -> str:
    """Find the question as `in_template` does, and put the two messages before it in front.

    Use it in a chat, where a question such as "And when?" means nothing alone. Of an earlier reply, only the first 20
    words are taken.
    """
    from sar_guard.adapters.langchain.messages import is_from_user

    said = [message for message in messages if is_from_user(message) or (message.type == "ai" and message.text)]
    last = max((index for index, message in enumerate(said) if is_from_user(message)), default=0)
    earlier = [
        in_template([message]) if is_from_user(message) else " ".join(message.text.split()[:_WORDS_OF_A_REPLY])
        for message in said[:last][-_EARLIER_MESSAGES:]
    ]
    return " ".join([*earlier, in_template(messages, chain_input)])
