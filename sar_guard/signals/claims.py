"""Each claim of an answer in prose, with its support in the samples and its surprise."""

from collections.abc import Sequence
from functools import partial

from sar_guard.core.evidence import Part
from sar_guard.core.records import Generation, Trace
from sar_guard.core.waiting import stop_if_abandoned
from sar_guard.signals.alternatives import Alternatives
from sar_guard.signals.claim_support import Samples, polarity
from sar_guard.signals.claim_surprise import Surprises
from sar_guard.signals.inquiries import with_inquiries
from sar_guard.signals.signal import Models, signal
from sar_guard.signals.stances import Stances
from sar_guard.signals.text.claims import claims_or_all, read
from sar_guard.signals.text.markdown import Piece
from sar_guard.signals.text.user_turn import request_in


@signal()
def claims(trace: Trace, models: Models) -> list[Part]:
    """From whatever evidence the trace has."""
    return with_inquiries(trace, partial(_claims, models=models))


def _claims(trace: Trace, models: Models) -> list[Part]:
    text, request, texts = trace.answer.text, request_in(trace), [sample.text for sample in trace.samples]
    reading = read(text, request)
    found = {*claims_or_all(text, request), *reading.titles_that_answer(trace.question)}
    if any(polarity(each) is False for each in texts):  # Then "Of course!" is more than a way to begin.
        found |= {piece for piece in reading.with_role("assent")[:1] if not text[: piece.start].strip()}
    return measured(sorted(found), trace.answer, texts, trace.question, models)


def measured(
    found: Sequence[Piece], answer: Generation, texts: Sequence[str], question: str, models: Models
) -> list[Part]:
    samples = Samples(texts, question, Stances(models.stance, question))
    alternatives = Alternatives(answer, question)
    surprises = Surprises(alternatives.merged(), question, models.similarity)
    asked = []
    for place, claim in enumerate(found):
        stop_if_abandoned()
        asked.append((samples.support(claim, place), surprises.of(claim)))
    parts = []
    for claim, (support, read_surprise) in zip(found, asked, strict=True):
        surprise = read_surprise()
        part = Part(support(), surprise.value, (claim.start, claim.end), is_weighed=surprise.is_weighed)
        parts.append(part.with_clues(alternatives.clues(claim)))
    return parts
