"""The signals by name, and the measuring of those that are needed."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from types import MappingProxyType

from sar_guard.core.evidence import Evidence
from sar_guard.core.records import Trace
from sar_guard.signals.pair_table import PairTable
from sar_guard.signals.signal import Input, Models, PairSignal, Signal

_NOTHING: Mapping[str, object] = MappingProxyType({})
_FILES = (
    "claims",
    "documents.backing",
    "fields",
    "final_answer",
    "generations",
    "meanings",
    "relevance",
    "similarity",
    "word_overlap",
    "word_relevance",
)

SIGNALS = {
    found.name: found
    for file in _FILES
    for found in vars(import_module(f"{__package__}.{file}")).values()
    if isinstance(found, Signal | PairSignal)
}


@cache
def inputs_of(names: frozenset[str]) -> frozenset[Input]:
    return frozenset(each for name in names for each in SIGNALS[name].reads)


def measure(trace: Trace, models: Models, *rounds: frozenset[str], known: Mapping[str, object] = _NOTHING) -> Evidence:
    """`trace` holds usable generations only. Pairs are batched by round, so a later one cannot move an earlier."""
    texts = [sample.text.strip() for sample in trace.samples]
    measured: dict[str, object] = {"question": trace.question, "answer": trace.answer.text.strip(), "samples": texts}
    measured |= known
    table = None
    for names in rounds:
        readers = {}
        for name in sorted(names - measured.keys()):
            if isinstance(each := SIGNALS[name], Signal):
                measured[name] = each.measure(trace, models)
            else:
                table = table or PairTable(models.similarity(), trace.question)
                readers[name] = each.ask(trace, table)
        if table:
            table.compute()
        measured |= {name: read() for name, read in readers.items()}
    return Evidence(**measured)
