import pytest
from hypothesis import given
from hypothesis import strategies as st

from sar_guard.signals.documents.values import is_same, values_in


@pytest.mark.parametrize(
    ("claimed", "given", "are_same"),
    [
        ("two weeks", "14 days", True),
        ("14 weeks", "14 days", False),
        ("4,99 dólares", "$4.99", True),
        ("€4.99", "$4.99", False),
        ("$49.90", "$4.99", False),
        ("$1,234.57", "1234.5678", True),
        ("$5", "$4.99", False),
        ("5 pm", "17:00", True),
        ("5 am", "17:00", False),
        ("3 March 2025", "2025-03-03", True),
        ("March 4, 2025", "2025-03-03", False),
        ("20,000 g", "20 kg", True),
        ("20 lb", "20 kg", False),
        ("44 lb", "20 kg", True),
        ("about 2 million", "1,960,000", True),
        ("2 million", "1,960,000", False),
        ("-5 °C", "5 °C", False),
        ("15-24°C", "59°F", True),
        ("30 Tagen", "30 days", True),
    ],
)
def test_values_are_compared_by_what_they_amount_to(claimed, given, are_same):
    assert is_same(values_in(claimed)[0], values_in(given)[0]) == are_same


@given(
    st.lists(st.sampled_from([*"0123456789.,:/- $%e", "May ", "pm", "kg", " to ", "two ", "million", "年"])).map(
        "".join
    )
)
def test_any_text_has_values_that_equal_themselves(text):
    assert all(is_same(value, value) and 0 <= value.start < value.end <= len(text) for value in values_in(text))
