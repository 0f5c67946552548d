"""Shows the app's callbacks and tracers each model's tokens once, under its own name.

The chat-model wrapper's run bears the guarded model's name, so it ends with the draft's tokens whatever is served.
Tokens that were spent out of sight each get a run inside it, which has no word of a reply.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler, CallbackManager
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from sar_guard.core.waiting import Steps, Wait

Message = TypeVar("Message", bound=BaseMessage)

BOOKING = "sar_booking"
"""The name of such a run, and the key that marks it in its metadata."""
AS_BOOKED = "sar_as_booked"
"""Asks a wrapper for its message as its run ended with it, for another wrapper around it."""

_OWN_ACCOUNT = "sar_own_account"
_ACCOUNT_KEYS = ("model_name", "model", "token_usage", "usage")
_NOT_STREAMED = "nostream"  # LangGraph keeps a run with this tag out of its stream of messages.


class Spent(NamedTuple):
    model: str | None
    provider: str | None
    reply: BaseMessage
    """Only its account is passed on."""


class Books(NamedTuple):
    """The run of one call to the wrapper."""

    run_id: UUID | None = None
    handlers: Sequence[BaseCallbackHandler] = ()

    def enter(
        self, messages: list[BaseMessage], all_spent: Iterable[Spent], already_told: Sequence[object] = ()
    ) -> Steps[None]:
        handlers = [each for each in self.handlers if each not in already_told]
        for spent in all_spent:
            if handlers and getattr(spent.reply, "usage_metadata", None):
                yield from self._run(handlers, messages, spent)

    def _run(self, handlers: list[BaseCallbackHandler], messages: list[BaseMessage], spent: Spent) -> Wait[None]:
        named = {"ls_model_name": spent.model, "ls_provider": spent.provider, "ls_model_type": "chat", BOOKING: True}
        metadata = {key: value for key, value in named.items() if value is not None}
        within: dict[str, Any] = {"parent_run_id": self.run_id, "tags": [_NOT_STREAMED], "metadata": metadata}
        start: dict[str, Any] = {"name": BOOKING, "invocation_params": {"model_name": spent.model}, "options": {}}
        serialized = {"lc": 1, "type": "not_implemented", "id": [BOOKING], "name": BOOKING}
        wordless = _with_account(AIMessage(""), _account_of(spent.reply))
        result = LLMResult(generations=[[ChatGeneration(message=wordless)]])

        def blocking() -> None:
            [run] = CallbackManager(handlers, **within).on_chat_model_start(serialized, [messages], **start)
            run.on_llm_end(result)

        async def awaitable() -> None:
            [run] = await AsyncCallbackManager(handlers, **within).on_chat_model_start(serialized, [messages], **start)
            await run.on_llm_end(result)

        return Wait(blocking, awaitable)


def as_booked(served: Message, draft: BaseMessage | None) -> Message:
    """With the draft's account in place of its own, which `as_served` brings back."""
    own, booked = _account_of(as_served(served)), _account_of(draft)
    return served if own == booked else _with_account(served, booked | {_OWN_ACCOUNT: own})


def as_served(message: Message) -> Message:
    """For the caller, whose message tells of the model that wrote it."""
    own = message.response_metadata.get(_OWN_ACCOUNT)
    return message if own is None else _with_account(message, own)


def _account_of(message: BaseMessage | None) -> dict[str, Any]:
    metadata = message.response_metadata if message else {}
    named = {key: metadata[key] for key in _ACCOUNT_KEYS if key in metadata}
    return named | {"usage_metadata": getattr(message, "usage_metadata", None)}


def _with_account(message: Message, account: dict[str, Any]) -> Message:
    rest = {key: value for key, value in message.response_metadata.items() if key not in (*_ACCOUNT_KEYS, _OWN_ACCOUNT)}
    metadata = rest | account
    return message.model_copy(update={"usage_metadata": metadata.pop("usage_metadata"), "response_metadata": metadata})
