"""Shows where an answer's uncertainty lies."""

from collections import Counter

from sar_guard.records import ExplainedToken, Explanation, Generation, SampleCount
from sar_guard.similarity.evidence import Evidence


def explain(answer: Generation, evidence: Evidence) -> Explanation:
    tokens = []
    if answer.tokens and answer.logprobs:
        total = sum(answer.logprobs)
        tokens = [
            ExplainedToken(text=text, logprob=logprob, relevance=relevance, share=abs(logprob / total) if total else 0)
            for text, logprob, relevance in zip(answer.tokens, answer.logprobs, evidence.answer_relevance, strict=True)
        ]
    counts = Counter(evidence.samples).most_common()
    return Explanation(tokens=tokens, samples=[SampleCount(text=text, count=count) for text, count in counts])
