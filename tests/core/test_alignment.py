import codecs
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sar_guard.core.alignment import Entry, align

BAD = "\ufffd"


def aligned(text, tokens, stops=()):
    """Each entry has the log-probability -1, so a result's shows how many it holds."""
    found = align(text, [Entry(token, -1.0) for token in tokens], stops)
    return found and [(entry.token, -entry.logprob) for entry in found.entries]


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
        ("in old Rome", ["in", "old", "\u2581Rome"], [], [("in", 1), (" old", 1), (" Rome", 1)]),
        ("Rome", ["Rome", "\n", "\n"], ["\n\n"], [("Rome", 1)]),
        ("of Fr", ["of", " France"], ["ance"], [("of", 1), (" Fr", 1)]),
        ("a", ["a", "\n", "Q", ":"], ["\nQ:"], [("a", 1)]),
        ("a.", ["a", ".", "\n", "Q", ":", "\n", "b"], ["\n"], [("a", 1), (".", 1)]),
        ("end", ["end", "[e~["], [], [("end", 1)]),
        ("end", ["end", "END"], [], [("end", 1)]),
        ("end", ["end", "<|im_end|>", "\n", "<|endoftext|>"], [], [("end", 1)]),
        (">", [">", "<|im_end|>"], [], [(">", 1)]),
    ],
)
def test_entries_are_mapped_onto_the_text(text, tokens, stops, expected):
    assert aligned(text, tokens, stops) == expected


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        *(("It is Rome", each) for each in (["Lyon"], ["It", " is"], [" Rome"], ["It", " Rome"], [""], [BAD, " Rome"])),
        ("of Fr", ["of"]),
        ("a b\nc", ["a", " b", "c"]),
        ("鱻🦜", [BAD, BAD]),
        ("Rome", ["<think>", "Rome", "</think>"]),
        ("2", ["2", ".5", " mg"]),
        ("1 2", ["1", "2"]),
        ("Rome", ["Options:\n", "Rome", "."]),
    ],
)
def test_entries_that_miss_part_of_the_text_are_refused(text, tokens):
    assert aligned(text, tokens, ["ance"]) is None


def as_garbled(pieces):
    """Ollama and SGLang: each piece of a character is U+FFFD."""
    return [piece.decode(errors="replace") for piece in pieces]


def as_held_back(pieces):
    """vLLM: the last piece holds the character, and the others are empty."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    return [decoder.decode(piece) for piece in pieces]


TEXTS = st.one_of(st.text("ab é鱻🦜\n", min_size=1), st.text(st.characters(exclude_categories=["Cs"]), min_size=1))


@settings(max_examples=400)
@given(
    TEXTS.map(str.strip).filter(bool),
    st.sampled_from([as_garbled, as_held_back]),
    st.sampled_from([[], ["<think>", "鱻", "?", "</think>", "\n"]]),
    st.sampled_from([[], [""], ["<|im_end|>"], ["\nSTOP", "PED"]]),
    st.data(),
)
def test_the_text_keeps_its_whole_logprob_and_no_other(text, spell, before, after, data):
    raw = text.encode()
    cuts = sorted(data.draw(st.sets(st.integers(0, len(raw)))) | {0, len(raw)})
    tokens = spell([raw[start:end] for start, end in pairwise(cuts)])

    entries = aligned(text, before + tokens + after, stops=["\nSTOP"])

    assert "".join(token for token, _ in entries) == text
    assert sum(held for _, held in entries) == len(tokens)
