"""Rouge-L between samples, in any script."""

import numpy as np
import regex
from rapidfuzz.distance import LCSseq

from sar_guard.core.evidence import Floats
from sar_guard.models.similarity.protocol import UNSPACED

# Unlike re, regex counts the vowel signs of Indic scripts as part of a word.
_WORD = regex.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")


def rouge_l_of_all(texts: list[str]) -> Floats:
    words = [words_of(text) for text in texts]
    return np.array([[rouge_l(a, b) for b in words] for a in words])


def words_of(text: str) -> list[str]:
    # A text with no word, such as "+", is compared whole.
    return _WORD.findall(text.casefold()) or [text]


def rouge_l(first: list[str], second: list[str]) -> float:
    return 2 * LCSseq.similarity(first, second) / (len(first) + len(second))
