"""LangChain's three ways in, with a tool and a schema to send through them."""

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from pydantic import BaseModel

from tests.support.apps import make_guard


@tool
def weather(city: str) -> str:
    """Give the weather in a city."""
    return "sunny"


class City(BaseModel):
    name: str


def through_model(llm, **settings):
    return make_guard(**settings).wrap(llm)


def through_chain(llm, **settings):
    return make_guard(**settings).wrap(RunnableLambda(lambda text: text) | llm)


def through_callback(llm, **settings):
    return llm.with_config(callbacks=[make_guard(**settings).callback(llm)])


every_entry = pytest.mark.parametrize("guarded", [through_model, through_chain, through_callback])
