"""Which samples mean the same, by an entailment model."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from sar_guard.core.records import Trace
from sar_guard.models.similarity.protocol import Pair, PairModel
from sar_guard.signals.pair_table import PairTable
from sar_guard.signals.signal import Input, Models, signal


@signal(Input.SAMPLES, Input.ENTAILMENT_MODEL)
def meanings(trace: Trace, models: Models) -> NDArray[np.int64]:
    return cluster(models.entailment(), trace.question, [sample.text.strip() for sample in trace.samples])


def cluster(model: PairModel, question: str, texts: list[str]) -> NDArray[np.int64]:
    """A text joins the first cluster whose first member it entails and is entailed by (Kuhn et al. 2023)."""
    distinct = list(dict.fromkeys(texts))
    # Most pairs fail one way, and then the other way need not be asked.
    one_way = _entailing(model, question, combinations(distinct, 2))
    same = set(_entailing(model, question, [(later, earlier) for earlier, later in one_way]))
    leaders: list[str] = []
    cluster_of: dict[str, int] = {}
    for text in distinct:
        leader = next((other for other in leaders if (text, other) in same), None)
        if leader is None:
            leaders.append(leader := text)
        cluster_of[text] = leaders.index(leader)
    return np.array([cluster_of[text] for text in texts])


def _entailing(model: PairModel, question: str, pairs: Iterable[Pair]) -> list[Pair]:
    table = PairTable(model, question)
    entails = {pair: table.entails(*pair) for pair in pairs}
    table.compute()
    return [pair for pair, holds in entails.items() if holds()]
