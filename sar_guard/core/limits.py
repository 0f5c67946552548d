"""The stated limits. Input past one is refused before any model sees it."""

from numbers import Integral

MIN_SAMPLES = 2
MAX_SAMPLES = 32  # Sample pairs grow with the square of this.
ALTERNATIVES = 5  # Asked for each token. TGI and Azure give no more.
MAX_STATE = 32_768  # Numbers in a hidden state.
MAX_TEXT_TOKENS = 4096
MAX_TEXT_CHARACTERS = 32_768
MAX_DEPTH = 64  # Of a structure.
MAX_DOCUMENT_CHARACTERS = 1_000_000
MAX_ROW_CHARACTERS = 4_000_000
MAX_DATA_BYTES = 512 * 2**20  # A file of questions is read whole.
MAX_PROMPT_CHARACTERS = 1_000_000
MAX_COMPARED_PROMPTS = 10_000
MAX_COMPARED_SYSTEMS = 50
MAX_RUNS = 1000
MAX_PAIRS = 4096  # In one request to the service.


def check_count(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
