"""Whether two final answers are the same, however they are written."""

import re
import unicodedata
from decimal import Decimal, localcontext
from typing import NamedTuple

from sar_guard.signals.text.expressions import ARITHMETIC, values_of
from sar_guard.signals.text.numerals import CURRENCIES, DIGITS, SCALES, UNIT, UNITS, WORDS, words_value

LONGEST_ANSWER = 200
_MOST_PARTS = 8
_PERCENT = UNITS["%"]
_SPELLINGS = tuple(
    (re.compile(spelling), plain)
    for spelling, plain in (
        ("[\u2212\u2013]", "-"),
        (r"\\(?:text|textbf|mathrm|mathbf|mbox) ?\{([^{}]*+)\}", r" \1"),
        (r"^\s*+\$++([^$]*[^$ ]|\\\$[^$]++)\$++(?![\d.]*\d)", r"\1"),
        (r"\\(?:left|right|displaystyle|[()\[\]!])|\\(?=[$%{} ;]);?|`|\^\{?\\circ\}?|°(?![CF])", ""),
        (r"^\s*+\\boxed\{(.*)\}\s*$", r"\1"),
        (r"^[\s*_]+|[\s*_.。]+$", ""),
        (r"^(?i:about|approximately|roughly|exactly|etwa|environ) |^[≈~] ?", ""),
        (r"^(?i:minus|negative) ", "-"),
        (r"^(?i:(?:one|a)[ -])?(?i:half)$", "1/2"),
        (r"^(\d*)½", r"(0\1+1/2)"),
        (r"\\pm|\+/-", "±"),
        (r"\\leq?\b|<=", "≤"),
        (r"\\geq?\b|>=", "≥"),
        (r"\\,(?!\d)|\s+", " "),
    )
)
_CHOICE = re.compile(
    r"(?:(?i:option|choice) )?(?:\(([A-Ja-j])\)(?: (?![-+*/^]).*)?|([A-J])(?:[).:] .*|\))?|([a-j])\)?)"
)
_SEPARATOR = re.compile(r",? (?:or|and|oder|und|ou|et|o|y) (?![-+*/^=])|[;、或和] ?|, |,(?=[a-z-])")
_NAMED = re.compile(r"([A-Za-z]\w*+(?:\{\w+\})?(?:\(\w\))?) ?[=≈] ?")
_WORDS = re.compile(WORDS)
_QUANTITY = re.compile(
    rf"(?P<number>-?{DIGITS}(?:(?: \d++)?/\d++)?|.*[)}}](?= ))(?: ?(?P<scale>{'|'.join(SCALES)})(?![a-z]))?"
    rf"(?: ?(?P<unit>{UNIT})(?P<power>\^?[23²³])?)?(?P<rest>(?: ?[^\W\d_a-zA-Zπ²³]| ?/?[^\W\d]{{3}}| an? )[^\d=\\]*)?"
)
_CHANGES_MEANING = re.compile(
    r"\b(?:not|no|or|than|less|fewer|sqrt|squared|cubed|dozens?|trillion|halves|thirds?|quarters?|\w+[^n]ths|nicht|pas)\b"
)
_OPPOSITES = ({"yes", "true", "ja", "oui", "sí", "是"}, {"no", "false", "nein", "non", "否"})


class _Quantity(NamedTuple):
    readings: tuple[tuple[Decimal, ...], ...]
    """`1.000` has two."""
    unit: tuple[str, Decimal] | None
    name: str
    decimals: int
    """If it is a plain decimal number, which may be rounded."""


class _Answer(NamedTuple):
    parts: list[_Quantity]
    form: str = ""
    """Its brackets or its comparison. With one, the order of the parts counts."""


def same_answer(a: str, b: str) -> bool | None:
    """None if that takes knowing what words mean, or one of them is too long or too large to work out."""
    if max(len(a), len(b)) > LONGEST_ANSWER:
        return a == b if a == b or (a.isdigit() and b.isdigit()) else None
    a, b = _plain(a), _plain(b)
    if not a or not b:
        return None
    if a == b:
        return True
    if (first_choice := _choice(a)) and (second_choice := _choice(b)):
        return first_choice == second_choice
    for text, other in ((a, b), (b, a)):
        if _choice(text) and (wording := text.partition(" ")[2]) and not _choice(wording):
            return same_answer(wording, other)
    first, second = _read(a), _read(b)
    if first and second:
        with localcontext(ARITHMETIC) as context:
            context.clear_traps()
            return _same_parts(first, second)
    return _same_words(a.casefold(), b.casefold())


def is_value(text: str) -> bool:
    return len(text) <= LONGEST_ANSWER and _read(_plain(text)) is not None


def _plain(text: str) -> str:
    text = "".join(each if each in "²³½" else unicodedata.normalize("NFKC", each) for each in text)[:LONGEST_ANSWER]
    for spelling, plain in _SPELLINGS:
        text = spelling.sub(plain, text)
    return text.strip()


def _choice(text: str) -> str:
    found = _CHOICE.fullmatch(text)
    return (found[1] or found[2] or found[3]).upper() if found else ""


def _same_words(a: str, b: str) -> bool | None:
    if a == b:
        return True
    sides = [[word in side for side in _OPPOSITES] for word in (a, b)]
    return sides[0] == sides[1] if all(map(any, sides)) else None


def _read(text: str) -> _Answer | None:
    text, form = _WORDS.sub(lambda words: str(words_value(words[0])), text), ""
    if bracketed := re.fullmatch(r"([(\[{])([^()\[\]]*[,;][^()\[\]]*)([)\]}])", text):
        form = "" if bracketed[1] == "{" else bracketed[1] + bracketed[3]
        parts = re.split("[,;]", bracketed[2])
    elif len(sides := re.split("([<>≤≥])", text)) > 1:
        parts, form = sides[::2], "".join(sides[1::2])
        if set(form) <= set(">≥"):
            parts, form = parts[::-1], form[::-1].replace(">", "<").replace("≥", "≤")
    elif re.fullmatch(r"\d++(?::\d++)++", text):
        parts, form = text.split(":"), ":"
    else:
        parts = _SEPARATOR.split(text)
    parts = [part.replace("±", sign) for part in parts for sign in ("+-" if "±" in part else "+")]
    if len(parts) > _MOST_PARTS:
        return None
    quantities = [quantity for part in parts if (quantity := _quantity(part.strip()))]
    return _Answer(quantities, form) if len(quantities) == len(parts) else None


def _quantity(text: str) -> _Quantity | None:
    named = _NAMED.match(text)
    text = text[named.end() :] if named else text
    if "=" in text and re.search(r"[a-z]", text.rpartition("=")[0]):
        return None  # An equation, and not a sum with its result.
    text, unit, scale = text.rpartition("=")[2].strip(), None, 1
    if currency := re.match(rf"(-?)([{CURRENCIES}]) ?", text):
        text, unit = currency[1] + text[currency.end() :], UNITS[currency[2]]
    if found := _QUANTITY.fullmatch(text):
        if _CHANGES_MEANING.search(found["rest"] or ""):
            return None
        text, scale = found["number"], SCALES.get(found["scale"], 1)
        unit = UNITS.get((found["unit"] or "").lower(), unit)
        if unit and found["power"]:
            power = unicodedata.digit(found["power"][-1])
            unit = (f"{unit[0]}^{power}", ARITHMETIC.power(unit[1], power))
    suffix = f"*{scale}" if scale > 1 else ""
    groupings = (False, True) if re.search(r"\.\d{3}(?!\d)", text) else (False,)
    readings = tuple(values for each in groupings if (values := values_of(text + suffix, dots_group=each)))
    decimals = len(text.partition(".")[2]) if re.fullmatch(r"-?\d*\.\d+", text + suffix) else 0
    name = re.sub(r"_?\{?\d\}?$", "", named[1]) if named else ""
    return _Quantity(readings, unit, name, decimals) if readings else None


def _same_parts(first: _Answer, second: _Answer) -> bool:
    if len(first.parts) != len(second.parts) or (first.form != second.form and {first.form, second.form} != {"", "()"}):
        return False
    if first.form or second.form:
        return all(map(_same_quantity, first.parts, second.parts))
    names_count = all(len({part.name for part in answer.parts}) > 1 for answer in (first, second))
    unmatched = list(second.parts)
    for part in first.parts:
        equal = [
            each for each in unmatched if _same_quantity(part, each) and (part.name == each.name or not names_count)
        ]
        if not equal:
            return False
        unmatched.remove(equal[0])
    return True


def _same_quantity(first: _Quantity, second: _Quantity) -> bool:
    factors = [Decimal(1)]
    if first.unit and second.unit:
        if first.unit[0] != second.unit[0]:
            return False
        factors = [first.unit[1] / second.unit[1]]
    elif _PERCENT in (first.unit, second.unit):
        factors.append(Decimal("0.01") if first.unit else Decimal(100))
    decimals = max(first.decimals, second.decimals) if first.unit == second.unit or factors == [1] else 0
    return any(
        all(_is_close(one * factor, other, decimals) for one, other in zip(ones, others, strict=True))
        for ones in first.readings
        for others in second.readings
        for factor in factors
    )


def _is_close(first: Decimal, second: Decimal, decimals: int) -> bool:
    gap, size = abs(first - second), max(abs(first), abs(second))
    if all(len(value.normalize().as_tuple().digits) < 40 for value in (first, second)):
        return not gap
    # Endless digits have to be rounded somewhere, so 0.33 is a third.
    return gap <= size * Decimal("1e-13") or (decimals > 1 and gap <= min(Decimal(5).scaleb(-decimals - 1), size / 50))
