"""The steps of a solution, and the amounts in each."""

import re
from decimal import Decimal
from typing import NamedTuple

from sar_guard.signals.text.numerals import CURRENCIES, DIGITS, SCALES, UNIT, WORDS, digits_value, words_value

_LETTER = r"(?<![A-Za-zÀ-ÿ'\\])[a-zA-Z](?![A-Za-zÀ-ÿ'])"
_COMMAND = r"\\(?:[dt]?frac|sqrt|pi|pm |ln|log|sin|cos|tan)|sqrt"
_TERM = rf"(?:{DIGITS}|{_COMMAND}|{_LETTER}|[(){{}}√π±²³½^]|\\?[{CURRENCIES}](?=\.?\d))++"
_OPERATOR = (
    r"(?: ?(?:[-+/\xd7÷·\u2212]|\*(?!\*)|\\times|\\cdot|\\div) ?-?"
    r"|(?<=\d) x (?=[$\d])|(?<=\d) (?=\d+/\d)|(?<=\d):(?=\d))"
)
_AMOUNT = re.compile(
    rf"(?P<core>(?:(?<![A-Za-z\d)])[-\u2212])?{_TERM}(?:{_OPERATOR}{_TERM})*+|{WORDS})"
    rf"(?: ?(?:{'|'.join(SCALES)})(?![a-z]))?(?: ?\\?(?!\$){UNIT}(?:\^?[23²³])?)?"
)
_NUMBER = re.compile(rf"({DIGITS})|{WORDS}")
_PLAIN_NUMBER = re.compile(rf"[-\u2212]?\\?[{CURRENCIES}]?(?:{DIGITS}|{WORDS})")
_STEP_END = re.compile(r"\n|[。\uff01\uff1f]|[.!?](?= ++[^\Wa-z\d]| ++[¿¡(*])")
_NUMBERING = re.compile(r"[\s#*>]*+(?:(?i:step|schritt|étape|paso) \d++[:.]?|\d{1,2}[.)](?= )|- )?")
_EQUALS_SIGN = re.compile(r"[=≈\uff1d]|\\approx|equals|等于")
_EQUALS = re.compile(r"(?:[=≈\uff1d]|\\approx|\bequals|等于)[\s*$]*+(?:\\\(\s*)?\Z")
_CALCULATION = re.compile(
    r"[\d)a-z%}] ?(?:[-+*/\xd7÷·^\u2212]|\\times|\\cdot| x )[ ($\\]*+[\d.]|\d[a-z]\b|\\frac|\\sqrt"
)
_COMMON_FACTORS = frozenset(map(Decimal, (0, 1, 2, 3, 4, 7, 10, 12, 24, 52, 60, 100, 365, 1000)))
_LONGEST_NUMBER = 40


class Amount(NamedTuple):
    start: int
    end: int
    value: Decimal | str
    """The size of a plain number, or else the expression."""
    is_result: bool
    """It stands behind an equals sign."""


class Step(NamedTuple):
    start: int
    text: str
    amounts: list[Amount]


def steps_of(text: str, start: int, end: int) -> list[Step]:
    steps = []
    for stop in [*(found.end() for found in _STEP_END.finditer(text, start, end)), end]:
        numbering = _NUMBERING.match(text, start, stop)
        start = numbering.end() if numbering else start
        if any(map(str.isalnum, sentence := text[start:stop])):
            steps.append(Step(start, sentence.rstrip(), amounts_in(text, start, stop)))
        start = stop
    return steps


def is_one_plain_step(text: str) -> bool:
    """A quick sign that there is no working, as in most short answers."""
    return not _STEP_END.search(text) and not _EQUALS_SIGN.search(text)


def amounts_in(text: str, start: int, end: int) -> list[Amount]:
    amounts = []
    for found in _AMOUNT.finditer(text, start, end):
        first, last = _balanced(text, *found.span("core"))
        first += text.startswith("$", first) and text.startswith("$", last)  # LaTeX, and not money.
        core = text[first:last]
        is_result = bool(_EQUALS.search(text, max(start, first - 12), first))
        if _PLAIN_NUMBER.fullmatch(core) and (numbers := numbers_in(core)):
            value: Decimal | str = numbers[0]
        elif re.search(r"[\dπ½]|\\pi", core) or (is_result and len(core) > 1):
            value = core.replace(" ", "")
        else:
            continue
        amounts.append(Amount(first, found.end() if last == found.end("core") else last, value, is_result))
    return amounts


def numbers_in(text: str) -> list[Decimal]:
    return [
        digits_value(found[1].lower().partition("e")[0]) if found[1] else Decimal(words_value(found[0]))
        for found in _NUMBER.finditer(text)
        if len(found[1] or "") <= _LONGEST_NUMBER
    ]


def is_calculation(step: Step) -> bool:
    has_result = any(amount.is_result for amount in step.amounts)
    return has_result and (bool(_CALCULATION.search(step.text)) or len(step.amounts) > 2)


def sources_of(steps: list[Step], given: set[Decimal]) -> tuple[int, int, int]:
    """How many numbers come from the question, how many follow from others, and how many are merely stated."""
    known, used, derived, stated = list(given), set(), 0, 0
    for step in steps:
        for number in numbers_in(step.text):
            if number in given:
                used.add(number)
            elif number not in known:
                if is_calculation(step) or follows_from(number, known[-8:]):
                    derived += 1
                elif number not in _COMMON_FACTORS:
                    stated += 1
                known.append(number)
    return len(used), derived, stated


def follows_from(number: Decimal, known: list[Decimal]) -> bool:
    goal, operands = float(number), list(map(float, known))
    return any(goal in (a + b, a - b, a * b, a * b / 100) or (b and goal == a / b) for a in operands for b in operands)


def _balanced(text: str, start: int, end: int) -> tuple[int, int]:
    """Without the brackets of the prose around it."""
    core = text[start:end]
    unclosed = core.count("(") + core.count("{") - core.count(")") - core.count("}")
    if unclosed > 0:
        return start + min(unclosed, len(core) - len(core.lstrip("({"))), end
    return start, end - min(-unclosed, len(core) - len(core.rstrip(")}")))
