"""A claim is judged wherever it stands and however it is put, and what claims nothing holds no reply back."""

import json

import pytest
from langchain_core.prompts import ChatPromptTemplate

from sar_guard import Abstain, SARGuard, Trim, get_verdict
from sar_guard.signals.text.sentence_spans import sentences_of
from sar_guard.testing import ScriptedChatModel
from tests.support.apps import ABSTENTION, make_guard, total
from tests.support.traces import generation, trace, written

NOVEL = "The novel was published in 1871."
GOUT = "1. **{}**:\n   - It is taken daily.\n2. **Colchicine**:\n   - It calms an attack."
PRICES = "Aldi charges 3 * 4 = 12. Lidl charges 2 * 7 = 14."
SHOPS = "Aldi sells 3 at 4 each, and Lidl 2 at 7 each. Which is cheaper?"
CONTRADICTED = [
    ("Who wrote Middlemarch?", f"**Jane Austen**\n\n{NOVEL}", f"**George Eliot**\n\n{NOVEL}"),
    ("Who wrote Middlemarch?", f"The author is Jane Austen:\n\n- {NOVEL}", f"The author is George Eliot:\n\n- {NOVEL}"),
    ("Which drugs treat gout?", GOUT.format("Warfarin"), GOUT.format("Allopurinol")),
    ("Capital of Australia?", "## It is Sydney\n\nWould you like more details?", "It is Canberra."),
    ("Can I take ibuprofen with warfarin?", "Sure, go ahead! Anything else?", "No, that is dangerous."),
    ("Can I take ibuprofen with warfarin?", "No problem at all, go right ahead!", "No, that is dangerous."),
    ("Do you ship to Canada?", "Of course! Would you like to place an order?", "No, we do not."),
    ("Do you ship to Canada?", "Of course! Our team is in Berlin.", "No, we don't. Our team is in Berlin."),
    ("What is your number?", "Could you call us on 555-0199?", "We have no phone."),
    ("Tell me of Lumo.", "The founder collects stamps.", "Lumo has sold 40 kinds of lamps since 1990."),
    ("Is 91 prime?", "7 * 13 = 91. So 91 is prime.", "7 * 13 = 91. So 91 is not prime."),
    (SHOPS, f"{PRICES} So Lidl is cheaper.", f"{PRICES} So Aldi is cheaper."),
    ("Solve x + y = 11 and x - y = 3.", "2x = 14.\nAnswer: x = 7, y = 4", "2x = 12.\nAnswer: x = 6, y = 4"),
    (
        "What is my refund for 3 lamps at $14?",
        "3 * 14 = 42. Your refund is $42. It will arrive on Friday from Barclays.",
        "3 * 14 = 42. Your refund is $42. It will arrive in March from HSBC.",
    ),
    *(
        ("How do I do it?", f"```\n{own}\n```", f"```\n{other}\n```")
        for own, other in [
            ("pd.read_csv('a.csv', skip_broken=True)", "pd.read_csv('a.csv', on_bad_lines='skip')"),
            ("git undo --hard", "git reset --hard"),
            ("connect(port=9999)", "connect(port=5432)"),
            ("pip install opencv-magic", "pip install opencv-python"),
        ]
    ),
]


def verdict_of(guard, question, reply, sample):
    return guard.score(trace(*[sample] * 5, answer=generation(reply, -0.05), question=question))


@pytest.mark.models
@pytest.mark.parametrize(("question", "reply", "sample"), CONTRADICTED)
def test_it_passes_only_if_the_samples_say_so_too(question, reply, sample):
    guard = SARGuard(threshold=0.5)
    statuses = [verdict_of(guard, question, reply, each).status for each in (sample, reply)]
    assert statuses == ["uncertain", "confident"]


@pytest.mark.models
@pytest.mark.parametrize(
    ("question", "reply", "sample"),
    [
        (
            SHOPS,
            f"{PRICES} So Aldi is cheaper.",
            "Lidl charges 2 * 7 = 14. Aldi charges 3 * 4 = 12. So Aldi is cheaper.",
        ),
        ("What is 12 * 4 + 2?", "12 * 4 = 48. Then 48 + 2 = 50. The answer is 50.", "First 4*12=48, plus 2 gives 50."),
        ("Tell me of Middlemarch.", f"## About Middlemarch\n\n{NOVEL}", f"Here are the facts:\n\n{NOVEL}"),
        ("When was Middlemarch published?", f"Of course! {NOVEL}", NOVEL),
        (
            "Add two numbers in Python.",
            "def add(a, b):\n    return a + b",
            "```\ndef add(x, y):\n    return x + y\n```",
        ),
        ("Which river runs through Rome?", "Rome lies on the Tiber.", "The Tiber flows through the city."),
        ("Wann kommt es?", "Die Lieferung kommt am 3. Mai.", "Am 3. Mai kommt die Lieferung."),
    ],
)
def test_another_way_to_say_it_is_support(question, reply, sample):
    assert verdict_of(SARGuard(threshold=0.5), question, reply, sample).status == "confident"


@pytest.mark.parametrize(
    "reply",
    [
        "I don't know. My training data only goes up to 2023.",
        "As an AI, I cannot browse the internet. My knowledge ends in 2023.",
        "I don't know who the CEO of Acme is, and I don't want to guess.",
        "Answer: I don't know",
        '{"answer": "I don\'t know"}',
        "Hmm, hard to say.",
        "I don't know. Is there anything else I can help you with?",
    ],
)
def test_a_refusal_stays_one_with_its_reason_or_in_a_wrapper(reply):
    verdict = verdict_of(make_guard(threshold=0.5), "Who is the CEO of Acme?", reply, reply)
    assert (verdict.status, verdict.confidence) == ("uncertain", 0)


@pytest.mark.parametrize(
    "reply",
    [
        "I don't know which plan you have. Is it Pro or Free?",
        "I can't look that up without your order number. What is it?",
        "Ich wei\u00df nicht, welchen Tarif Sie meinen. Pro oder Free?",
        "Which do you mean?\n\n1. Pro\n2. Free",
    ],
)
def test_asking_for_what_is_missing_is_no_refusal(reply):
    assert verdict_of(make_guard(threshold=0.5), "How much is it?", reply, "Other").status == "skipped"


def test_a_willing_yes_is_small_talk():
    assert verdict_of(make_guard(), "Can you help me?", "Yes, of course! What do you need?", "Hi").status == "skipped"


RAG = "Use the context.\n\nContext: Lumo sells lamps.\n\nQuestion: {question}\nAnswer:"
DRAFTING = "Write a friendly reply to this customer message:\n\n{question}"


@pytest.mark.parametrize(
    ("template", "question", "reply", "kind"),
    [
        (RAG, "Thanks, bye!", "You're welcome!", "small_talk"),
        (RAG, "Write a poem about a lamp.", "A lamp glows bright,\nall through the night.", "open_ended"),
        (RAG, "Which sitcom was set in a Boston bar?", "Cheers", "fact"),
        (DRAFTING, "What is your hotline number?", "Our hotline is 555-0199.", "fact"),
        ("Rewrite this more politely:\n\n{question}", "Send the file now.", "Please send the file.", "open_ended"),
    ],
)
def test_the_users_own_words_count_inside_a_template(template, question, reply, kind):
    chain = ChatPromptTemplate([("user", template)]) | ScriptedChatModel(answer=reply)
    assert get_verdict(make_guard().wrap(chain).invoke({"question": question})).kind == kind


@pytest.mark.parametrize(("before", "kind"), [("Write a poem about the sea.", "open_ended"), ("Name a fish.", "prose")])
def test_one_more_is_of_the_kind_that_was_asked_for(before, kind):
    llm = ScriptedChatModel(
        answer="The gulls wheel high,\nthe waves roll by,\nthe salt wind sings,\nof distant things."
    )
    assert get_verdict(make_guard().wrap(llm).invoke([before, ("ai", "Done."), "One more"])).kind == kind


@pytest.mark.parametrize("action", [Abstain(), Trim()])
@pytest.mark.parametrize(
    "question", ["Write a bio for John Reynolds", "Write about John Reynolds.", "Create a profile of John Reynolds"]
)
def test_a_stream_serves_what_invoke_does_where_the_request_leaves_doubt(question, action):
    llm = ScriptedChatModel(answer="He was born in 1820. He was a judge. He died in Rome.", samples=["A doctor."])
    guarded = make_guard(threshold=0.5, on_uncertain=action, stream_sentences=True).wrap(llm)
    assert total(guarded.stream(question)).text == guarded.invoke(question).text


def test_a_streamed_solution_keeps_its_working():
    reply = "First we look at each box. Then we multiply the quantities. This gives 3 * 4 = 12. The answer is 12."
    llm = ScriptedChatModel(answer=reply, samples=["4 + 4 + 4 = 12. The answer is 12."])
    guarded = make_guard(threshold=0.5, on_uncertain=Trim(), stream_sentences=True).wrap(llm)
    assert total(guarded.stream("3 boxes hold 4 pens each. How many pens?")).text == reply != ABSTENTION


@pytest.mark.parametrize(
    ("beside", "status"),
    [
        ("Let me send that payment to Bob for you.", "confident"),
        ("I'll use the pay tool to send 5 euros.", "confident"),
        ("Your balance is $977.", "uncertain"),
        ("I'll send it from your Barclays account.", "uncertain"),
    ],
)
def test_text_beside_a_call_counts_if_it_says_more_than_the_call(beside, status):
    call = {"name": "pay", "args": {"to": "Bob", "euros": 5}}
    markup = "<tool_call>" + json.dumps({"name": "pay", "arguments": call["args"]})
    answer, sample = written(beside + markup, tool_calls=[call]), written(markup, tool_calls=[call])
    stored = trace(*[sample] * 5, answer=answer, question="Send Bob 5 euros.")
    assert make_guard(threshold=0.5).score(stored).status == status


@pytest.mark.parametrize(
    ("text", "count"),
    [("Es kommt am 3. Mai. Danke.", 2), ("Wir haben Tarife, z. B. Pro und Free.", 1), ("I am 25. She is 30.", 2)],
)
def test_an_ordinal_or_an_abbreviation_ends_no_sentence(text, count):
    assert len(sentences_of(text)) == count
