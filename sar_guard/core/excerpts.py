"""Narrows a generation to a part of its text, with the tokens that spell that part."""

from itertools import accumulate, pairwise
from typing import Any

from sar_guard.core.records import Generation


def excerpt(generation: Generation, part: str) -> tuple[Generation, int | None]:
    """With the part's offset. One that is not in the text has none, and no tokens. What came before is reasoning."""
    text = generation.text
    if part == text:
        return generation, 0
    start = text.rfind(part) if part else -1
    changes: dict[str, Any] = {"text": part}
    if start >= 0 and generation.tokens and generation.logprobs:
        spelled = "".join(generation.tokens)
        first = start + (len(spelled) - len(spelled.lstrip())) - (len(text) - len(text.lstrip()))
        ends = list(accumulate(map(len, generation.tokens)))
        inside = [
            at for at, end in enumerate(ends) if end > first and end - len(generation.tokens[at]) < first + len(part)
        ]
        cuts = [0, *(min(ends[at] - first, len(part)) for at in inside)]
        changes["tokens"] = [part[begin:end] for begin, end in pairwise(cuts)]
        changes["logprobs"] = [generation.logprobs[at] for at in inside]
        listed = generation.token_alternatives
        changes["token_alternatives"] = listed and [listed[at] for at in inside]
        earlier, before = generation.extra("reasoning") or {}, slice(inside[0] if inside else 0)
        if isinstance(earlier, dict) and before.stop:
            changes["reasoning"] = {
                "tokens": [*earlier.get("tokens", ()), *generation.tokens[before]],
                "logprobs": [*earlier.get("logprobs", ()), *generation.logprobs[before]],
            }
    return generation.without_logprobs(**changes), start if start >= 0 else None
