"""Trace in, evidence out: measures what the chosen estimators need, and no more."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sar_guard.core.evidence import NEED_SIMILARITY, Evidence, Need
from sar_guard.core.records import Trace
from sar_guard.models.similarity.protocol import Pair, PairModel
from sar_guard.signals.fields import compare_fields, compare_tool_calls
from sar_guard.signals.pair_table import PairTable
from sar_guard.signals.sentences import compare_sentences
from sar_guard.signals.word_overlap import word_overlap


def compare(
    trace: Trace, needs: frozenset[Need], similarity: Callable[[], PairModel], entailment: Callable[[], PairModel]
) -> Evidence:
    """`trace` holds usable generations only. A model is asked for only if it is needed."""
    texts = [sample.text.strip() for sample in trace.samples]
    measured: dict[str, Any] = {"question": trace.question, "answer": trace.answer.text.strip(), "samples": texts}
    if "tokens" in needs:
        measured["tokens"] = [list(sample.tokens or []) for sample in trace.samples]
    if "answer_tokens" in needs:
        measured["answer_tokens"] = list(trace.answer.tokens or [])
    if "logprobs" in needs:
        measured["logprobs"] = [np.array(sample.logprobs) for sample in trace.samples]
    if "answer_logprobs" in needs:
        measured["answer_logprobs"] = np.array(trace.answer.logprobs)
    if "word_overlap" in needs:
        measured["word_overlap"] = word_overlap(texts)
    if "meanings" in needs:
        measured["meanings"] = cluster(entailment(), trace.question, texts)
    by_samples = True if "logprobs" in needs else False if "answer_logprobs" in needs else None
    if "fields" in needs:
        measured["fields"] = compare_fields(trace, by_samples=by_samples)
    if "tool_calls" in needs:
        measured["tool_calls"] = compare_tool_calls(trace, by_samples=by_samples)
    if "sentences" in needs:
        measured["sentences"] = compare_sentences(trace)
    if needs & NEED_SIMILARITY:
        measured |= _measure_pairs(PairTable(similarity(), trace.question), trace, needs)
    return Evidence(**measured)


def _measure_pairs(table: PairTable, trace: Trace, needs: frozenset[Need]) -> dict[str, Any]:
    texts = [sample.text for sample in trace.samples]
    readers: dict[str, Callable[[], Any]] = {}
    relevance, similarity = cache(table.relevance), cache(table.similarity)  # Samples often repeat.
    if "relevance" in needs:
        relevances = [relevance(tuple(sample.tokens or ())) for sample in trace.samples]
        readers["relevance"] = lambda: [read() for read in relevances]
    if "similarity" in needs:
        grid = [[similarity(a, b) if j != k else lambda: 1.0 for k, b in enumerate(texts)] for j, a in enumerate(texts)]
        readers["similarity"] = lambda: np.array([[read() for read in row] for row in grid])
    table.compute()  # The samples' pairs go alone, so that an explanation does not change how they are rounded.
    if "answer_relevance" in needs:
        readers["answer_relevance"] = table.relevance(trace.answer.tokens or [])
    if "answer_similarity" in needs:
        to_samples = [table.similarity(trace.answer.text, text) for text in texts]
        readers["answer_similarity"] = lambda: np.array([read() for read in to_samples])
    table.compute()
    return {name: read() for name, read in readers.items()}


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
