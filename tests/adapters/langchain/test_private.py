"""Each private part of LangChain that we use still does what we rely on."""

import sys
from contextvars import copy_context
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.tracers.event_stream import _AstreamEventsCallbackHandler
from langgraph.pregel._messages import StreamMessagesHandler

from sar_guard.adapters.langchain import _private
from sar_guard.testing import ScriptedChatModel
from tests.support.apps import Recorder, collect, sure, sync_and_async
from tests.support.wire import FakeOpenAI


def test_the_handlers_that_stream_can_be_told_from_others():
    assert _private.V3_HANDLERS
    assert issubclass(_AstreamEventsCallbackHandler, _private.STREAMING_HANDLERS)
    assert issubclass(StreamMessagesHandler, _private.STREAMING_HANDLERS)
    assert not isinstance(Recorder(), _private.STREAMING_HANDLERS)


def test_a_handler_is_given_the_cached_description_itself():
    def described(llm):
        llm.invoke("?", {"callbacks": [seen := Recorder()]})
        return seen.starts[0][0]

    _private.cache_description(llm := sure())
    assert described(llm.model_copy()) is _private.cached_description(llm) is not None
    _private.set_description(llm, own := {"id": ["own"]})
    assert described(llm) is own
    _private.forget_description(llm)
    assert described(llm)["id"][-1] == "ScriptedChatModel"


def test_a_model_says_which_name_a_call_is_traced_under():
    assert _private.tracing_params(FakeOpenAI().model(), model="large")["ls_model_name"] == "large"


class Traced(ScriptedChatModel, _private.TracedChatModel):
    def tracing_params(self, stop, arguments):
        return {"ls_model_name": "ours"}


@sync_and_async
def test_a_traced_model_knows_its_run_and_names_itself(call):
    llm, seen = Traced(answer=lambda _: str(_private.current_run.get().run_id)), Recorder()

    text = call(llm, "?", {"callbacks": [seen]}).text

    [(_, _, event)] = seen.starts
    assert (text, event["metadata"]["ls_model_name"]) == (str(event["run_id"]), "ours")


class Bare(_private.TracedRunnable):
    def invoke(self, value, config=None):
        raise NotImplementedError


@pytest.mark.parametrize("way", ["call", "acall", "stream", "astream"])
async def test_a_function_runs_as_a_run_of_its_own(way):
    def parents(value, run_manager, config):
        return [run_manager.run_id, config["callbacks"].parent_run_id]

    async def aparents(value, run_manager, config):
        return parents(value, run_manager, config)

    def stream(value, run_manager, config):
        yield from parents(value, run_manager, config)

    async def astream(value, run_manager, config):
        for each in parents(value, run_manager, config):
            yield each

    if way.startswith("a"):
        found = await (
            Bare().acall_as_run(aparents, 1, None)
            if way == "acall"
            else collect(Bare().astream_as_run(astream, 1, None))
        )
    else:
        found = Bare().call_as_run(parents, 1, None) if way == "call" else list(Bare().stream_as_run(stream, 1, None))

    assert found[0] == found[1] is not None


def test_middleware_can_see_the_arguments_of_the_agent_that_asks_its_name():
    seen = []

    class Curious(AgentMiddleware):
        @property
        def name(self):
            seen.append(_private.arguments_of_create_agent())
            return "curious"

    create_agent(sure(), middleware=[curious := Curious()], checkpointer=False)

    assert (list(seen[0]["middleware"]), seen[0]["checkpointer"]) == ([curious], False)
    assert _private.arguments_of_create_agent() == {}


def test_langfuses_handler_has_the_span_of_an_open_run(monkeypatch):
    from langfuse import Langfuse
    from langfuse.langchain import CallbackHandler

    monkeypatch.delenv("LANGFUSE_PUBLIC_KEY", raising=False)  # Without a key the client sends nothing.
    monkeypatch.setattr(sys.modules[CallbackHandler.__module__], "get_client", lambda public_key: Langfuse())
    handler, run_id = CallbackHandler(), uuid4()
    copy_context().run(handler.on_chain_start, {}, {}, run_id=run_id)

    assert _private.langfuse_span([Recorder(), handler], uuid4(), str(run_id)).get_span_context() is not None
    assert _private.langfuse_span([Recorder(), handler], uuid4(), None) is None
