"""Scripted models, and the six ways to call a Runnable."""

import asyncio
import operator
from functools import reduce

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.prompts import ChatPromptTemplate

from sar_guard import SARGuard
from sar_guard.testing import ScriptedChatModel, ScriptedSimilarity

# Marker words, to search for in whatever an application can see.
DRAFT = "DRAFTWORD founded Rome"
SAMPLES = ["SAMPLEWORD one", "SAMPLEWORD two", "SAMPLEWORD three"]
ABSTENTION = "I don't know."

PROMPT = ChatPromptTemplate([("system", "Be brief."), ("user", "Please answer: {question}")])


def make_guard(**settings):
    return SARGuard(**{"similarity": ScriptedSimilarity()} | settings)


def sure(answer="It is Paris", **settings):
    return ScriptedChatModel(answer=answer, **settings)


def guessing(**settings):
    return ScriptedChatModel(**{"answer": DRAFT, "samples": SAMPLES, "logprob": -3.0} | settings)


def leaks(seen):
    return "DRAFTWORD" in repr(seen) or "SAMPLEWORD" in repr(seen)


def sample_calls(model):
    return [call for call in model.calls if "n" in call]


async def collect(stream):
    return [item async for item in stream]


def total(chunks):
    return reduce(operator.add, chunks)


_WAYS = {
    "invoke": lambda app, value, config=None: app.invoke(value, config),
    "ainvoke": lambda app, value, config=None: asyncio.run(app.ainvoke(value, config)),
    "batch": lambda app, value, config=None: app.batch([value], config)[0],
    "abatch": lambda app, value, config=None: asyncio.run(app.abatch([value], config))[0],
    "stream": lambda app, value, config=None: total(app.stream(value, config)),
    "astream": lambda app, value, config=None: total(asyncio.run(collect(app.astream(value, config)))),
}
every_way = pytest.mark.parametrize("call", _WAYS.values(), ids=_WAYS)
sync_and_async = pytest.mark.parametrize("call", [_WAYS["invoke"], _WAYS["ainvoke"]], ids=["sync", "async"])


class Recorder(BaseCallbackHandler):
    """Keeps all that a handler is shown of model calls."""

    def __init__(self):
        self.starts, self.seen = [], []

    def on_chat_model_start(self, serialized, messages, **kwargs):
        self.starts.append((serialized, messages, kwargs))

    def on_llm_new_token(self, token, **kwargs):
        self.seen.append((token, kwargs))

    def on_llm_end(self, response, **kwargs):
        self.seen.append(response)

    def on_llm_error(self, error, **kwargs):
        self.seen.append((error, str(error), kwargs))
