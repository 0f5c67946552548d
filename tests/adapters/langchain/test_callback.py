import asyncio

import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.tools import tool

from sar_guard import Abstain, Raise, Reroute, UncertainAnswerError
from sar_guard.testing import ScriptedChatModel, ScriptedSimilarity
from tests.support.apps import DRAFT, PROMPT, every_way, guessing, leaks, make_guard, sample_calls, sure, sync_and_async
from tests.support.wire import FakeOpenAI

ASK = {"question": "Capital?"}
TEXT = StrOutputParser()


def watching(llm, **settings):
    verdicts = []
    guard = make_guard(**{"threshold": 0.6, "sinks": [verdicts.append]} | settings)
    return {"callbacks": [guard.callback(llm)]}, verdicts


@every_way
@pytest.mark.parametrize("action", [None, Abstain(), Reroute(sure()), lambda answer: "No."])
def test_it_changes_no_answer_and_records_flag(call, action):
    llm = guessing()
    config, verdicts = watching(llm, on_uncertain=action)

    assert call(PROMPT | llm | TEXT, ASK, config) == DRAFT
    assert [(verdict.status, verdict.action) for verdict in verdicts] == [("uncertain", "flag")]
    assert config["callbacks"][0]._runs == {}


@every_way
@pytest.mark.parametrize("in_chain", [False, True])
def test_it_honours_raise(call, in_chain):
    llm = guessing()
    config, verdicts = watching(llm, on_uncertain=Raise(), explain=True)

    with pytest.raises(UncertainAnswerError) as raised:
        call(PROMPT | llm | TEXT, ASK, config) if in_chain else call(llm, "Capital?", config)

    assert verdicts == [raised.value.verdict]
    assert not leaks(verdicts)


@every_way
@pytest.mark.parametrize(
    "build", [lambda **settings: sure(**settings), lambda **settings: FakeOpenAI().model(**settings)]
)
def test_in_the_models_constructor_it_gives_one_verdict_a_call(call, build):
    config, verdicts = watching(build())
    call(build(callbacks=config["callbacks"]), "Capital?")

    assert [verdict.status for verdict in verdicts] == ["confident"]


def test_on_the_model_itself_its_samples_do_not_trigger_it():
    llm = sure()
    config, verdicts = watching(llm)
    llm.callbacks = config["callbacks"]

    llm.invoke("Capital?", config)

    assert (len(verdicts), len(llm.calls)) == (1, 2)


def test_a_cache_hit_is_judged_with_fresh_samples(llm_cache):
    llm = sure()
    config, verdicts = watching(llm)
    llm.batch(["Capital?"] * 2, config | {"max_concurrency": 1})

    assert (len(verdicts), len(sample_calls(llm)), len(llm.calls)) == (2, 2, 3)


@pytest.mark.parametrize("in_chain", [False, True])
@pytest.mark.parametrize(
    "batch", [lambda app, *args: app.batch(*args), lambda app, *args: asyncio.run(app.abatch(*args))]
)
def test_concurrent_calls_never_swap_prompts(in_chain, batch):
    llm = ScriptedChatModel(answer=lambda messages: f"re {messages[-1].text}")
    config, verdicts = watching(llm, explain=True)
    questions = [f"q{number}" for number in range(30)]

    batch(llm | TEXT if in_chain else llm, questions, config)

    seen = [("".join(t.text for t in v.explanation.tokens), v.explanation.samples[0].text) for v in verdicts]
    assert sorted(seen) == sorted((f"re {question}", f"re {question}") for question in questions)


@pytest.mark.parametrize(
    "models",
    [
        lambda: (sure(), guessing()),
        lambda: (FakeOpenAI().model(), FakeOpenAI(logprob=-3).model(model="other")),
        lambda: (FakeOpenAI().model(), FakeOpenAI(logprob=-3).model(base_url="http://127.0.0.1:81/v1")),
    ],
)
def test_it_ignores_other_models_calls(models):
    llm, other = models()
    config, verdicts = watching(llm)

    other.invoke("Capital?", config)
    assert verdicts == []
    (PROMPT | other | TEXT | llm | TEXT | other).invoke(ASK, config)
    assert [verdict.status for verdict in verdicts] == ["confident"]


def test_the_last_call_is_judged_unless_one_is_marked():
    llm = sure("Rewritten")
    config, verdicts = watching(llm)

    @tool
    def rewrite(text: str) -> str:
        """Rewrite a question."""
        return llm.invoke(text).text

    (PROMPT | llm | TEXT | rewrite | llm).invoke(ASK, config)
    (PROMPT | make_guard().target(llm) | TEXT | llm).invoke(ASK, config)

    assert len(verdicts) == 2
    assert [sent["messages"][-1].text for sent in sample_calls(llm)] == ["Rewritten", "Please answer: Capital?"]


@every_way
def test_in_a_chain_it_takes_the_same_question_and_settings_as_the_wrapper(call):
    llm, similarity = sure("Paris", samples=["Lyon"]), ScriptedSimilarity()
    config, verdicts = watching(llm, similarity=similarity)

    call(PROMPT | llm | TEXT, ASK, config | {"metadata": {"sar_threshold": 0.99}})

    assert similarity.pairs == [("Capital? Lyon", "Capital? Paris")]
    assert verdicts[0].threshold == 0.99


@sync_and_async
def test_inside_a_chain_it_reads_configurable_too(call):
    llm = sure()
    config, verdicts = watching(llm)
    call(PROMPT | llm, ASK, config | {"configurable": {"sar_samples": 0}})

    assert (verdicts[0].samples, verdicts[0].evidence) == (0, ["logprobs"])


def test_a_call_that_raises_leaves_nothing_behind():
    llm = sure(lambda messages: 1 / 0)
    config, verdicts = watching(llm)

    with pytest.raises(ZeroDivisionError):
        (PROMPT | llm).invoke(ASK, config)

    assert ([verdict.status for verdict in verdicts], config["callbacks"][0]._runs) == (["failed"], {})


def test_a_draft_with_no_logprobs_is_asked_for_again():
    llm = FakeOpenAI().model()
    config, verdicts = watching(llm, estimator="cocoa")
    llm.invoke("Capital?", config)

    assert (verdicts[0].status, verdicts[0].usage.requests) == ("confident", 2)


def test_it_must_be_given_a_chat_model():
    with pytest.raises(TypeError, match="must be a LangChain chat model"):
        make_guard().callback("my-model")


def test_each_of_a_maps_answers_is_judged():
    llm = sure()
    config, verdicts = watching(llm)
    (PROMPT | llm | TEXT | llm).map().invoke([ASK] * 3, config | {"max_concurrency": 1})

    assert len(verdicts) == 3


def test_a_bound_model_name_is_replayed_and_a_renamed_copy_is_ignored():
    server = FakeOpenAI()
    llm = server.model()
    config, _ = watching(llm)

    llm.bind(model="big").invoke("Capital?", config)
    llm.model_copy(update={"model_name": "other"}).invoke("Capital?", config)

    assert {body["model"] for body in server.sample_requests} == {"big"}


def test_on_the_model_it_raises_for_each_input_of_a_batch():
    llm = guessing()
    config, _ = watching(llm, on_uncertain=Raise())

    results = (PROMPT | llm.with_config(config) | TEXT).batch([ASK] * 3, return_exceptions=True)

    assert [isinstance(result, UncertainAnswerError) for result in results] == [True] * 3
