"""Rouge-L between samples, in any script."""

import re

import numpy as np
from rapidfuzz.distance import LCSseq

from sar_guard.similarity.evidence import Floats
from sar_guard.similarity.protocol import UNSPACED

_WORD = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")


def word_overlap(texts: list[str]) -> Floats:
    # A text with no word, such as "+", is compared whole.
    words = [_WORD.findall(text.casefold()) or [text] for text in texts]
    return np.array([[2 * LCSseq.similarity(a, b) / (len(a) + len(b)) for b in words] for a in words])
