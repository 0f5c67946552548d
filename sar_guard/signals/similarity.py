"""How alike the samples are, to each other and to the answer, by the similarity model."""

from collections.abc import Callable
from functools import cache

import numpy as np

from sar_guard.core.evidence import Floats
from sar_guard.core.records import Trace
from sar_guard.signals.pair_table import PairTable
from sar_guard.signals.signal import Input, pair_signal


@pair_signal(Input.SAMPLES)
def similarity(trace: Trace, table: PairTable) -> Callable[[], Floats]:
    ask, texts = cache(table.similarity), [sample.text for sample in trace.samples]  # Samples often repeat.
    grid = [[ask(a, b) if j != k else lambda: 1.0 for k, b in enumerate(texts)] for j, a in enumerate(texts)]
    return lambda: np.array([[read() for read in row] for row in grid])


@pair_signal(Input.SAMPLES)
def answer_similarity(trace: Trace, table: PairTable) -> Callable[[], Floats]:
    readers = [table.similarity(trace.answer.text, sample.text) for sample in trace.samples]
    return lambda: np.array([read() for read in readers])
