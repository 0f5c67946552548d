import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sar_guard import Mark, Trim, get_verdict
from sar_guard.core.records import Sentence
from sar_guard.policy.sentence_edits import edited
from sar_guard.signals.text.markdown import pieces_of
from sar_guard.testing import ScriptedChatModel
from tests.support.apps import ABSTENTION, every_way, leaks, make_guard, total
from tests.support.markdown import PARSER, code_in, documents


def edit(text, action, is_weak):
    sentences = [
        Sentence(start=each.start, end=each.end, weak=is_weak(text[each.start : each.end])) for each in pieces_of(text)
    ]
    return edited(text, sentences, action)


def served(text, action):
    return edit(text, action, lambda own: "Odd" in own)[0]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("1. One.\n2. Odd.\n3. Three.\n", "1. One.\n2. Three.\n"),
        ("Steps:\n\n1. Odd.\n2. Two.", "Steps:\n\n1. Two."),
        ("1. One.\n1. Odd.\n1. Three.", "1. One.\n1. Three."),
        ("1. One.\n2. Odd. Two.", "1. One.\n2. Two."),
        ("1. One.\n2. Odd.\n   Two.", "1. One.\n2. Two."),
        ("1. One.\n   1. Odd.\n   2. Bee.\n2. Two.", "1. One.\n   1. Bee.\n2. Two."),
        ("- Pro\n  - $20\n- Odd\n  - $0\n- Team", "- Pro\n  - $20\n- Team"),
        ("One.\n\n> Odd.\n>\n> Two.", "One.\n\n> Two."),
        ("One.\n\nOdd\n---\nTwo.", "One.\n\nTwo."),
        ("One.\n\n---\n\nOdd.\n\nTwo.", "One.\n\n---\n\nTwo."),
        ("One. Run:\n```\nOdd()\n```\n\nTwo.", "One.\n\nTwo."),
        ("| a |\n|---|\n| Odd |\n| b |", "| a |\n|---|\n| b |"),
        ("One.\n\nSee:\n\n| a |\n|---|\n| Odd |\n\nTwo.", "One.\n\nTwo."),
        ("One.\n\n| Odd |\n|---|\n| b |\n\nTwo.", "One.\n\nTwo."),
    ],
)
def test_trim_leaves_whole_markdown(text, left, line_end):
    assert served(text.replace("\n", line_end), Trim()) == left.replace("\n", line_end)


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("- Odd. One.\n\n---\n", "- (Odd.) One.\n\n---\n"),
        ("| Odd | a |\n|---|---|\n| Odd | b |", "| (Odd | a) |\n|---|---|\n| (Odd | b) |"),
        ("```\nOdd()\n```\n2. Two.", "(\n```\nOdd()\n```\n)\n\n2. Two."),
        ("1. One.\n   ```\n   Odd()\n   ```", "1. One.\n   (\n   ```\n   Odd()\n   ```\n   )"),
        ("```\nOdd()```", "(\n```\nOdd()```\n```\n)"),
        ("One.\n\n    Odd()\n\nTwo.", "One.\n\n    Odd()\n\n()\n\nTwo."),
    ],
)
def test_mark_stays_outside_code_and_inside_cells(text, marked):
    assert served(text, Mark("(", ")")) == marked


def names_in(text):
    return re.findall(r"Item\d+", text)


def places(text):
    """For each name, the blocks that hold it."""
    found, opened = {}, []
    for token in PARSER.parse(text):
        opened = [*opened, token.tag] if token.nesting > 0 else opened[:-1] if token.nesting else opened
        found |= dict.fromkeys(names_in(token.content), (token.type, *opened))
    return found


def numbers_of_lists(text):
    lists, opened = [], []
    for token in PARSER.parse(text):
        if token.type.endswith("list_open"):
            opened.append([])
        elif token.type.endswith("list_close"):
            lists.append(opened.pop())
        elif token.type == "list_item_open" and token.info:
            opened[-1].append(int(token.info))
    return lists


@st.composite
def with_weak_names(draw):
    text = draw(documents())
    return text, {name for name in names_in(text) if draw(st.integers(0, 2)) == 2}


@settings(max_examples=200)
@given(with_weak_names())
def test_trim_drops_what_is_weak_and_leaves_the_rest_in_its_place(drawn):
    text, weak = drawn
    before = places(text)

    left, sentences = edit(text, Trim(), lambda own: not weak.isdisjoint(names_in(own)))

    kept = names_in(left)
    assert kept == [name for name in names_in(text) if name in kept and name not in weak]
    assert places(left) == {name: before[name] for name in kept}
    assert set(code_in(left)) <= set(code_in(text))
    assert [names_in(left[each.start : each.end]) for each in sentences if each.end > each.start] == [[n] for n in kept]
    # Only what stood under a weak item, or in a weak table, goes with it.
    assert all(before[name].count("li") > 0 or "table" in before[name] for name in before.keys() - {*kept, *weak})
    assert left.count("\r") == (left.count("\n") if "\r" in text else 0)
    assert weak or left == text
    for numbers in numbers_of_lists(left):  # Where two lists meet, the second begins again.
        assert all(number in (1, last + 1) for last, number in zip([0, *numbers], numbers, strict=False))


@settings(max_examples=100)
@given(with_weak_names(), st.sampled_from([Mark("", " ?!"), Mark("!? ", " ?!")]))
def test_mark_loses_no_text_and_changes_no_block(drawn, action):
    text, weak = drawn

    marked, sentences = edit(text, action, lambda own: not weak.isdisjoint(names_in(own)))

    assert re.sub(r"[?!>\s]", "", marked) == re.sub(r"[>\s]", "", text)
    assert (marked.count("?!"), code_in(marked), places(marked)) == (len(weak), code_in(text), places(text))
    assert numbers_of_lists(marked) == numbers_of_lists(text)
    assert [names_in(marked[each.start : each.end]) for each in sentences] == [[name] for name in names_in(text)]


GUIDE = "To reset it:\n\n1. Hold the button for 10 seconds.\n2. {}\n3. Run this:\n   ```\n   reset_all(7)\n   ```"


@every_way
@pytest.mark.parametrize("stream_sentences", [False, True])
def test_a_guard_trims_a_list_and_leaves_its_code(call, stream_sentences):
    llm = ScriptedChatModel(answer=GUIDE.format("DRAFTWORD blinks 4 times."), samples=[GUIDE.format("Wait.")])
    guard = make_guard(threshold=0.5, on_uncertain=Trim(), stream_sentences=stream_sentences)

    message = call(guard.wrap(llm), "How do I reset it?")

    assert (message.text, get_verdict(message).kind, leaks(message)) == (GUIDE.replace("{}\n3. ", ""), "code", False)


def test_a_solution_is_not_trimmed_since_its_working_gives_the_result_away():
    llm = ScriptedChatModel(answer="3 * 4 = 12. Then 12 + 5 = 17. The answer is 17.", samples=["The answer is 19."])
    assert make_guard(threshold=0.5, on_uncertain=Trim()).wrap(llm).invoke("What is 3 * 4 + 5?").text == ABSTENTION


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*".|->#*`= \t\n\r", "Odd", "One", "1. ", "    ", "```", "\n\n", "|-|"]), max_size=25))
def test_in_any_text_trim_leaves_nothing_weak_and_mark_loses_no_word(parts):
    text = "".join(parts)
    assert "Odd" not in served(text, Trim())
    assert re.findall("Odd|One", served(text, Mark())) == re.findall("Odd|One", text)


@settings(max_examples=80)
@given(with_weak_names(), st.sampled_from([Trim(), Mark()]))
def test_a_streamed_document_adds_up_to_what_invoke_gives(drawn, action):
    text, weak = drawn
    llm = ScriptedChatModel(answer=text, logprob=lambda token: -9.0 * (not weak.isdisjoint(names_in(token))))
    guarded = make_guard(threshold=0.5, on_uncertain=action, samples=0, stream_sentences=True).wrap(llm)

    assert total(guarded.stream("What is here?")).text == guarded.invoke("What is here?").text
