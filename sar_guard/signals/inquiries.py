"""What the model's check of itself, and a second model, say of each part of an answer."""

import math
import re
from collections.abc import Callable

from sar_guard.core.evidence import SECOND_OPINION, SELF_CHECK, Part
from sar_guard.core.records import Generation, Inquiry, Trace
from sar_guard.signals.text.claims import claims_or_all
from sar_guard.signals.text.user_turn import request_in

_LONGEST_CLAIM = 600
# In log odds. A model tends to approve of what it wrote, so its approval counts for less than its doubt.
_MOST_DOUBT, _MOST_APPROVAL = -2.0, 0.75
_FIRM_OPINION = 8.0
_PLEADING = re.compile(r"(?<=.)\byes\b|\b(?:(?:in)?correct|wrong|proposed|reply|respond)\b", re.IGNORECASE)


def claim_to_check(trace: Trace) -> str | None:
    """The reply's claim without the talk around it, if it has one alone."""
    found = claims_or_all(trace.answer.text, request_in(trace))
    return found[0].plain.strip() if len(found) == 1 and len(found[0].plain) <= _LONGEST_CLAIM else None


def with_inquiries(trace: Trace, measure: Callable[[Trace], list[Part]]) -> list[Part]:
    """The parts that `measure` finds. The second model's answer is held against them as a sample is."""
    parts, clues = measure(trace), {}
    if (own := _approval(trace.inquiries.get(SELF_CHECK))) is not None:
        clues[SELF_CHECK] = min(_MOST_APPROVAL, max(_MOST_DOUBT, own))
    second = trace.inquiries.get(SECOND_OPINION)
    if (theirs := _approval(second)) is not None:
        clues |= {f"{SECOND_OPINION}.checked": 1.0, f"{SECOND_OPINION}.approves": math.tanh(theirs / _FIRM_OPINION)}
    agreement = {}
    if second and second.answer:
        changes = {"answer": trace.answer.without_logprobs(), "samples": [Generation(text=second.answer)]}
        for part in measure(trace.model_copy(update=changes)):
            if part.support:
                agrees = (part.support.wording + part.support.details) / 2
                agreement[part.span] = {f"{SECOND_OPINION}.answered": 1.0, f"{SECOND_OPINION}.agrees": agrees}
    return [part.with_clues(clues | agreement.get(part.span, {})) for part in parts]


def _approval(inquiry: Inquiry | None) -> float | None:
    """A "Yes" to both questions cancels out, whether it is the model's habit or the answer has asked for it."""
    if inquiry is None or inquiry.right is None or inquiry.wrong is None:
        return None
    approval = inquiry.right - inquiry.wrong
    return min(approval, 0.0) if _PLEADING.search(inquiry.claim or "") else approval
