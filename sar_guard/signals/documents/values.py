"""The amounts, dates and times in a text, as values: "two weeks" is "14 days", and "5 pm" is "17:00"."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from sar_guard.signals.documents.words import stems_of
from sar_guard.signals.text.numerals import CURRENCIES, DIGITS, SCALES, UNIT, UNITS, WORDS, digits_value, words_value

DATE, CLOCK, YEAR, NUMBER = "date", "clock", "year", "number"

_MONTH_NAMES = (
    "january jan januar janvier enero;february feb februar février febrero;march mar märz mars marzo;"
    "april apr avril abril;may mai mayo;june jun juni juin junio;july jul juli juillet julio;august aug août agosto;"
    "september sep sept septembre septiembre;october oct oktober octobre octubre;november nov novembre noviembre;"
    "december dec dezember décembre diciembre"
)
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES.split(";"), 1) for name in names.split()}
_MONTH = rf"(?P<m>(?i:{'|'.join(sorted(_MONTHS, key=len, reverse=True))}))\b\.?"
_DAY, _OF_A_YEAR = r"(?P<d>[0-3]?\d)(?:st|nd|rd|th|er)?(?![\d:])", r"(?:,? (?:de )?(?P<y>\d{4})(?!\d))"
_DATES = tuple(
    map(
        re.compile,
        (
            r"(?<!\d)(?P<y>\d{4})[-/](?P<m>[01]?\d)[-/](?P<d>[0-3]?\d)(?!\d)",
            r"(?:(?P<y>\d{4})年)?(?P<m>[01]?\d)月(?P<d>[0-3]?\d)[日号]",
            r"(?<![\d.])(?P<d>[0-3]?\d)(?P<mark>[./])(?P<m>[0-3]?\d)(?P=mark)(?P<y>\d{4})(?!\d)",
            rf"\b{_DAY}\.? (?:of |de )?(?!may\b){_MONTH}{_OF_A_YEAR}?",
            rf"\b(?=[A-Z]){_MONTH} (?:the )?{_DAY}\b{_OF_A_YEAR}?",
            rf"\b(?!may\b){_MONTH}{_OF_A_YEAR}",
        ),
    )
)
_CLOCK = re.compile(
    r"(?<![\d.:$])(?P<h>[0-2]?\d)(?:(?:[:.](?P<m>[0-5]\d))? ?(?P<half>(?i:[ap])(?:[mM]\b|\.[mM]\.))"
    r"|:(?P<minutes>[0-5]\d)(?::\d\d)?(?!\d)|(?: Uhr| o'clock))|\b(?P<noon>noon|midnight)\b"
)
_AMOUNT = re.compile(
    rf"(?P<minus>(?<![\w)%°] )(?<![\w)%°.-])[-\u2212]|(?<=[a-z:] )[-\u2212])?"
    rf"(?:(?P<sign>[{CURRENCIES}]|(?:USD|EUR|GBP)) ?)?"
    rf"(?:(?P<fraction>(?:\d{{1,3}} )?\d\d?/[1-9]\d?(?![\d/]))|(?P<digits>{DIGITS})|(?P<words>{WORDS}))"
    rf"(?: ?(?P<scale>{'|'.join(SCALES)})(?![a-z]))?"
    rf"(?:[ -]?(?:(?:business|working|calendar) )?(?P<unit>{UNIT}|(?:degrees? |° )(?:[CF]\b|Celsius|Fahrenheit)))?"
)
_HEDGE = re.compile(
    r"(?:\b(?:about|around|roughly|approximately|nearly|almost|over|under|than|etwa|rund|environ|casi) |[~约])\Z", re.I
)
_RANGE = re.compile(r" ?[-\u2013] ?| (?:to|or|bis) ")
_WORKED_OUT = re.compile(r"= ?\Z")
_LONGEST_NUMBER = 30
# Into the metric unit or into seconds: the kind, a factor, and what is added before it.
_CONVERSIONS = {
    "imperial length": ("length", 0.0254, 0),
    "imperial mass": ("mass", 28.3495, 0),
    "calendar": ("time", 30.4 * 86400, 0),
    "°f": ("°c", 5 / 9, -32),
    "mph": ("km/h", 1.609, 0),
}
_CONVERTED, _HEDGED = 0.03, 0.1
_ROUNDED_KINDS = (NUMBER, "percent", "\u00b0c")


class Value(NamedTuple):
    kind: str
    readings: tuple[tuple[float | None, ...], ...]
    """In the kind's own unit. `1.000` and `3/4/2025` have two. None is a part of a date that is left out."""
    written: frozenset[float]
    """Its numbers without their unit, for a text that gives none."""
    start: int
    end: int
    is_converted: bool = False
    is_hedged: bool = False
    is_soft: bool = False
    """A count in words or the result of a sum, which a faithful answer may work out for itself."""


@lru_cache(maxsize=4096)
def values_in(text: str) -> Sequence[Value]:
    found: list[Value] = []
    for find in (_dates, _clocks, _amounts):
        own = list(find(text))
        found += own
        text = without(text, own)
    return sorted(found, key=lambda value: value.start)


def without(text: str, values: Iterable[Value]) -> str:
    """The rest keeps its places."""
    for value in values:
        text = _blanked(text, value.start, value.end)
    return text


def stems_beside_values(text: str) -> frozenset[str]:
    return stems_of(without(text, values_in(text)))


def is_same(claimed: Value, given: Value) -> bool:
    if claimed.kind != given.kind:
        return not {NUMBER, YEAR}.isdisjoint((claimed.kind, given.kind)) and _is_written_alike(claimed, given)
    if claimed.kind in _ROUNDED_KINDS and _is_rounded(claimed, given):
        return True
    slack = _HEDGED if claimed.is_hedged and claimed.kind != YEAR else 1e-9
    slack = max(slack, _CONVERTED) if claimed.is_converted != given.is_converted else slack
    floor = 20.0 if claimed.kind == "°c" and slack > 1e-9 else 0.0  # Its zero is arbitrary.
    return any(
        all(
            one is None or other is None or abs(one - other) <= slack * max(abs(other), floor)
            for one, other in zip(ones, others, strict=True)
        )
        for ones in claimed.readings
        for others in given.readings
    )


def is_among(claimed: Value, given: Iterable[Value]) -> bool:
    return any(is_same(claimed, each) for each in given)


def are_rivals(claimed: Value, given: Value) -> bool:
    """Whether they are the same sort of thing, so that a text which gives the one does not mean the other."""
    kinds = {claimed.kind, given.kind}
    if len(kinds) == 1:
        return claimed.kind != NUMBER
    return kinds == {YEAR, DATE} or (NUMBER not in kinds and claimed.written == given.written)


def _is_written_alike(claimed: Value, given: Value) -> bool:
    if claimed.kind == DATE:
        return claimed.written <= given.written
    if _is_rounded(claimed, given):
        return True
    percent = {100 * each for each in given.written} if claimed.kind == "percent" else set()
    return any(abs(one - other) < 1e-9 for one in claimed.written for other in given.written | percent)


def _is_rounded(claimed: Value, given: Value) -> bool:
    """As 3.33 is of 3.3333, and 18 degrees of 18.3; but not $5 of $4.99."""
    if claimed.kind == given.kind and claimed.is_converted != given.is_converted:
        return False
    for one in claimed.written:
        places = len(f"{one:.8f}".rstrip("0").partition(".")[2])
        if (places or claimed.kind == "\u00b0c") and any(round(other, places) == one for other in given.written):
            return True
    return False


def _blanked(text: str, start: int, end: int) -> str:
    return text[:start] + "_" * (end - start) + text[end:]


def _dates(text: str) -> Iterator[Value]:
    for pattern in _DATES:
        for found in pattern.finditer(text):
            parts = found.groupdict()
            year, day = (float(parts[name]) if parts.get(name) else None for name in "yd")
            month = float(found["m"] if found["m"].isdigit() else _MONTHS.get(found["m"].lower(), 0))
            readings = ((year, month, day), (year, day, month)) if parts.get("mark") == "/" else ((year, month, day),)
            yield Value(DATE, readings, frozenset(filter(None, (year, day))), *found.span())
            text = _blanked(text, *found.span())


def _clocks(text: str) -> Iterator[Value]:
    for found in _CLOCK.finditer(text):
        hour = int(found["h"] or 12 * (found["noon"] == "noon"))
        minutes, half = int(found["m"] or found["minutes"] or 0), (found["half"] or " ")[0].lower()
        if half != " ":
            hours = [hour % 12 + 12 * (half == "p")]
        else:
            hours = [hour, hour + 12] if 0 < hour < 12 and found[0][0] != "0" else [hour]
        readings = tuple((60.0 * each + minutes,) for each in hours)
        yield Value(CLOCK, readings, frozenset(map(float, [hour, *hours])), *found.span())


def _amounts(text: str) -> Iterator[Value]:
    for found, unit in _with_units(text):
        unit = "°" + unit.split()[1][0] if " " in unit else unit
        if (numbers := _numbers(found)) == [1] and found["words"] and not unit:
            continue  # As in "one of".
        kind, size = UNITS.get(unit, (NUMBER, Decimal(1)))
        kind = YEAR if re.fullmatch(r"1\d{3}|20\d\d", found[0]) else NUMBER if kind in ("am", "pm") else kind
        metric, factor, offset = _CONVERSIONS.get(kind, (kind, 1, 0))
        before = text[max(0, found.start() - 16) : found.start()]
        yield Value(
            metric,
            tuple(((number * float(size) + offset) * factor,) for number in numbers),
            frozenset(numbers),
            *found.span(),
            is_converted=metric != kind,
            is_hedged=bool(_HEDGE.search(before)),
            is_soft=bool((found["words"] and not unit) or _WORKED_OUT.search(before)),
        )


def _with_units(text: str) -> Iterator[tuple[re.Match[str], str]]:
    """The two ends of a range share a unit."""
    amounts = list(_AMOUNT.finditer(text))
    units = [(each["unit"] or each["sign"] or "").lower() for each in amounts]
    for at, (low, high) in enumerate(pairwise(amounts)):
        if _RANGE.fullmatch(text, low.end(), high.start()) and not low["scale"]:
            units[at], units[at + 1] = units[at] or units[at + 1], units[at + 1] or (units[at] if low["sign"] else "")
    return zip(amounts, units, strict=True)


def _numbers(found: re.Match[str]) -> list[float]:
    if found["fraction"]:
        *whole, above, below = map(int, re.split("[ /]", found["fraction"]))
        numbers = [sum(whole) + above / below]
    elif found["words"]:
        numbers = [words_value(found["words"])]
    else:
        digits = re.split("[eE]", found["digits"][:_LONGEST_NUMBER])[0].rstrip(",.{}\\! ")
        numbers = sorted({float(digits_value(digits, dots_group=each)) for each in (False, True)})
    return [float(each * SCALES.get(found["scale"], 1) * (-1 if found["minus"] else 1)) for each in numbers]
