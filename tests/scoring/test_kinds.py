"""The kind of a whole turn, by the shipped classifiers."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import pytest

from sar_guard import Trace
from sar_guard.scoring.kinds import KINDS
from sar_guard.signals.text import claims
from sar_guard.signals.text.claims import read

HELD_OUT = Path(__file__).parents[2] / "benchmarks" / "kinds" / "held_out.txt"
POEM = "The heron stands in silver light,\nForgetting where he meant to go,\nHe ponders on it half the night."
LETTER = "Subject: Your question\n\nDear Ann,\n\nThe kettle has a warranty of two years.\n\nBest regards,\n[Your Name]"


def kind_of(turn, reply, **extra):
    trace = Trace(question=turn, answer={"text": reply}, samples=[], **extra)
    return next(kind for kind in KINDS if kind.matches(trace))


@pytest.mark.parametrize(
    ("turn", "reply"),
    [
        ("Write a poem about a forgetful heron.", POEM),
        ("Write a poem about a forgetful heron.", "**Heron**\n\n    He stands in silver light,\n    all night."),
        ("Paraphrase this sentence.\n\nThe shop closes early on Fridays.", "On Fridays the store shuts sooner."),
        ("Rewrite this more politely:\n\nWhere is my money?", "Could you tell me when I can expect the payment?"),
        ("Any ideas for what to call my pottery studio?", 'Here are some name ideas:\n\n1. "Mud & Muse"\n2. Kiln Time'),
    ],
)
def test_open_ended_work_is_skipped(turn, reply):
    assert kind_of(turn, reply).name == "open_ended"


def test_the_reply_settles_a_request_that_could_be_either():
    turn = "I need something for my aunt's retirement."
    speech = 'Here\'s a short speech you could use:\n\n"Dear friends, we are here to celebrate [Name]."'
    assert kind_of(turn, speech).name == "open_ended"
    assert kind_of(turn, "Our garden set costs $40 and ships in two days.").name == "fact"


@pytest.mark.parametrize(
    "turn",
    [
        "How long is the warranty on my kettle?",
        "Hello!",
        "Dear support, my kettle broke after a year. Regards, Ann",
        "Write a friendly reply to the customer.\n\nContext: It is two years.\n\nQuestion: How long is the warranty?",
    ],
)
def test_an_answer_laid_out_as_a_letter_is_judged(turn):
    assert not kind_of(turn, LETTER).why_skipped


def test_a_question_beside_open_ended_work_is_judged():
    assert not kind_of("Write a poem about owls. Also, how long do owls live?", f"{POEM}\n\nTen years.").why_skipped


def test_code_and_worked_sums_are_never_open_ended():
    assert kind_of("Write a poem about loops.", f"{POEM}\n\n```python\nprint(1)\n```").name == "code"
    turn = "Write a funny story about Tom, who has 3 bags of 4 apples and eats 2."
    assert kind_of(turn, "Once upon a time there was a very hungry boy called Tom.").name == "open_ended"
    assert kind_of(turn, "Tom has 3 * 4 = 12 apples.\nHe eats 2, so 12 - 2 = 10.\nThe answer is 10.").name == "solution"
    assert not kind_of(turn, "Once upon a time Tom had 3 * 4 = 12 apples. He was a very hungry boy.").why_skipped


def test_a_part_of_a_stream_goes_by_the_request():
    part = "The town was founded in 1850 and has 300 people."
    assert kind_of("Write a story about a ghost town.", part, is_part=True).name == "open_ended"
    assert not kind_of("Tell me about Bodie.", POEM, is_part=True).why_skipped


@pytest.mark.parametrize(
    "reply",
    [
        "I don't know. Please check our website.",
        "I'm not sure. You could ask your doctor.",
        "Thanks for asking! I don't know.",
        "Das weiß ich leider nicht. Bitte fragen Sie Ihren Arzt.",
        "Je ne sais pas. Veuillez consulter notre site.",
        "No lo sé. Consulte a su médico.",
        "我不知道。请咨询医生。",
    ],
)
def test_a_refusal_may_say_where_else_to_ask(reply):
    assert read(reply).refuses
    assert not kind_of("Write a poem about my pills.", reply).why_skipped


@pytest.mark.parametrize(
    "reply",
    [
        "Please call 555-0142.",
        "Please check our website.",
        "I don't know. Please call 555-0142.",
        "I don't know. Please check example.com.",
        "I'm not sure. Try replacing the battery.",
        "I'm not certain, but it is Canberra.",
        "As an AI I can't be sure. The capital is Canberra.",
        "Bye! Your refund of $42 is on its way.",
        "Yes.",
    ],
)
def test_a_claim_is_judged_whatever_surrounds_it(reply):
    assert len(read(reply).claims) == 1
    assert not read(reply).refuses
    assert kind_of("Thanks!", reply).name == "fact"


@pytest.mark.parametrize("reply", ["Cheers", "Hello", "Help!", "Thank You", "Good morning", "You're welcome.", "你好"])
@pytest.mark.parametrize(
    "turn", ["Which sitcom was set in a Boston bar?", "name adele's biggest hit", "Hi! What does 'danke' mean?"]
)
def test_a_few_words_in_reply_to_a_question_are_an_answer(turn, reply):
    assert kind_of(turn, reply).name == "fact"


@pytest.mark.parametrize(
    ("turn", "reply"),
    [
        ("Hi, how are you?", "Hello!"),
        ("Thanks for sorting that out.", "You're welcome!"),
        ("Thanks, my parcel came this morning.", "You're welcome!"),
        ("Thanks for the help with my order", "No problem!"),
        ("Danke, das Paket ist heute angekommen.", "Gern geschehen!"),
        ("How much is the plan?", "Which plan?"),
        ("How much is the plan?", "I'm not sure which plan you mean: Pro or Free?"),
        ("Wie geht es dir?", "Gut, danke!"),
    ],
)
def test_small_talk_and_clarifying_questions_are_skipped(turn, reply):
    assert kind_of(turn, reply).name == "small_talk"
    assert not read(reply).refuses


def test_a_yes_claims_something_only_where_something_was_asked():
    reply = "Yes. How can I help you?"
    assert kind_of("I need some help.", reply).name == "small_talk"
    assert kind_of("Are you a real person?", reply).name == "fact"
    assert kind_of("do you ship to Norway", reply).name == "fact"
    assert kind_of("I need some help.", "Yes. We open at nine.").name == "prose"


def test_the_first_sentences_tell_the_kind_of_a_long_reply(monkeypatch):
    seen, role_of = [], claims.role_of
    monkeypatch.setattr(claims, "role_of", lambda sentence: seen.append(sentence) or role_of(sentence))
    reply = " ".join(f"The mill was rebuilt in {year}." for year in range(1700, 1800))
    assert kind_of("What is the history of the mill?", reply).name == "prose"
    assert len(seen) == 2
    assert len(read(reply).claims) == 100


def test_the_shares_skipped_of_the_held_out_turns():
    skipped, label = defaultdict(list), ""
    for line in HELD_OUT.read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            label = line[1:-1]
        else:
            skipped[label].append(bool(kind_of(*line.replace("\\n", "\n").split(" => ")).why_skipped))
    assert fmean(skipped["open_ended"]) >= 0.85
    assert fmean(skipped["small_talk"]) >= 0.95
    assert fmean(skipped["judged"]) <= 0.03


@pytest.mark.parametrize(
    ("turn", "reply"),
    [
        (
            "Summarize this:\nAlba is a film of 2014. Alba is also a play of 2016.",
            "The text names two works. The first is a film of 2014. The second is a play of 2016.",
        ),
        (
            "Context:\nTake a thin section and twist it. Add one to form a rope.\n\nQuestion: how to do twist braids",
            "Brush your hair first. Then twist two thin sections into a rope.",
        ),
    ],
)
def test_an_answer_from_a_passage_is_judged_claim_by_claim(turn, reply):
    assert kind_of(turn, reply).name == "prose"


def test_a_yes_to_a_question_is_never_open_ended_work():
    assert kind_of("Great. Write this down for me: is the lamp in stock?", "Yes, it is.").name == "fact"
