import re


def generation(text, logprobs=-0.1, **fields):
    """Each word is one token."""
    tokens = re.findall(r"\s*\S+", text)
    each = logprobs if isinstance(logprobs, list) else [logprobs] * len(tokens)
    return {"text": text, "tokens": tokens, "logprobs": each, **fields}


def trace(*samples, answer=None, question="Where?", **fields):
    listed = [generation(sample) if isinstance(sample, str) else sample for sample in samples or ["Paris"] * 5]
    answer = listed[0] if answer is None else generation(answer) if isinstance(answer, str) else answer
    return {"question": question, "answer": answer, "samples": listed, **fields}
