"""Which tokens of the answer say something new, by its words alone."""

from itertools import accumulate

import numpy as np

from sar_guard.core.evidence import Floats
from sar_guard.core.records import Trace
from sar_guard.signals.signal import Input, Models, signal
from sar_guard.signals.text.terms import asked_words, terms_of


@signal(Input.ANSWER_LOGPROBS)
def answer_word_relevance(trace: Trace, _: Models) -> Floats:
    """1 for a token in a word that is neither filler nor in the question, else 0. With no such word, all count."""
    tokens, given = trace.answer.tokens or [], asked_words(trace.question)
    is_new = np.zeros(sum(map(len, tokens)), dtype=bool)
    for term in terms_of("".join(tokens)):
        is_new[term.start : term.end] = not term.is_filler and term.key not in given
    ends = accumulate(map(len, tokens))
    relevance = np.array([is_new[end - len(token) : end].any() for token, end in zip(tokens, ends, strict=True)], float)
    return relevance if relevance.any() else np.ones(len(tokens))
