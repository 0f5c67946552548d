"""A worked solution, by its result: how many samples reach the same, however they get there."""

from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import Part, Support
from sar_guard.core.records import Generation, Trace
from sar_guard.signals.claim_surprise import Surprises
from sar_guard.signals.signal import Models, signal
from sar_guard.signals.stances import Later, Stances
from sar_guard.signals.text import final_answers
from sar_guard.signals.text.equal_answers import same_answer
from sar_guard.signals.text.markdown import pieces_of


@signal()
def final_answer(trace: Trace, models: Models) -> list[Part]:
    text, question = trace.answer.text, trace.question
    if not (final := final_answers.final_answer(text, question)):
        raise ScoringError("answer.text: the solution has no final answer")
    stances = Stances(models.stance, question)
    votes = [_vote(text[final.start : final.end], sample, question, stances) for sample in trace.samples]
    surprise = Surprises(trace.answer, question, models.similarity).of_span(final.start, final.end)
    around = [piece for piece in pieces_of(text) if piece.start < final.end and final.start < piece.end]
    span = (around[0].start, around[-1].end) if around else (final.start, final.end)
    return [Part(Support.of_votes([vote() for vote in votes]), surprise, span)]


def _vote(own: str, sample: Generation, question: str, stances: Stances) -> Later:
    final = final_answers.final_answer(sample.text, question)
    if final and sample.was_cut_off and not final.is_marked:
        return lambda: 0.0  # Its last number is only a step.
    theirs = sample.text[final.start : final.end] if final else sample.text.strip()[-200:]
    is_same = same_answer(own, theirs)
    return stances.agreement(theirs, own) if is_same is None else lambda: float(is_same)
