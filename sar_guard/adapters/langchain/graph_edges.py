"""A function for LangGraph's conditional edges."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from sar_guard.core.verdict_of import get_verdict


def route_by_verdict(state: Any) -> Literal["confident", "uncertain", "tools", "skipped"]:
    """Choose a LangGraph edge by the verdict on the last message.

    ```python
    graph.add_conditional_edges("model", route_by_verdict, {...})
    ```

    Args:
        state: A list of messages, or a state that has them under `messages`.

    Returns:
        `"confident"` or `"uncertain"` for an answer; one that could not be scored is uncertain. `"tools"` for a tool
            call that is confident or was not judged. `"skipped"` for any other turn that was not judged, such as small
            talk.

    Raises:
        ValueError: That message has no verdict, or its guard has no threshold.
    """
    messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    last = messages[-1] if isinstance(messages, Sequence) and messages else None
    if (verdict := get_verdict(last)) is None:
        raise ValueError("the last message has no verdict; let the node call guard.wrap(llm) and return its message")
    if verdict.kind == "tool_call" and verdict.status in ("confident", "scored"):
        return "tools"
    if verdict.status == "scored":
        raise ValueError("the guard has no threshold, so no answer is confident or uncertain")
    if verdict.status == "skipped":
        return "tools" if getattr(last, "tool_calls", None) else "skipped"
    return "confident" if verdict.status == "confident" else "uncertain"
