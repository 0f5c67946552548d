"""The model behind `second_opinion=`."""

from langchain_core.messages import BaseMessage, convert_to_messages

from sar_guard.adapters.langchain.chain_parts import unbind
from sar_guard.adapters.langchain.clients.registry import client_of
from sar_guard.adapters.langchain.model_call import ModelCall
from sar_guard.adapters.langchain.wire_format import messages_of
from sar_guard.backends.client import Client, SecondModel
from sar_guard.core.turns import as_messages


def second_model(runnable: object) -> SecondModel:
    found = unbind(runnable)
    if not found.is_chat_model:
        raise TypeError(f"second_opinion must be a LangChain chat model, not a {type(runnable).__name__}")
    stop, kwargs = found.kwargs.get("stop"), {name: value for name, value in found.kwargs.items() if name != "stop"}

    def same_call(first: Client) -> Client:
        messages = messages_of(first) if first.setting("messages") else list(first.messages())
        if not all(isinstance(each, BaseMessage) for each in messages):
            messages = convert_to_messages(as_messages(first.turns()))
        return client_of(ModelCall(found.runnable, messages, stop, kwargs))

    bare = client_of(ModelCall(found.runnable, [], stop, kwargs))
    bare.check(logprobs=False)
    return SecondModel(bare.model_name() or type(found.runnable).__name__, same_call)
