"""Documents through every way in."""

import json

import httpx
import pytest
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough

from sar_guard import Abstain, JsonLinesSink, Mark, Record, SARGuard, Trim, calibrate, get_verdict
from sar_guard.testing import ScriptedChatModel
from tests.support.apps import DRAFT, every_way, guessing, leaks, make_guard, sample_calls, sure, total
from tests.support.evaluating import write
from tests.support.labelled import run

TRUE, INVENTED, DENIED = "It is made of granite.", "It is haunted by a monk.", "The lighthouse was built in 1902."
FACTS = f"The Skarv lighthouse was built in 1871 by Edda Holm. {TRUE} Its lamp burned whale oil."
TEMPLATE = ChatPromptTemplate([("system", INVENTED), ("user", "{context}\nQuestion: {question}")])
ASKED = "What of it?"
both_estimators = pytest.mark.parametrize("estimator", ["sar_auto", "grounding"])


class Shelf(BaseRetriever):
    texts: list[str] = []
    inner: BaseRetriever | None = None

    def _get_relevant_documents(self, query, *, run_manager):
        if self.inner:
            self.inner.invoke(query, {"callbacks": run_manager.get_child()})
        return [Document(text, metadata={"source": "guide.md"}) for text in self.texts]


def blocking(**settings):
    return make_guard(**{"threshold": 0.5, "on_uncertain": Abstain("Sorry.")} | settings)


def rag(llm, retriever=None):
    return {"context": retriever or Shelf(texts=[FACTS]), "question": RunnablePassthrough()} | TEMPLATE | llm


def after_a_tool(result, *later):
    return [("user", ASKED), {"role": "tool", "content": result, "tool_call_id": "1"}, *later]


def traces():
    return [
        {"question": f"{ASKED} {n}", "answer": {"text": text}, "samples": [{"text": text}] * 5}
        | {"documents": [FACTS], "correct": text == TRUE}
        for n, text in enumerate([TRUE, TRUE, INVENTED, DENIED] * 15)
    ]


@every_way
@both_estimators
def test_a_sure_model_is_held_to_what_the_retriever_gave(call, estimator):
    good, invented, denied = (
        call(blocking(estimator=estimator).wrap(rag(sure(text))), ASKED) for text in (TRUE, INVENTED, DENIED)
    )

    assert [each.text for each in (good, invented, denied)] == [TRUE, "Sorry.", "Sorry."]
    (source,) = get_verdict(good).sentences[0].sources
    assert (source.name, FACTS[source.start : source.end]) == ("guide.md", TRUE)
    assert [get_verdict(each).sentences[0].support for each in (invented, denied)] == ["not_found", "contradicted"]


def test_the_default_joins_both_kinds_of_evidence():
    firm, shaky = (
        get_verdict(make_guard().wrap(rag(llm)).invoke(ASKED)) for llm in (sure(TRUE), guessing(answer=TRUE))
    )

    assert {"grounding", "logprobs", "samples"} <= set(firm.evidence)
    assert firm.grounding == shaky.grounding
    assert firm.confidence > shaky.confidence


def test_grounding_alone_asks_for_no_samples_and_no_logprobs():
    llm = sure(TRUE)
    verdict = get_verdict(blocking(estimator="grounding").wrap(rag(llm)).invoke(ASKED))
    assert (verdict.evidence, sample_calls(llm), llm.calls[0].get("logprobs")) == (["grounding"], [], None)


def test_only_what_the_outer_retriever_kept_counts():
    seen, chain = [], rag(sure(TRUE), Shelf(inner=Shelf(texts=[FACTS])))
    chain.invoke(ASKED, {"callbacks": [make_guard(threshold=0.5, sinks=[seen.append]).callback(chain.last)]})

    assert [each.status for each in (*seen, get_verdict(blocking().wrap(chain).invoke(ASKED)))] == ["uncertain"] * 2


@pytest.mark.parametrize(
    ("messages", "settings", "text", "served"),
    [
        ([("system", FACTS), ("user", ASKED)], {}, INVENTED, True),
        ([("system", FACTS), ("user", ASKED)], {"estimator": "grounding"}, INVENTED, False),
        ([("user", f"{FACTS}\nQuestion: {ASKED}")], {"estimator": "grounding"}, TRUE, True),
        ([("system", FACTS), ("user", "Why is it haunted by a monk?")], {"estimator": "grounding"}, INVENTED, False),
        ([("user", "Hi"), ("assistant", FACTS), ("user", ASKED)], {"estimator": "grounding"}, TRUE, False),
        ([("system", FACTS), ("user", f"{INVENTED} Is that so?")], {"estimator": "grounding"}, INVENTED, False),
        (f"Summarise this: {FACTS}", {"estimator": "grounding"}, TRUE, True),
        (ASKED, {"documents": lambda messages: [{"content": TRUE}, (Document("It is old."), 0.9)]}, TRUE, True),
        (ASKED, {"documents": lambda messages: FACTS}, INVENTED, False),
        (after_a_tool(FACTS), {}, TRUE, True),
        (after_a_tool(FACTS), {}, INVENTED, False),
        (after_a_tool(FACTS), {"documents": lambda messages: None}, INVENTED, True),
        (after_a_tool(FACTS, ("assistant", TRUE), ("user", "And?")), {}, INVENTED, True),
        (after_a_tool(FACTS, ("assistant", TRUE), ("user", "And?")), {}, DENIED, False),
        (after_a_tool("ok"), {}, "Your booking is cancelled.", True),
        (after_a_tool("12"), {}, "You have 15 days left.", False),
    ],
)
def test_which_calls_have_documents(messages, settings, text, served):
    assert (blocking(**settings).wrap(sure(text)).invoke(messages).text == text) == served


@pytest.mark.parametrize(
    "settings",
    [
        {"documents": lambda messages: 1 / 0},
        {"documents": lambda messages: [7]},
        {"documents": lambda messages: FACTS, "entailment": lambda pairs: [float("nan")] * len(pairs)},
    ],
)
def test_a_check_that_could_not_be_made_fails_closed(settings):
    message = blocking(**settings).wrap(sure(INVENTED)).invoke(ASKED)
    assert (message.text, get_verdict(message).status) == ("Sorry.", "failed")


def test_documents_are_refused_by_an_estimator_that_would_not_read_them():
    with pytest.raises(ValueError, match="documents needs"):
        SARGuard(estimator="sar", documents=lambda messages: FACTS)


@both_estimators
@pytest.mark.parametrize("stream_sentences", [False, True])
@pytest.mark.parametrize(("action", "middle"), [(Trim(), ""), (Mark(), f"{INVENTED} [unsure] ")])
def test_trim_and_mark_act_on_what_the_documents_lack(estimator, stream_sentences, action, middle):
    guard = blocking(
        estimator=estimator, on_uncertain=action, stream_sentences=stream_sentences, documents=lambda _: FACTS
    )
    message = total(guard.wrap(sure(f"{TRUE} {INVENTED} You're welcome!")).stream(ASKED))
    assert message.text == f"{TRUE} {middle}You're welcome!"


@both_estimators
def test_a_withheld_draft_does_not_leak_through_the_document_that_it_quotes(estimator):
    seen = []
    guard = blocking(estimator=estimator, documents=lambda _: f"{DRAFT}.", sinks=[seen.append])

    message = guard.wrap(sure(f"{DRAFT}. {INVENTED}")).invoke(ASKED)

    assert seen[0].sentences[0].sources
    assert not leaks([message, seen])


@pytest.mark.parametrize(
    ("reply", "status", "support"),
    [
        ("Yes", "confident", ["supported"]),
        ("No.", "uncertain", ["contradicted"]),
        ("Unknown", "uncertain", ["not_found"]),
        ("Hm", "failed", []),
    ],
)
def test_a_chat_model_as_the_checker(reply, status, support):
    guard = blocking(estimator="grounding", entailment=ScriptedChatModel(answer=reply))
    verdict = get_verdict(guard.wrap(rag(sure("The lighthouse is of stone."))).invoke(ASKED))
    assert (verdict.status, [each.support for each in verdict.sentences]) == (status, support)


@both_estimators
def test_the_service_takes_documents_and_does_not_pass_them_on(service, upstream, estimator):
    url = service(estimator=[estimator], entailment="scripted") + "/v1/chat/completions"

    def asked(documents):
        messages = [{"role": "user", "content": "the gate is open"}]
        return httpx.post(url, json={"model": "small", "messages": messages, "sar": {"documents": documents}})

    found = [
        asked([text]).json()["sar"]["sentences"][0]["support"]
        for text in ("Draft the gate is open", "Draft the gate is not open")
    ]

    assert (found, asked([7]).status_code) == (["supported", "contradicted"], 422)
    assert not any("sar" in body for body in upstream.bodies)


@both_estimators
def test_a_profile_serves_what_was_calibrated_and_no_call_without_documents(estimator):
    models = {"similarity": lambda pairs: [float(a == b) for a, b in pairs]}
    guard = SARGuard(profile=calibrate(traces(), max_error=0.2, estimator=estimator, **models), **models)

    assert [guard.score(each).status == "confident" for each in traces()] == [each["correct"] for each in traces()]
    assert guard.score(traces()[0] | {"documents": None}).status == "failed"


def test_eval_runs_grounding_on_traces_with_documents(tmp_path, service):
    path = write(tmp_path / "traces.jsonl", traces())
    run(
        "eval",
        path,
        "--estimator",
        "grounding",
        "--similarity",
        "scripted",
        "-o",
        tmp_path / "out",
        "--cache",
        tmp_path,
    )
    assert json.loads((tmp_path / "out/results.json").read_text())["sets"][0]["estimators"]["grounding"]["auroc"] == 1


def test_a_shadow_log_replays_with_its_documents(tmp_path):
    guard = make_guard(shadow=1, threshold=0.5, sinks=[JsonLinesSink(tmp_path / "log.jsonl", texts=True)])
    guard.wrap(rag(sure(f"{TRUE} {DENIED}"))).invoke(ASKED)
    guard.close()

    record = Record(**json.loads((tmp_path / "log.jsonl").read_text()))
    assert [each.support for each in record.sentences] == ["supported", "contradicted"]
    assert make_guard(threshold=0.5).score(record.trace).sentences == record.sentences


def test_a_stored_grounding_threshold_is_kept():
    stored = json.loads(Record(status="uncertain", action="flag", estimator="sar", time="2026-01-01T00:00:00Z").line())
    stored |= {"grounding": 0.2, "grounding_threshold": 0.3}
    assert json.loads(Record(**stored).line()) == stored
