"""Cuts a reply into the pieces that are judged, dropped or marked whole: sentences, rows of tables, blocks of code."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from sar_guard.signals.text.sentence_spans import sentences_of

Form = Literal["sentence", "heading", "row", "code"]

_BLOCKS = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["inline", "reference"])
_INLINE = MarkdownIt("commonmark", {"html": False})
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_MAY_BE_MARKDOWN = re.compile(r"[\r\n]|^\s*(?:[-+*>#~`_]|\d+[.)])|^ {4}|^\t")
_OUTER_MARKS = re.compile(r"(?:[ \t>]|(?:[-+*]|\d+[.)])[ \t])*")
_HAS_INLINE_MARKS = re.compile(r"[*_`\[\\&]")
# A cut inside one of these would leave half of its marks.
_UNCUT = re.compile(r"(`+)[^`\n]{1,300}\1|(\*\*|__)\S[^\n]{0,300}?\2|\[[^\]\n]{1,300}\]\([^)\n]{0,500}\)")
# A small model often writes a program with no fence around it.
_BARE_CODE = re.compile(
    r"(?:(?:async )?def \w+\(.*:|class \w+(?:\(.*\))?:|(?:async )?function \w+\(.*\{|#include ?[<\"].*"
    r"|import [a-z_][\w.]*(?: as \w+)?|from [a-z_][\w.]* import \w+(?:, \w+)*)[ \t]*(?:[\r\n]|\Z)"
)
_FORMULA = re.compile(r"(?:\$\$[^$]*+\$\$|\\\[.*\\\])\s*", re.DOTALL)
_LEAD_IN = re.compile(r"[:\uff1a][*_]*$")
_LONGEST_PARSED = 1000


class Piece(NamedTuple):
    """`text[start:end]`. The marks of lists, quotes and headings lie between pieces."""

    start: int
    end: int
    form: Form
    plain: str
    """Without Markdown's marks."""
    is_in_a_table: bool = False


def announces(sentence: str) -> bool:
    return bool(_LEAD_IN.search(sentence))


def marks_before(text: str, piece: Piece) -> str:
    """What stands before it on its line, such as a list's mark."""
    return text[max(0, piece.start - 40) : piece.start].rpartition("\n")[2]


@lru_cache(maxsize=128)
def pieces_of(text: str) -> tuple[Piece, ...]:
    if not _MAY_BE_MARKDOWN.search(text):
        return tuple(_sentences(text, 0))
    lines = _LINE.findall(text)
    starts = [0, *accumulate(map(len, lines))]
    tokens = _BLOCKS.parse(text)
    pieces: list[Piece] = []
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.map:
            first, last = starts[token.map[0]], starts[min(token.map[1], len(lines))]
            pieces += _of_block(before.type if before else "", token, text[first:last], first)
    # "1969." is an empty list to Markdown, and an answer to a reader.
    return tuple(pieces or _sentences(text, 0))


def _of_block(before: str, token: Token, source: str, offset: int) -> Iterator[Piece]:
    end = offset + len(source.rstrip())
    if token.type == "fence":
        yield Piece(offset + source.find(token.markup), end, "code", token.content)
    elif token.type == "code_block" and (code := token.content.strip()):
        at = _LINE.findall(source)[0].rfind(code.partition("\n")[0].rstrip())
        yield Piece(offset + max(0, at), end, "code", token.content)
    elif token.type == "tr_open":
        is_head = before == "thead_open"
        row = _OUTER_MARKS.sub("", source, count=1) if is_head else source.lstrip("> \t")
        cells = ", ".join(filter(None, map(str.strip, row.split("|"))))
        yield Piece(offset + len(source) - len(row), end, "heading" if is_head else "row", _plain(cells), True)
    elif token.type == "inline" and before == "paragraph_open" and _BARE_CODE.match(source):
        yield Piece(offset, end, "code", source)
    elif token.type == "inline" and before == "paragraph_open" and _FORMULA.fullmatch(source):
        yield Piece(offset, end, "sentence", source.strip())
    elif token.type == "inline" and before in ("paragraph_open", "heading_open"):
        for own, line in zip(token.content.split("\n"), _LINE.findall(source), strict=False):
            at = line.rfind(own := own.strip())
            at, own = (at, own) if at >= 0 else (0, line)
            if before == "heading_open" and own:
                yield Piece(offset + at, offset + at + len(own), "heading", _plain(own))
            else:
                yield from _sentences(own, offset + at)
            offset += len(line)


def _sentences(line: str, offset: int) -> Iterator[Piece]:
    uncut = [found.span() for found in _UNCUT.finditer(line)]
    begun = None
    for start, end in sentences_of(line):
        begun = start if begun is None else begun
        around = bisect_right(uncut, (end, 0)) - 1
        if around < 0 or uncut[around][1] <= end:
            yield Piece(offset + begun, offset + end, "sentence", _plain(line[begun:end]))
            begun = None


def _plain(text: str) -> str:
    if len(text) > _LONGEST_PARSED or not _HAS_INLINE_MARKS.search(text):
        return text
    parts: list[str] = []
    for token in _INLINE.parseInline(text)[0].children or ():
        is_operator = token.markup == "*" and parts and parts[-1][-1:].isalnum() and token.nesting > 0
        if is_operator:  # As in 2*3*4.
            return text
        parts.append(f"{token.attrs['href']} " if token.type == "link_open" else token.content)
    return "".join(parts).strip() or text
