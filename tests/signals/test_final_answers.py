import pytest
from hypothesis import given
from hypothesis import strategies as st

from sar_guard.signals.text.final_answers import final_answer, is_solution, same_answer

QUESTION = "Her ducks lay 16 eggs a day. She uses 7, and sells the rest for $2 each. What does she make?"
WORKING = "She has 16 - 7 = 9 eggs left.\nThey sell for 9 * 2 = 18 dollars.\n"
MARKED = [
    r"So it is $\boxed{18}$.",
    r"\[ \boxed{\text{18 dollars}} \]",
    "#### 18",
    "A: 18",
    "**Answer:** $18 a day, from 9 eggs.",
    "The final answer is 18. I hope it is correct.",
    "The answer is 17. No, wait. The answer is 18.",
    "### Final Answer\n\n$$\n18\n$$",
    "<answer>\nShe makes $18.\n</answer>",
    "From **9** eggs she makes **$18**.",
    "Die Antwort lautet also 18 Dollar.",
    "La réponse est : 18.",
    "La respuesta final es 18.",
    "Ответ: 18",
    "答案是18美元。",
    "答えは18です。",
]
UNMARKED = [
    "",
    "So she makes $18 every day, from 9 eggs.",
    "With 9 eggs at $2 each, she makes $18.",
    "That leaves eighteen.",
    "x = 18",
    "所以她每天赚十八美元。",
    "She makes $18. We are here 24/7.",
    "She makes $18. Shall I do it for 30 days?",
    "She makes $18.\n\nCheck: 18 / 2 = 9, and 9 + 7 = 16. The answer is correct.",
    "She makes $18 (that is 7 * 18 = 126 a week).",
]


def final_of(text, question=""):
    final = final_answer(text, question)
    return final and text[final.start : final.end]


@pytest.mark.parametrize("ending", MARKED + UNMARKED)
def test_the_final_answer_is_found_however_it_is_marked(ending):
    assert same_answer(final_of(WORKING + ending, QUESTION), "18")
    assert final_answer(WORKING + ending, QUESTION).is_marked == (ending in MARKED)
    assert is_solution(QUESTION, WORKING + ending)


@pytest.mark.parametrize(
    ("text", "final"),
    [
        (r"\boxed{\frac{1}{2}}", r"\frac{1}{2}"),
        ("Mars is too small. So it must be (B).", "(B)"),
        ("The correct answer is C) 12 apples.", "C"),
        ("Ada is older than Bo. Answer: Ada.", "Ada"),
        ("Answer: A train", "A train"),
        ("(x - 2)(x - 3) = 0, so x = 2 or x = 3.", "x = 2 or x = 3"),
        ("The dose is 5 / 2 = 2.5 mg.", "2.5 mg"),
        ("So f'(x) = 2x + 2.", "2x + 2"),
        (r"This gives $d = 2\sqrt{2}$.", r"2\sqrt{2}"),
        ("Solution: 3 + 4 = 7.\nThen 7 - 11 = -4.", "-4"),
        ("**Step 1:** 3 + 4 = 7\n**Step 2:** 7 * 2 = 14", "14"),
        ("So she makes $18 every day, from 9 eggs.", "$18"),
        ("一共是-9.4个。", "-9.4"),
        ("Hello there!", None),
        ("", None),
    ],
)
def test_the_span_holds_the_whole_answer(text, final):
    assert final_of(text) == final


@pytest.mark.parametrize(
    ("question", "text"),
    [
        (QUESTION, "Taking 7 from 16 leaves 9 eggs. At $2 each, that makes $18."),
        ("Solve 2x + 3 = 11.", "Subtract 3: 2x = 8.\nDivide by 2: x = 4."),
        ("小明有5个苹果，吃了2个，还剩几个？", "原来有5个。5 - 2 = 3。所以还剩3个。"),
        ("Which is largest? (A) Mars (B) Earth", "Mars is half as wide as Earth. So the answer is (B)."),
        ("Ada is older than Bo. Bo is older than Cy. Who is oldest?", "Ada comes before Bo, and so Cy. Answer: Ada"),
    ],
)
def test_working_towards_one_result_is_a_solution(question, text):
    assert is_solution(question, text)


@pytest.mark.parametrize(
    ("question", "text"),
    [
        ("Who was Ada?", "She was born in 1815. She wrote her notes in 1843. She died in 1852, aged **36**."),
        ("What do 3 seats cost?", "Pro is $20 a seat, so 3 x $20 = $60. Refunds take 14 days."),
        ("Pancakes for 4?", "1. Mix 250 g of flour and 2 eggs.\n2. Add milk (1 cup = 240 ml).\n3. Fry for 3 minutes."),
        ("How do I reset it?", "Solution:\n1. Hold the button for 10 seconds.\n2. Wait.\n3. Log in."),
        ("Add 2 and 3 in Python.", "```python\nx = 2 + 3\n```\nSo x = 2 + 3 = 5."),
        ("Why is the sky blue?", "Air scatters light. Blue scatters most. So the final answer is: scattering"),
        ("When did the war end?", "It began in 1939. Japan gave up last. The answer is 1945."),
    ],
)
def test_a_reply_with_other_claims_is_no_solution(question, text):
    assert not is_solution(question, text)


@pytest.mark.parametrize(
    "spellings",
    [
        ["18", "18.0", "$18", r"\$18", "$18$", "18 dollars", "eighteen", "achtzehn", "dix-huit", "十八", "**18**"],
        ["1,000", "1.000", "1 000", "1000", "1{,}000", "one thousand", "1e3", "10^3"],
        ["1,234.5", "1.234,5", "1234,5"],
        ["1/2", "0.5", "0,5", ".5", r"\frac{1}{2}", r"\dfrac12", "50%", r"50\%", "½", "one half"],
        ["1 1/2", "1.5", r"1\frac{1}{2}"],
        ["2x+2", "2(x+1)", "2 + 2*x"],
        ["x^2 - 1", "(x-1)(x+1)", "x² − 1"],
        [r"\sqrt{8}", r"2\sqrt{2}", "2√2", "sqrt(8)", "2.83"],
        ["x = 4", "4", "4 eggs"],
        ["x = 2 or x = -2", "-2, 2", "±2", r"\{2, -2\}", "x_1 = -2, x_2 = 2"],
        ["(B)", "B", "b)", "Option B", "B) Earth"],
        ["2.5 g", "2500 mg", "2.5 grams", r"2.5 \text{ g}"],
        ["1.2 million", "1,200,000", "120万"],
        ["5 m²", "5 m^2", "$5$ m²"],
        ["x > 3", "3 < x"],
        ["Paris", "paris."],
    ],
)
def test_equal_answers_are_the_same(spellings):
    assert [(a, b) for a in spellings for b in spellings if same_answer(a, b) is not True] == []


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("18", "180"),
        ("-4", "4"),
        ("2.5 mg", "2.5 g"),
        ("3.14", "3.15"),
        ("1,000", "1"),
        ("50%", "0.5%"),
        ("$5", "€5"),
        ("3 pm", "3 am"),
        ("5 million", "5"),
        ("12345678901234567890", "12345678901234567891"),
        ("2x+2", "2y+2"),
        ("(1, 2)", "(2, 1)"),
        ("x = 1, y = 2", "x = 2, y = 1"),
        ("2, 3", "2"),
        ("x > 3", "x < 3"),
        ("(B)", "C"),
        ("yes", "no"),
        ("1/3", "0.3"),
        ("3:45", "3:15"),
    ],
)
def test_different_answers_differ(a, b):
    assert same_answer(a, b) is same_answer(b, a) is False


@pytest.mark.parametrize(
    "text", ["the capital of France", "9**9**9", "99999!", "1/0", "(" * 150, "exit(1)", "", "9" * 9999 + "x"]
)
def test_what_cannot_be_worked_out_is_left_open(text):
    assert same_answer(text, "Paris") is None
    assert not same_answer(text, "1")


PIECES = [
    *"0129.,-+*/^=(){}[]$%!xe \n²½十万<±",
    "**",
    r"\boxed{",
    r"\frac",
    "sqrt",
    "Answer:",
    "<answer>",
    "one",
    " mg",
]
TEXTS = st.lists(st.sampled_from(PIECES)).map("".join) | st.text()


@given(TEXTS, TEXTS)
def test_any_text_can_be_read(a, b):
    assert same_answer(a, b) is same_answer(b, a)
    final = final_answer(a, b)
    assert final is None or 0 <= final.start < final.end <= len(a)
    assert is_solution(b, a) in (True, False)
