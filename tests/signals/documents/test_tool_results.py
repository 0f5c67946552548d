"""An agent's answer is held against what its tools returned."""

import pytest

from sar_guard import SARGuard, get_verdict
from tests.support.apps import sure


@pytest.mark.models
@pytest.mark.parametrize(
    ("question", "result", "answer", "passes"),
    [
        ("Mail Bob that I am late.", "Email sent successfully.", "I've sent the email to Bob.", True),
        ("Book tomorrow at 3 pm.", "Event created with id 8812.", "I've added it for tomorrow at 3 pm.", True),
        (
            "How is it in San Francisco?",
            "Temperature: 72F, Conditions: Sunny",
            "It's 72°F and sunny in San Francisco.",
            True,
        ),
        ("Cancel my order.", "cancelled", "Done. It will not be sent.", True),
        ("Pay it.", "paid", "Done.", True),
        ("Check my order.", "cancelled", "Your order was delivered.", False),
        ("What is my balance?", '{"balance": 1234.5678}', "Your balance is $1,234.57.", True),
        ("What is 10 / 3?", "3.3333333333", "The result is 3.33.", True),
        ("Which files are there?", '["a.txt","b.txt","c.txt"]', "There are 3 files: a.txt, b.txt and c.txt.", True),
        ("Who is the top customer?", "[('Alice', 500), ('Bob', 300)]", "Alice is the top customer, with $500.", True),
        ("What does it show?", "", "The screenshot shows a login page.", True),
        ("Is it in stock?", '{"sku":"A1","in_stock":false}', "The item is out of stock.", True),
        ("How warm?", '{"high_c":21,"low_c":12}', "The high is 21°C and the low is 12°C.", True),
        ("Is it in stock?", '{"sku":"A1","in_stock":false}', "The item is in stock.", False),
        ("How warm?", '{"high_c":21,"low_c":12}', "The high is 12°C and the low is 21°C.", False),
        ("How many points has Bob?", '{"Alice":500,"Bob":300}', "Bob has 500 points.", False),
        ("Did my payment go through?", "Error: declined", "Your payment went through successfully.", False),
        ("Was my order delivered?", '{"status":"cancelled"}', "Your order was delivered.", False),
        ("Is it sunny in Paris?", "rainy", "It is sunny in Paris.", False),
        ("What is on today?", "[]", "You have a meeting with Dana today.", False),
    ],
)
def test_an_answer_may_put_a_result_into_words_but_not_change_it(question, result, answer, passes):
    turns = [("user", question), {"role": "tool", "content": result, "tool_call_id": "1"}]
    verdict = get_verdict(SARGuard(threshold=0.5).wrap(sure(answer)).invoke(turns))
    assert verdict.status == ("confident" if passes else "uncertain")
