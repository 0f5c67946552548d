"""What a block of code claims: that the names it uses, and does not define, exist and do the job."""

import re

from sar_guard.signals.text.terms import Term

_NAME = r"[A-Za-z_][\w$]*+"
_COMMENT = re.compile(r"(?:^|(?<=\s))(?:#|//|--)\s[^\n]*|\"\"\"[\s\S]*?\"\"\"", re.MULTILINE)
_DEFINED = re.compile(
    rf"\b(?:def|class|function|fn|func|let|const|var|as|for|void|int|bool)\s+({_NAME})"
    rf"|^[ \t]*+({_NAME})[ \t]*+(?::[^=\n]{{1,40}})?:?=(?!=)",
    re.MULTILINE,
)
_PARAMETERS = re.compile(rf"\b(?:def|function|fn|func)\s+{_NAME}\(([^()]*+)\)")
_PARAMETER = re.compile(rf"(?:^|,)[\s*]*+({_NAME})")
_USES = (
    rf"(?<![\w$])({_NAME})(?=\()",  # A call.
    rf"(?<=[\w)\]]\.)({_NAME})",  # An attribute.
    rf"(?:(?<=[(,])|(?<=, ))({_NAME})(?==[^=])",  # A keyword argument,
    r"(?<=\w=)(\d{3,})(?=[,)])",  # and a number that it is given, such as a port.
    r"\b(?:import|from|install)[ \t]+([A-Za-z_][\w-]*+)",
    r"(?<!\S)(--?[A-Za-z][\w-]*)",  # A flag.
    r"\b(?:git|npm|yarn|docker|kubectl|cargo|apt|brew|conda|systemctl|helm|terraform) (?!install)([a-z][a-z-]*+)",
)
_USED = re.compile("|".join(_USES))
_ANY = re.compile(rf"({_NAME}|\d+)")
_INCIDENTAL = frozenset({"print", "log", "input", "println", "printf", "if", "while", "for", "return", "import"})


def names_in(code: str) -> list[Term]:
    """Each once, where it is first used. Code that calls nothing claims all its words."""
    bare = _COMMENT.sub(lambda comment: " " * len(comment[0]), code)
    own = defined_in(bare) | _INCIDENTAL
    for pattern in (_USED, _ANY):
        first: dict[str, Term] = {}
        for found in pattern.finditer(bare):
            if (name := found[found.lastindex or 0]) not in own:
                first.setdefault(name, Term(name, False, *found.span(found.lastindex or 0)))
        if first:
            return list(first.values())
    return []


def defined_in(code: str) -> set[str]:
    """The names that it was free to choose."""
    parameters = {name for listed in _PARAMETERS.findall(code) for name in _PARAMETER.findall(listed)}
    return {name for found in _DEFINED.findall(code) for name in found} | parameters


def words_in(code: str) -> frozenset[str]:
    return frozenset(re.findall(rf"{_NAME}|\d+|(?<!\S)--?[A-Za-z][\w-]*", code)) | frozenset(
        re.findall(r"\w[\w-]*", code)
    )
