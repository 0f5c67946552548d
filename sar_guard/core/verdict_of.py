"""Finds the verdict on a reply of any framework, and imports none."""

from collections.abc import Mapping

from sar_guard.core.records import Verdict

VERDICT_KEY = "sar"


def get_verdict(output: object) -> Verdict | None:
    """Return the verdict on a guarded reply, or None if it has none.

    Args:
        output: A LangChain message or chunk, or the result of a chain that was wrapped with `include_verdict=True`.
            From the `openai` client or the proxy: a completion, a response, the last chunk or event of a stream, or the
            JSON of one of those.
    """
    found = next((each for each in _places_in(output) if each is not None), None)
    return None if found is None else Verdict.model_validate(found)


def _places_in(output: object) -> list[object]:
    if isinstance(output, Mapping):
        reply = inside if isinstance(inside := output.get("response"), Mapping) and "type" in output else output
        beside, field = output.get("verdict"), reply.get(VERDICT_KEY)
        is_a_reply = isinstance(field, Mapping) and "estimator" in field  # A chain's own output may have such a key.
        return [beside if isinstance(beside, Verdict) else None, field if is_a_reply else None]
    if isinstance(metadata := getattr(output, "response_metadata", None), Mapping):
        return [metadata.get(VERDICT_KEY)]
    # The `openai` client's stream helpers wrap a chunk or a response in an event, and add chunks up to a message.
    inner = [getattr(output, name, None) for name in ("chunk", "response")]
    inner += [getattr(choice, "message", None) for choice in getattr(output, "choices", None) or ()]
    return [(getattr(each, "model_extra", None) or {}).get(VERDICT_KEY) for each in (output, *inner)]
