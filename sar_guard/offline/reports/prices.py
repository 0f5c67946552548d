"""What models charge for tokens."""

from collections.abc import Iterable
from typing import NamedTuple

from sar_guard.core.records import Usage


class PriceError(ValueError):
    pass


class Price(NamedTuple):
    """Of a million tokens."""

    read: float
    written: float

    def of_a_million(self, usage: Usage) -> float:
        """Of a million calls like this one."""
        return usage.input_tokens * self.read + usage.output_tokens * self.written


def read_prices(texts: Iterable[str]) -> dict[str, Price]:
    """Each is `MODEL=X` or `MODEL=IN/OUT`."""
    prices: dict[str, Price] = {}
    for text in texts:
        model, _, amounts = text.rpartition("=")
        try:
            numbers = [float(amount) for amount in amounts.split("/")]
        except ValueError:
            numbers = []
        if not model or len(numbers) not in (1, 2) or not all(0 <= number < 1e12 for number in numbers):
            raise PriceError(f"a price is MODEL=X or MODEL=IN/OUT, with numbers of 0 or more, not {text!r:.100}")
        if model in prices:
            raise PriceError(f"{model!r:.100} has two prices")
        prices[model] = Price(numbers[0], numbers[-1])
    return prices
