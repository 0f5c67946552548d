"""Works out an expression at fixed points. The text is a model's, so it is parsed and never run."""

import math
import re
from collections.abc import Callable
from decimal import Context, Decimal, localcontext

from sar_guard.signals.text.numerals import DIGITS, digits_value

# Fixed precision and range bound the time of every operation: 9**9**9 overflows at once.
ARITHMETIC = Context(prec=50, Emax=999, Emin=-999)
_POINTS = 3
_MOST_TOKENS = 60
_LARGEST_FACTORIAL = 200
_CONSTANTS = {
    "pi": Decimal("3.1415926535897932384626433832795028841971693993751"),
    "e": ARITHMETIC.exp(1),
}
_FUNCTIONS: dict[str, Callable[[Decimal], Decimal]] = {
    "sqrt": Decimal.sqrt,
    "ln": Decimal.ln,
    "log": Decimal.log10,
    "exp": Decimal.exp,
    "sin": lambda angle: Decimal(math.sin(angle)),
    "cos": lambda angle: Decimal(math.cos(angle)),
    "tan": lambda angle: Decimal(math.tan(angle)),
}
_SPELLINGS = (
    (re.compile(r"\*\*"), "^"),
    (re.compile(r"\\times|\\cdot|[\xd7·⋅]|(?<=\d) ?x ?(?=\d)"), "*"),
    (re.compile(r"\\div|÷"), "/"),
    (re.compile(r"\\[dt]?frac"), " frac "),
    (re.compile(r"frac\s+(\d)(\d)"), r"frac{\1}{\2}"),
    (re.compile("√"), " sqrt "),
    (re.compile("π"), " pi "),
    (re.compile("²"), "^2 "),
    (re.compile("³"), "^3 "),
    (re.compile(r"^(-?)(\d++) *+(\d++/\d++|frac \{\d++\}\{\d++\})$"), r"\1(\2+\3)"),
    (re.compile(r"\\(?=[a-z])"), " "),
)
_TOKEN = re.compile(rf"{DIGITS}|[a-zA-Z]+|\S")
_BRACKETS = {"(": ")", "{": "}", "[": "]"}


def values_of(expression: str, *, dots_group: bool = False) -> tuple[Decimal, ...] | None:
    """Its value at each point. None if it is no expression, or has no value."""
    for spelling, plain in _SPELLINGS:
        expression = spelling.sub(plain, expression)
    tokens = _TOKEN.findall(expression)
    variables = [token for token in tokens if token.isalpha() and token not in {*_FUNCTIONS, *_CONSTANTS, "frac"}]
    is_words = bool(variables) and len(tokens) > 1 and all(map(str.isalpha, tokens))
    is_word = len(tokens) == 1 and bool(variables) and len(tokens[0]) > 1
    if (
        len(tokens) > _MOST_TOKENS
        or is_words
        or is_word
        or any(len(name) > 2 or not name.isascii() for name in variables)
    ):
        return None
    letters = [each for token in tokens for each in (token if token in variables else [token])]
    try:
        with localcontext(ARITHMETIC):
            values = tuple(_Parser(letters, point, dots_group).whole() for point in range(_POINTS if variables else 1))
    except (ArithmeticError, ValueError):
        return None
    return values if variables else values * _POINTS


class _Parser:
    def __init__(self, tokens: list[str], point: int, dots_group: bool) -> None:
        self._ahead = ["", *reversed(tokens)]
        self._point = point
        self._dots_group = dots_group

    def whole(self) -> Decimal:
        value = self._sum()
        if self._ahead != [""] or not value.is_finite():
            raise ValueError("not one finite value")
        return value

    def _takes(self, token: str) -> bool:
        return self._ahead[-1] == token and bool(self._ahead.pop())

    def _sum(self) -> Decimal:
        value = self._product()
        while self._ahead[-1] in ("+", "-"):
            value += self._product()  # Which reads the sign.
        return value

    def _product(self) -> Decimal:
        value = self._power()
        while True:
            if self._takes("/"):
                value /= self._power()
            elif self._takes("*") or self._ahead[-1].isalpha() or self._ahead[-1] in _BRACKETS:
                value *= self._power()
            else:
                return value

    def _power(self) -> Decimal:
        if self._takes("-"):
            return -self._power()
        self._takes("+")
        value = self._atom()
        if self._takes("!"):
            if value > _LARGEST_FACTORIAL or value % 1:
                raise ValueError("no factorial")
            value = +Decimal(math.factorial(int(value)))
        return value ** self._power() if self._takes("^") else value

    def _atom(self) -> Decimal:
        if not (token := self._ahead.pop()):
            raise ValueError("an operand is missing")
        if token in _BRACKETS:
            value = self._sum()
            if not self._takes(_BRACKETS[token]):
                raise ValueError("a bracket stays open")
            return value
        if token == "frac":
            return self._atom() / self._atom()
        if token == "sqrt" and self._ahead[-1] == "[":
            degree = self._atom()
            return self._atom() ** (1 / degree)
        if token in _FUNCTIONS:
            return _FUNCTIONS[token](self._atom())
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if token.isalpha():
            return Decimal(pow(ord(token), 5 + 2 * self._point, 1009) + 1) / 101
        return +digits_value(token, dots_group=self._dots_group)
