import json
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


def written(value, surprises=None, **keys):
    """Tokens are words, numbers and single marks. Those that `surprises` does not name are certain."""
    text = value if isinstance(value, str) else json.dumps(value)
    tokens = re.findall(r"\s*(?:[^\W_]+|\S)", text)
    logprobs = [-(surprises or {}).get(token.strip(), 0.0) for token in tokens]
    return {"text": text, "tokens": tokens, "logprobs": logprobs, **keys}
