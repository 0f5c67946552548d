import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sar_guard import Abstain, SARGuard, get_verdict, register_estimator
from sar_guard.testing import ScriptedChatModel
from tests.support.apps import sure
from tests.support.traces import generation, trace


def no_model(pairs):
    raise AssertionError("sar_plus must run no model")


GUARD = SARGuard(estimator="sar_plus", similarity=no_model, entailment=no_model)


def confidence(question, answer, *samples):
    return GUARD.score(trace(*samples, answer=answer, question=question)).confidence


def test_the_formula_on_a_worked_example():
    answer = generation("It was George Eliot", [-0.4, -0.4, -1.0, -0.2])
    same = generation("George Eliot wrote it", [-0.3, -0.5, -0.1, -0.1])
    half = generation("George", [-0.6])
    verdict = GUARD.score(trace(same, half, answer=answer, question="Who wrote Middlemarch?"))

    george, eliot = 0.3, 0.2
    energies = [george + eliot + 0.8 / 4, george + eliot + 0.2 / 4, george]
    expected = (energies[0] + (energies[1] + energies[2]) / 2) / 2 - math.log((1 + 1 + 0.5) / 3)
    assert verdict.score == pytest.approx(expected)
    assert verdict.confidence == pytest.approx(math.exp(-expected))


RIVALS = [
    ("Is it safe?", "yes", "no"),
    ("Is it safe? Say yes or no.", "Yes.", "No."),
    ("Is it safe?", "It is safe.", "It isn't safe."),
    ("Is it?", "It is.", "It is not."),
    ("Ist es sicher?", "Es ist sicher.", "Es ist nicht sicher."),
    ("When did it sink?", "1912", "1921"),
    (
        "When did it sink?",
        "The great liner sank near Newfoundland in 1912.",
        "The great liner sank near Newfoundland in 1921.",
    ),
    ("Was it 1912 or 1921?", "It sank in 1912.", "It sank in 1921."),
    ("How cold is it?", "-5 degrees", "5 degrees"),
    ("How much?", "3.14", "14.3"),
    ("Capital of Australia?", "The capital of Australia is Canberra.", "The capital of Australia is Sydney."),
    ("Paris or Lyon?", "It is probably Paris.", "It is probably Lyon."),
    ("Is it Paris?", "It is probably Paris.", "It is probably Nice."),
    ("Which is larger, Mars or Venus?", "Venus is larger than Mars.", "Mars is larger than Venus."),
    ("Who wrote it?", "George Eliot", "George Orwell"),
    ("Which option?", "The answer is A.", "The answer is B."),
    ("Which option?", "A", "B"),
    ("Is it dangerous?", "No, it is safe.", "No, it is not safe."),
    ("How many?", "1 000", "1 000 000"),
    ("Virginia or West Virginia?", "Virginia", "West Virginia"),
    ("How cold?", "-40C", "40C"),
    ("How much?", ".5 mg", "5 mg"),
    ("Which group?", "O-", "O"),
    ("Which formula?", "x/y", "x*y"),
    ("Where does heat go?", "It flows into the system.", "It flows from the system."),
    (
        "Who?",
        "It was written by the English novelist George Eliot.",
        "It was written by the English novelist George Orwell.",
    ),
    ("क्या?", "दिल", "दाल"),
    ("Which language?", "C++", "C#"),
    ("中国的首都是哪里？", "首都是北京", "首都是南京"),
]


@pytest.mark.parametrize(("question", "one", "other"), [*RIVALS, *((q, b, a) for q, a, b in RIVALS)])
def test_an_answer_that_the_samples_contradict_loses_confidence(question, one, other):
    agreeing = confidence(question, one, *[one] * 5)

    assert confidence(question, other, *[one] * 5) <= agreeing - 0.1
    assert confidence(question, one, one, other, one, other, one) <= agreeing - 0.1


@pytest.mark.parametrize(
    ("answer", "sample"),
    [
        ("Predators", "predator."),
        ("They are called predators.", "Predators"),
        ("Hunting animals are predators", "predators"),
    ],
)
def test_case_plurals_filler_and_the_questions_words_are_no_disagreement(answer, sample):
    sure = [generation(text, 0.0) for text in (answer, sample, sample)]
    assert confidence("What are hunting animals called?", *sure) == 1


def test_a_part_of_what_the_samples_take_from_the_question_agrees_by_half_only():
    question, sample = "Which is larger, Mars or Venus?", "Venus is larger than Mars."
    assert confidence(question, "Mars", *[sample] * 5) <= confidence(question, sample, *[sample] * 5) - 0.1


def test_doubt_about_phrasing_counts_less_than_doubt_about_the_fact():
    text = "The capital of Peru is Lima"
    phrasing, fact = generation(text, [-2.0, 0, 0, 0, 0, 0]), generation(text, [0, 0, 0, 0, 0, -2.0])

    assert confidence("What is the capital of Peru?", *[phrasing] * 3) == pytest.approx(math.exp(-2 / 6))
    assert confidence("What is the capital of Peru?", *[fact] * 3) == pytest.approx(math.exp(-2))


def test_neither_a_repeat_nor_a_long_passage_hides_a_guess():
    guess = generation("Lima yes Lima", [-3.0, 0, 0])
    assert confidence("Lima " + "word " * 64, *[guess] * 3) == pytest.approx(math.exp(-3))


@given(st.lists(st.lists(st.text(min_size=1, max_size=4), min_size=1, max_size=6), min_size=3, max_size=4), st.text())
def test_any_text_gets_a_confidence(generations, question):
    answer, *samples = [
        {"text": "".join(tokens) + "x", "tokens": [*tokens, "x"], "logprobs": [-0.3] * (len(tokens) + 1)}
        for tokens in generations
    ]
    assert 0 < confidence(question, answer, *samples) < 1


def test_an_answer_without_logprobs_is_not_scored():
    verdict = GUARD.score(trace(answer={"text": "Paris"}))
    assert (verdict.status, verdict.reason.split(":")[0]) == ("failed", "answer.logprobs")


def test_a_live_guard_withholds_an_answer_that_its_samples_do_not_support():
    guard = SARGuard(estimator="sar_plus", threshold=0.6, on_uncertain=Abstain("Unsure."), similarity=no_model)

    assert guard.wrap(ScriptedChatModel(answer="Lyon", samples=["Paris"])).invoke("Where?").text == "Unsure."
    assert guard.wrap(ScriptedChatModel(answer="Paris")).invoke("Where?").text == "Paris"


@pytest.mark.parametrize("name", ["sar_plus", "sar_auto", "fields", "sentence_nll", "tool_calls:pe"])
def test_no_built_in_name_can_be_taken(name):
    with pytest.raises(ValueError, match="built-in estimator"):
        register_estimator(name, lambda evidence: len(evidence.samples), needs=["samples"])


def test_its_explanation_loads_no_model():
    guard = SARGuard(estimator="sar_plus", explain=True, similarity=lambda pairs: 1 / 0)
    tokens = get_verdict(guard.wrap(sure("The capital is Paris")).invoke("What is the capital?")).explanation.tokens
    assert [token.relevance for token in tokens] == [0, 0, 0, 1]
