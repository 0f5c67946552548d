"""Each claim of an answer in prose, with its support in the samples and its surprise."""

from collections.abc import Sequence

from sar_guard.core.evidence import Part
from sar_guard.core.records import Generation, Trace
from sar_guard.core.waiting import stop_if_abandoned
from sar_guard.signals.claim_support import Samples
from sar_guard.signals.claim_surprise import Surprises
from sar_guard.signals.signal import Models, signal
from sar_guard.signals.stances import Stances
from sar_guard.signals.text.claims import claims_or_all, request_in
from sar_guard.signals.text.markdown import Piece


@signal()
def claims(trace: Trace, models: Models) -> list[Part]:
    """From whichever samples and log-probabilities the trace has."""
    found = claims_or_all(trace.answer.text, request_in(trace))
    return measured(found, trace.answer, [sample.text for sample in trace.samples], trace.question, models)


def measured(
    found: Sequence[Piece], answer: Generation, texts: Sequence[str], question: str, models: Models
) -> list[Part]:
    samples = Samples(texts, question, Stances(models.stance, question))
    surprises = Surprises(answer, question, models.similarity)
    asked = []
    for place, claim in enumerate(found):
        stop_if_abandoned()
        asked.append((samples.support(claim, place), surprises.of(claim)))
    parts = []
    for claim, (support, read_surprise) in zip(found, asked, strict=True):
        surprise = read_surprise()
        parts.append(Part(support(), surprise.value, (claim.start, claim.end), is_weighed=surprise.is_weighed))
    return parts
