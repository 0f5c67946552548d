import pytest
from langchain_core.documents import Document
from langchain_core.messages import convert_to_messages
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough

from sar_guard import Abstain, Raise, SARGuard, Trim, UncertainAnswerError, get_verdict, questions
from sar_guard.guard import engine_of
from tests.support.apps import every_way, make_guard, sample_calls, sure, total

FACTS = "The Skarv lighthouse was built in 1871 by Edda Holm. It is made of granite. Its lamp burned whale oil."
TEMPLATE = ChatPromptTemplate([("system", "The lighthouse is pink."), ("user", "{context}\nQuestion: {question}")])


def quoting(pairs):
    """An entailment model for which a passage supports what it quotes."""
    return [float(claim in passage) for passage, claim in pairs]


class Shelf(BaseRetriever):
    texts: list[str] = []
    inner: BaseRetriever | None = None

    def _get_relevant_documents(self, query, *, run_manager):
        if self.inner:
            self.inner.invoke(query, {"callbacks": run_manager.get_child()})
        return [Document(text) for text in self.texts]


def grounded(**settings):
    return SARGuard(**{"estimator": "sar_plus", "grounding_threshold": 0.5, "entailment": quoting} | settings)


def rag(answer, retriever=None):
    return {"context": retriever or Shelf(texts=[FACTS]), "question": RunnablePassthrough()} | TEMPLATE | sure(answer)


@every_way
def test_an_answer_that_agrees_with_itself_but_not_with_the_documents_is_withheld(call):
    guard = grounded(threshold=0.5, on_uncertain=Abstain("No."))

    good, bad = (
        call(guard.wrap(rag(text)), "What of it?") for text in ("It is made of granite.", "The lighthouse is pink.")
    )

    assert (good.text, get_verdict(good).status, get_verdict(good).grounding) == (
        "It is made of granite.",
        "confident",
        1,
    )
    verdict = get_verdict(bad)
    assert (bad.text, verdict.grounding_threshold, verdict.confidence > 0.5) == ("No.", 0.5, True)
    assert verdict.grounding == pytest.approx(1 / 2 / 3)  # One of its two words, and no entailment.
    assert verdict.reason == "the documents do not support the answer"


def test_trim_drops_the_sentences_that_the_documents_lack():
    chain = grounded(on_uncertain=Trim()).wrap(rag("It is made of granite. It is haunted. Its lamp burned whale oil."))
    assert chain.invoke("What of it?").text == "It is made of granite. Its lamp burned whale oil."


def test_only_what_the_outer_retriever_kept_counts_and_nothing_supports_nothing():
    seen = []
    chain = rag("It is made of granite.", Shelf(inner=Shelf(texts=[FACTS])))
    chain.invoke("?", {"callbacks": [grounded(sinks=[seen.append]).callback(chain.last)]})

    for verdict in (*seen, get_verdict(grounded().wrap(chain).invoke("?"))):
        assert (verdict.status, verdict.grounding) == ("uncertain", 0)


@pytest.mark.parametrize(
    ("messages", "grounding"),
    [
        ([("system", FACTS), ("user", "Of what?")], 1),
        ([("user", f"{FACTS}\nQuestion: Of what?")], 1),
        ([("user", "Of what?"), {"role": "tool", "content": FACTS, "tool_call_id": "1"}], 1),
        ([("user", "Hi"), ("assistant", FACTS), ("user", "Of what?")], 0),
    ],
)
def test_around_a_model_the_documents_are_in_the_prompt(messages, grounding):
    assert get_verdict(grounded().wrap(sure("It is made of granite.")).invoke(messages)).grounding == grounding


def test_documents_come_from_a_chains_input_a_function_or_a_trace():
    llm, reply = sure("It is made of granite."), {"text": "It is made of granite."}
    trace = {"question": "?", "answer": reply, "samples": [reply] * 5}
    verdicts = [
        get_verdict(grounded().wrap(TEMPLATE | llm).invoke({"context": [Document(FACTS)], "question": "?"})),
        get_verdict(grounded(documents=lambda messages: FACTS).wrap(llm).invoke("?")),
        grounded(estimator="lexical_similarity").score(trace | {"documents": [FACTS]}),
    ]
    assert [verdict.grounding for verdict in verdicts] == [1, 1, 1]
    assert "documents: a list" in grounded(estimator="lexical_similarity").score(trace).reason


@pytest.mark.parametrize(
    "settings",
    [
        {"documents": lambda messages: None},
        {"documents": lambda messages: 1 / 0},
        {"documents": lambda messages: "a " * 500_001},
        {"entailment": lambda pairs: [float("nan")] * len(pairs)},
    ],
)
def test_a_check_that_could_not_be_made_fails_closed(settings):
    message = grounded(on_uncertain=Abstain("No."), **settings).wrap(sure()).invoke(FACTS)
    assert (message.text, get_verdict(message).status) == ("No.", "failed")


def test_the_cost_does_not_grow_with_the_documents_and_their_end_is_read():
    asked = []
    filler = " ".join(f"Lamp number {n} is made of tin." for n in range(3000))
    guard = grounded(
        entailment=lambda pairs: asked.extend(pairs) or quoting(pairs), documents=lambda _: filler + " " + FACTS
    )

    assert get_verdict(guard.wrap(sure("It is made of granite.")).invoke("?")).grounding == 1
    assert len(asked) <= 3


@pytest.mark.models
def test_a_real_model_tells_what_the_documents_say_from_what_they_do_not():
    answer = "Edda Holm built the lighthouse. The lighthouse is made of granite. It was built in 1902. It is haunted."
    guard = SARGuard(estimator="sar_plus", grounding_threshold=0.5)

    verdict = get_verdict(guard.wrap(rag(answer)).invoke("Tell me of the lighthouse."))

    assert [sentence.weak for sentence in verdict.sentences] == [False, False, True, True]


@pytest.mark.parametrize(
    ("text", "is_refusal"),
    [
        ("I don\u2019t know.", True),
        ("I'm sorry. I do not have enough information to answer that.", True),
        ("The provided context does not mention who built it.", True),
        ("That is not stated in the documents.", True),
        ("Unknown.", True),
        ("The context contains no information about it.", True),
        ("It is not possible to determine from the context.", True),
        ('"I don\'t know."', True),
        ("Paris. I don't know its size.", False),
        ('The song is "I Don\'t Know Why".', False),
        ("The Tomb of the Unknown Soldier.", False),
        ("No.", False),
    ],
)
def test_the_models_own_refusal_goes_to_the_same_action(text, is_refusal):
    llm = sure(text)

    message = make_guard(threshold=0.1, on_uncertain=Abstain("Ask a person."), refusals=True).wrap(llm).invoke("Who?")

    verdict = get_verdict(message)
    assert (message.text == "Ask a person.", verdict.confidence == 0, not sample_calls(llm)) == (is_refusal,) * 3


@pytest.mark.parametrize("refusals", [["Ich wei\u00df es nicht."], lambda text: "nicht" in text])
def test_refusals_of_ones_own(refusals):
    guard = make_guard(on_uncertain=Raise(), refusals=refusals)
    with pytest.raises(UncertainAnswerError, match="says that it does not know"):
        guard.wrap(sure("Ich WEISS es nicht!")).invoke("Wer?")
    assert get_verdict(guard.wrap(sure("Goethe")).invoke("Wer?")).status == "scored"


@pytest.mark.parametrize(
    "settings", [{"refusals": "no"}, {"refusals": [""]}, {"grounding_threshold": 2}, {"documents": list}]
)
def test_wrong_settings_are_refused(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        SARGuard(**settings)


@pytest.mark.parametrize(
    "text",
    [
        f"Question: Who built it?\n\nDocuments:\n{FACTS}",
        f"{FACTS}\n\n**Question:** Who built it?\nAnswer:",
        f"Q: Who built it?\n\nFAQ:\nQ: Is it open?\nA: Yes.\n{FACTS}",
        f"<question>\nWho built it?\n</question>\n<documents>{FACTS}</documents>",
        f"Who built it? Use this: {FACTS} Is it tall? {FACTS}",
        f"{FACTS} Who built it? Be brief.",
        "Who built it?",
    ],
)
def test_the_question_is_found_in_a_template(text):
    assert questions.in_template(convert_to_messages([text])) == "Who built it?"


def test_a_follow_up_gets_the_exchange_before_it():
    chat = [
        ("system", FACTS),
        ("user", "Hi"),
        ("ai", "Hi"),
        ("user", f"Q: Who built it?\n{FACTS}"),
        ("ai", "Edda Holm."),
    ]
    guard = make_guard(estimator="sar", question=questions.with_history)

    guard.wrap(sure("In 1871")).invoke([*chat, ("user", "And when?")])

    assert engine_of(guard).models.similarity._source.pairs[0][0].startswith("Who built it? Edda Holm. And when? In")
    assert questions.with_history(convert_to_messages(chat[:2]), {"question": "Hello"}) == "Hello"


def test_what_a_question_takes_for_granted_is_no_evidence():
    guarded = grounded(question=questions.in_template).wrap(sure("Paris is in Spain"))
    assert (
        get_verdict(guarded.invoke([("system", FACTS), ("user", "Why is it that Paris is in Spain?")])).grounding == 0
    )


@pytest.mark.parametrize(
    ("draft", "served"),
    [("Yes. It is made of granite.",) * 2, ("Yes.", "I don't know."), ("Sure! It is haunted.", "I don't know.")],
)
def test_a_bare_yes_needs_a_supported_sentence_beside_it(draft, served):
    assert grounded(on_uncertain=Trim()).wrap(rag(draft)).invoke("Is it?").text == served


@pytest.mark.parametrize("stream_sentences", [False, True])
def test_under_the_default_trim_drops_what_the_documents_lack_and_keeps_the_courtesy(stream_sentences):
    guard = make_guard(
        threshold=0.5,
        on_uncertain=Trim(),
        grounding_threshold=0.5,
        entailment=quoting,
        stream_sentences=stream_sentences,
    )
    llm = sure("It is made of granite. It is haunted by a monk. You're welcome!")

    message = total(guard.wrap(llm).stream([("system", FACTS), ("user", "What of it?")]))

    assert message.text == "It is made of granite. You're welcome!"
    assert get_verdict(message).reason == "the documents do not support the answer"
