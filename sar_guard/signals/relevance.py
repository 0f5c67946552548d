"""How much of a text's meaning each of its tokens carries."""

from collections.abc import Callable
from functools import cache

from sar_guard.core.evidence import Floats
from sar_guard.core.records import Trace
from sar_guard.signals.pair_table import PairTable
from sar_guard.signals.signal import Input, pair_signal


@pair_signal(Input.SAMPLE_LOGPROBS)
def relevance(trace: Trace, table: PairTable) -> Callable[[], list[Floats]]:
    ask = cache(table.relevance)  # Samples often repeat.
    readers = [ask(tuple(sample.tokens or ())) for sample in trace.samples]
    return lambda: [read() for read in readers]


@pair_signal(Input.ANSWER_LOGPROBS)
def answer_relevance(trace: Trace, table: PairTable) -> Callable[[], Floats]:
    return table.relevance(trace.answer.tokens or [])
