import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sar_guard.core.alignment import Entry, align
from sar_guard.core.reasoning import has_unmarked_thoughts, may_begin_thoughts, thoughts_of, without_thoughts

ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
MARKS = [
    ("<think>", "</think>", ""),
    ("<think>", "</think><response>", "</response>"),
    ("\n<thinking>\n", "\n</thinking>\n\n", ""),
    ("<thought>", "</thought>", ""),
    ("<reasoning>", "</reasoning>", ""),
    ("[THINK]", "[/THINK]", ""),
    ("◁think▷", "◁/think▷", ""),
    ("<seed:think>", "</seed:think>", ""),
    ("<|begin_of_thought|>", "<|end_of_thought|>\n\n<|begin_of_solution|>\n", "\n<|end_of_solution|>"),
    ("<|begin_of_thought|>", "<|begin_of_solution|>", ""),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<|channel>thought\n", "<channel|>", "<turn|>"),
    (ANALYSIS, FINAL, ""),
    (f"<|start|>assistant{ANALYSIS}", FINAL, "<|return|>"),
    ("analysis", "assistantfinal", ""),
    ("Here is my thought process:\n", "\nHere is my response: ", ""),
]


@pytest.mark.parametrize(("opening", "closing", "end"), MARKS)
def test_reasoning_is_told_from_the_answer(opening, closing, end):
    text = f"{opening}We need a river.{closing}The Po.{end}"
    assert (without_thoughts(text), thoughts_of(text)) == ("The Po.", "We need a river.")
    assert not has_unmarked_thoughts(text)
    assert all(may_begin_thoughts(text[:length]) for length in range(len(text)))


@pytest.mark.parametrize(("opening", "closing", "end"), MARKS)
def test_the_answer_is_found_among_the_entries(opening, closing, end):
    tokens = [opening, "Hm", closing, "The", " Po", *re.findall(r"\w+|\W", end)]
    found = align("The Po", [Entry(token, -1.0) for token in tokens], ())
    assert [entry.token for entry in found.entries] == ["The", " Po"]
    assert not found.continues_prose


@pytest.mark.parametrize("opening", [opening for opening, _, _ in MARKS[:-1]])
def test_reasoning_that_never_ends_leaves_no_answer(opening):
    assert without_thoughts(f"{opening}We need a") == ""
    assert thoughts_of(f"{opening}We need a") == "We need a"


@pytest.mark.parametrize("closing", ["</think>", "</thought>", "</seed:think>", "[/THINK]"])
def test_a_template_may_have_opened_the_reasoning(closing):
    text = f"A river?{closing}\nThe Po."
    assert (without_thoughts(text), thoughts_of(text), has_unmarked_thoughts(text)) == ("The Po.", "A river?", True)


@pytest.mark.parametrize(
    "text",
    [
        "Wrap it in <thinking> and </thinking>\nThen answer.",
        "It ends with </reasoning>\nThen comes the answer.",
        "<think> and </think> are tags.",
        "<thinking> tags hold the reasoning.",
        "<|channel|> is a token of Harmony.",
        f"Harmony writes {ANALYSIS}this{FINAL}that.",
        "analysis of the data shows a rise.",
        "analysis and assistantfinal are what is left of the marks.",
        "Here is my thought process: 2 and 2 make 4.",
        "Dear Ada,\nHere is my response:\nNo.",
        "It ends with <|end_of_solution|>",
        "```\n[/THINK]\n```\nSee?",
    ],
)
def test_an_answer_that_mentions_a_mark_stays_whole(text):
    assert (without_thoughts(text), thoughts_of(text)) == (text, "")


def test_a_tool_call_in_a_channel_is_the_answer():
    call = "<|start|>assistant<|channel|>commentary to=functions.pay <|constrain|>json<|message|>{}"
    assert without_thoughts(f"{ANALYSIS}Pay.<|end|>{call}<|call|>") == call


@pytest.mark.parametrize("text", ["The", "<b>", "Here is the", "an apple", "[1]"])
def test_other_streams_are_not_held(text):
    assert not may_begin_thoughts(text)


@pytest.mark.parametrize(
    "marks",
    [
        ("<thought>", "</thought>"),
        ("<reasoning>", "</reasoning>"),
        ("<|channel>thought\n", "<channel|>"),
        (ANALYSIS, "<|end|>"),
    ],
)
def test_a_closing_mark_is_no_end_token(marks):
    assert align("Rome", [Entry(token, -1.0) for token in (marks[0], "Rome", marks[1])], ()) is None


def test_harmonys_closing_mark_is_another_models_end_token():
    assert align("Rome", [Entry(token, -1.0) for token in ("<think>", "Hm", "</think>", "Rome", "<|end|>")], ())


@given(st.lists(st.sampled_from([*(mark for marks in MARKS for mark in marks), "Po", " ", "\n"])).map("".join))
def test_the_answer_is_one_stretch_of_the_text(text):
    assert without_thoughts(text) in text
