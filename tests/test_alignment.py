from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sar_guard.errors import ScoringError
from sar_guard.sampling.alignment import Entry, align

BAD = "\ufffd"


def aligned(text, tokens, stops=()):
    """Each entry has the log-probability -1, so a result's shows how many it holds."""
    warnings = []
    entries = align(text, [Entry(token, -1.0) for token in tokens], stops, warnings)
    return [(entry.token, -entry.logprob) for entry in entries], warnings


@pytest.mark.parametrize(
    ("text", "tokens", "stops", "expected"),
    [
        ("in Rome", ["in", " Rome"], [], [("in", 1), (" Rome", 1)]),
        ("Rome", [" Rome"], [], [(" Rome", 1)]),
        ("Rome", ["Rome", ""], [], [("Rome", 1)]),
        ("end", ["end", "<|im_end|>"], [], [("end", 1)]),
        ("use <br>", ["use ", "<br>"], [], [("use ", 1), ("<br>", 1)]),
        ("a鱻", ["a", "", "", "鱻", "</s>"], [], [("a", 1), ("鱻", 3)]),
        ("鱻 🦜 é", [BAD, BAD, BAD, f" {BAD}{BAD}", BAD, BAD, " é"], [], [("鱻", 3), (" 🦜", 3), (" é", 1)]),
        ("Rome", ["<think>", "Rome", "?", "</think>", "\n", "Rome", ""], [], [("Rome", 1)]),
        ("of Fr", ["of", " France"], ["ance"], [("of", 1), (" Fr", 1)]),
        ("a", ["a", "\n", "Q", ":"], ["\nQ:"], [("a", 1)]),
    ],
)
def test_entries_are_mapped_onto_the_text(text, tokens, stops, expected):
    assert aligned(text, tokens, stops) == (expected, [])


@pytest.mark.parametrize(
    ("text", "stops", "last"), [("city of Fr", ["ance"], " of Fr"), (f"city of {BAD}", [], f" of {BAD}")]
)
def test_an_end_with_no_entry_gives_a_warning(text, stops, last):
    entries, warnings = aligned(text, ["city", " of"], stops)

    assert entries == [("city", 1), (last, 1)]
    assert "no log-probability" in warnings[0]


@pytest.mark.parametrize("tokens", [["Lyon"], ["It", " is"], [" Rome"], ["It", " Rome"], [""], [BAD, " Rome"]])
def test_entries_that_miss_part_of_the_text_are_refused(tokens):
    with pytest.raises(ScoringError, match="do not spell"):
        aligned("It is Rome", tokens)


@given(st.text("ab é鱻🦜", min_size=1).map(str.strip).filter(bool), st.data())
def test_split_characters_keep_their_whole_logprob(text, data):
    raw = text.encode()
    cuts = sorted(data.draw(st.sets(st.integers(0, len(raw)))) | {0, len(raw)})
    tokens = [raw[start:end].decode(errors="replace") for start, end in pairwise(cuts)]

    entries, _ = aligned(text, tokens)

    assert "".join(token for token, _ in entries) == text
    assert sum(held for _, held in entries) == len(tokens)
