"""Callbacks and tracers see each model's tokens once, under its own name, and no word of a withheld draft."""

from collections import Counter
from contextlib import suppress
from unittest.mock import MagicMock

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler, UsageMetadataCallbackHandler, get_usage_metadata_callback
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.context import tracing_v2_enabled

from sar_guard import Abstain, Raise, Reroute, UncertainAnswerError, get_verdict
from tests.support.apps import every_way, guessing, leaks, make_guard, sure
from tests.support.ways_in import through_chain, through_model

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")

SMALL, MEDIUM = guessing(model_name="small"), guessing(model_name="medium")
LARGE = sure("It is Paris of course", model_name="large")
BOTH = {"small": 3, "large": 5}


class Tally(BaseCallbackHandler):
    """As a tracer counts: under the name with which the run began."""

    def __init__(self):
        self.names, self.tokens, self.seen = {}, Counter(), []

    def on_chat_model_start(self, serialized, messages, *, run_id, metadata, **event):
        self.names[run_id] = metadata["ls_model_name"]

    def on_llm_end(self, response, *, run_id, **event):
        self.seen.append(response)
        self.tokens[self.names[run_id]] += response.generations[0][0].message.usage_metadata["output_tokens"]


def acting(action, llm=SMALL, guarded=through_model):
    return guarded(llm, threshold=0.6, on_uncertain=action)


def down(messages):
    raise ConnectionError


APPS = {
    "reroute": (acting(Reroute(LARGE)), BOTH),
    "to a chain": (acting(Reroute(LARGE | StrOutputParser())), BOTH),
    "cascade": (acting(Reroute(acting(Reroute(LARGE), MEDIUM))), BOTH | {"medium": 3}),
    "target raises": (acting(Reroute(sure(down))), {"small": 3}),
    "target withholds": (acting(Reroute(acting(Raise(), MEDIUM))), {"small": 3, "medium": 3}),
    "abstain": (acting(Abstain()), {"small": 3}),
    "raise": (acting(Raise()), {"small": 3}),
    "inside a guard": (through_model(acting(Reroute(LARGE))), BOTH),
    "raise inside a guard": (through_model(acting(Raise())), {"small": 3}),
    "inside a guarded chain": (through_chain(acting(Reroute(LARGE))), BOTH),
}


def counted(usage):
    return {name: each["output_tokens"] for name, each in usage.usage_metadata.items()}


@every_way
@pytest.mark.parametrize(("app", "spent"), APPS.values(), ids=APPS)
def test_each_models_tokens_are_booked_once_under_its_name(call, app, spent):
    tally, usage = Tally(), UsageMetadataCallbackHandler()

    with suppress(UncertainAnswerError, ConnectionError):
        call(app, "Capital?", {"callbacks": [tally, usage]})

    assert (tally.tokens, counted(usage)) == (spent, spent)
    assert not leaks(tally.seen)


@every_way
def test_langsmith_gets_the_targets_run_inside_the_guarded_models(call):
    client = MagicMock()
    with tracing_v2_enabled(client=client), get_usage_metadata_callback() as usage:
        call(acting(Reroute(LARGE)), "Capital?")

    inner, outer = (each.kwargs for each in client.update_run.call_args_list)
    told = [each["extra"]["metadata"] for each in (outer, inner)]
    assert {each["ls_model_name"]: each["usage_metadata"]["output_tokens"] for each in told} == counted(usage) == BOTH
    assert inner["dotted_order"].startswith(outer["dotted_order"] + ".")
    assert not leaks(client.mock_calls)


@every_way
@pytest.mark.parametrize("name", ["reroute", "cascade", "inside a guard"])
def test_the_callers_message_tells_of_the_model_that_wrote_it(call, name):
    message = call(APPS[name][0], "Capital?")

    assert (message.response_metadata["model_name"], message.usage_metadata["output_tokens"]) == ("large", 5)
    assert [key for key in message.response_metadata if key.startswith("sar")] == ["sar"]


def test_a_chain_an_agent_an_event_stream_and_an_action_of_ones_own_book_both_models():
    agent = create_agent(SMALL, middleware=[make_guard(threshold=0.6, on_uncertain=Reroute(LARGE)).middleware()])
    for ask in (
        lambda: acting(Reroute(LARGE), guarded=through_chain).invoke("Capital?"),
        lambda: list(agent.stream({"messages": [("user", "Capital?")]}, stream_mode="messages")),
        lambda: list(acting(Reroute(LARGE)).stream_events("Capital?", version="v3")),
        lambda: list(acting(lambda answer: LARGE.invoke(answer.input)).stream("Capital?")),
    ):
        with get_usage_metadata_callback() as usage:
            ask()
        assert counted(usage) == BOTH


@every_way
def test_a_handler_that_both_models_were_built_with_counts_each_once(call):
    usage = UsageMetadataCallbackHandler()
    small, large = (model.model_copy(update={"callbacks": [usage]}) for model in (SMALL, LARGE))
    call(acting(Reroute(large), small), "Capital?")
    assert counted(usage) == BOTH


def test_a_booking_is_not_taken_for_the_call_to_judge():
    chain = RunnableLambda(lambda text: text) | acting(Reroute(LARGE))
    verdict = get_verdict(make_guard().wrap(chain).invoke("Capital?"))
    assert (verdict.previous.action, verdict.previous.target_model) == ("reroute", "large")
