import pytest
from langchain_core.messages import convert_to_messages

from sar_guard import questions
from sar_guard.guard import engine_of
from tests.support.apps import make_guard, sure

FACTS = "The Skarv lighthouse was built in 1871 by Edda Holm. It is made of granite. Its lamp burned whale oil."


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


@pytest.mark.parametrize(
    ("turn", "documents", "question"),
    [
        (f"Who built it?\n\n{FACTS}", [FACTS], "Who built it?"),
        (f"Question: Who built it?\n\nContext:\n{FACTS}", None, "Who built it?"),
        ("I saw it. Who built it?", [FACTS], "I saw it. Who built it?"),
    ],
)
def test_the_default_finds_the_question_in_a_rag_prompt(turn, documents, question):
    seen = []
    make_guard(documents=lambda _: documents, when=seen.append).wrap(sure("Edda Holm")).invoke(turn)
    assert seen[0].question == question
