"""Random Markdown in which each sentence, row and block of code has a word of its own, such as Item7."""

from itertools import count

from hypothesis import strategies as st
from markdown_it import MarkdownIt

PARSER = MarkdownIt("commonmark").enable("table")


def code_in(text):
    return [token.content for token in PARSER.parse(text) if token.type in ("fence", "code_block")]


@st.composite
def documents(draw):
    names = (f"Item{number}" for number in count())

    def some(most):
        return range(draw(st.integers(1, most)))

    def paragraph():
        return draw(st.sampled_from(" \n")).join(f"{next(names)} is here." for _ in some(2)).split("\n")

    def item(mark, depth):
        lines = paragraph()
        if depth and draw(st.booleans()):
            lines += ["", *block(depth - 1)] if draw(st.booleans()) else listed(depth - 1)
        return [mark + lines[0], *(line and " " * len(mark) + line for line in lines[1:])]

    def listed(depth):
        mark = draw(st.sampled_from(["- ", "{}. ", "{}) "]))
        return [line for number in some(4) for line in item(mark.format(number + 1), depth)]

    def block(depth):
        form = draw(st.sampled_from(["paragraph", "list", "list", "code", "table", "heading", "quote"]))
        if form == "list":
            return listed(depth)
        if form == "code":
            fence = draw(st.sampled_from(["```", "~~~~"]))
            return [f"{fence}py", f"x = {next(names)}. Y", "", "1. z", fence]
        if form == "table":
            return [f"| {next(names)} | b |", "|---|:-:|", *(f"| {next(names)} | c |" for _ in some(3))]
        if form == "heading":
            return draw(st.sampled_from(["## {}", "{}\n---", "{}\n===", "# {} #"])).format(next(names)).split("\n")
        return [f"> {line}".rstrip() for line in block(depth - 1)] if form == "quote" and depth else paragraph()

    lines = [line for _ in some(3) for line in ["", *block(2)]][1:]
    return draw(st.sampled_from(["\n", "\r\n"])).join([*lines, ""])
