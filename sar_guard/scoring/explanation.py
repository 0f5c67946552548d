"""Shows where an answer's uncertainty lies."""

import re
from collections import Counter

from sar_guard.core.evidence import Evidence
from sar_guard.core.records import ExplainedToken, Explanation, Generation, SampleCount
from sar_guard.models.similarity.protocol import UNSPACED


def explain(answer: Generation, evidence: Evidence) -> Explanation:
    tokens = []
    if answer.tokens and answer.logprobs:
        total = sum(answer.logprobs)
        relevances = (
            evidence.answer_relevance if "answer_relevance" in vars(evidence) else evidence.answer_word_relevance
        )
        tokens = [
            ExplainedToken(text=text, logprob=logprob, relevance=relevance, share=abs(logprob / total) if total else 0)
            for text, logprob, relevance in zip(answer.tokens, answer.logprobs, relevances, strict=True)
        ]
    counts = Counter(evidence.samples).most_common()
    return Explanation(tokens=tokens, samples=[SampleCount(text=text, count=count) for text, count in counts])


def word_doubts(tokens: list[ExplainedToken]) -> list[tuple[str, float]]:
    """Words and the spaces between. Doubt is a word's -log p, times its relevance against the most relevant token's."""
    most_relevant = max((token.relevance for token in tokens), default=0) or 1.0
    words: list[list[ExplainedToken]] = []
    for token in tokens:
        if words and token.text[:1].isalnum() and _ends_inside_a_word(words[-1][-1].text):
            words[-1].append(token)
        else:
            words.append([token])
    doubts = []
    for word in words:
        doubt = abs(sum(token.logprob for token in word)) * max(token.relevance for token in word) / most_relevant
        text = "".join(token.text for token in word)
        core = text.lstrip()
        doubts += [(text.removesuffix(core), 0.0), (core, doubt)]
    return [(text, doubt) for text, doubt in doubts if text]


def doubt_level(doubt: float) -> str:
    return "high" if doubt >= 1 else "some" if doubt >= 0.3 else ""


def _ends_inside_a_word(text: str) -> bool:
    return text[-1:].isalnum() and not re.match(f"[{UNSPACED}]", text[-1])
