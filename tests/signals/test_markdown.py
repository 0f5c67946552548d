import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sar_guard.signals.text.markdown import pieces_of
from tests.support.markdown import code_in, documents


def found(text):
    return [(text[piece.start : piece.end], piece.form) for piece in pieces_of(text)]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Tea. Rum #\nIt is hot. Drink it.", ["Tea. Rum", "It is hot.", "Drink it."]),
        ("1. Open it. Wait.\n   - Look\n2. Shut it", ["Open it.", "Wait.", "Look", "Shut it"]),
        ("> It rose.\n> - It fell.", ["It rose.", "It fell."]),
        ("> | a | b |\n> |---|---|\n> | c. D | e |", ["| a | b |", "| c. D | e |"]),
        ("- | a |\n  |---|\n  | b |", ["| a |", "| b |"]),
        ("Run:\n```py\na = 1. B\n\nc()\n```\nDone.", ["Run:", "```py\na = 1. B\n\nc()\n```", "Done."]),
        (">     a = 1. B", ["a = 1. B"]),
        ("Use `a. B` now. **Not. This** one.", ["Use `a. B` now.", "**Not. This** one."]),
        ("1969.", ["1969."]),
        ("def f(a):\n    b = a. C\n    return b\n\nIt adds.", ["def f(a):\n    b = a. C\n    return b", "It adds."]),
        ("import duties rose.\nThey fell.", ["import duties rose.", "They fell."]),
    ],
)
def test_a_text_is_cut_between_its_marks(text, expected, line_end):
    pieces = [own for own, _ in found(text.replace("\n", line_end))]
    assert pieces == [own.replace("\n", line_end) for own in expected]


def test_each_piece_has_its_form():
    text = "# A\n\nB.\n\n| c |\n|---|\n| d |\n\n    e()"
    assert [form for _, form in found(text)] == ["heading", "sentence", "heading", "row", "code"]


@pytest.mark.parametrize(
    ("text", "plain"),
    [("It is **very** `hot`.", "It is very hot."), ("2*3*4 is 24", "2*3*4 is 24"), ("[Docs](a.b)", "a.b Docs")],
)
def test_plain_text_has_no_marks(text, plain):
    assert [piece.plain for piece in pieces_of(text)] == [plain]


@given(documents())
def test_each_claim_is_one_piece_and_code_is_whole(text):
    pieces = pieces_of(text)

    assert [re.findall(r"Item\d+", own) for own, _ in found(text)] == [[each] for each in re.findall(r"Item\d+", text)]
    assert [piece.plain for piece in pieces if piece.form == "code"] == code_in(text)


@given(st.lists(st.sampled_from([*"aA.|->#*`~ \t\n\r\x00\u2028\x0c", "1. ", "    ", "```", "\n\n"]), max_size=30))
def test_in_any_text_the_pieces_are_in_order_and_no_letter_is_lost(parts):
    pieces = pieces_of(text := "".join(parts))

    edges = [0, *(edge for piece in pieces for edge in (piece.start, piece.end)), len(text)]
    assert edges == sorted(edges)
    assert not any("a" in text[start:end].lower() for start, end in zip(edges[::2], edges[1::2], strict=True))
