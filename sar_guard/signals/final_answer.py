"""A worked solution, by its result: how many samples reach the same, however they get there."""

import re
from functools import partial

from sar_guard.core.errors import ScoringError
from sar_guard.core.evidence import Part, Support
from sar_guard.core.records import Generation, Trace
from sar_guard.signals.claim_surprise import Surprises
from sar_guard.signals.claims import measured
from sar_guard.signals.inquiries import with_inquiries
from sar_guard.signals.signal import Models, signal
from sar_guard.signals.stances import Later, Stances
from sar_guard.signals.text import final_answers
from sar_guard.signals.text.claims import read
from sar_guard.signals.text.equal_answers import same_answer
from sar_guard.signals.text.final_answers import Final
from sar_guard.signals.text.markdown import Piece, pieces_of
from sar_guard.signals.text.terms import NOT, terms_of
from sar_guard.signals.text.working import numbers_in

_JOINS = re.compile(r"\d[^\d.(]{0,30}(?: (?:and|und|et|y) |\u548c|, ?\w ?=)[^\d.(]{0,20}\d")
_WORKS = re.compile(r"\d ?[-+*/x\xd7\xf7] ?[$(]?\d")


@signal()
def final_answer(trace: Trace, models: Models) -> list[Part]:
    return with_inquiries(trace, partial(_final_answer, models=models))


def _final_answer(trace: Trace, models: Models) -> list[Part]:
    text, question = trace.answer.text, trace.question
    if not (final := final_answers.final_answer(text, question)):
        raise ScoringError("answer.text: the solution has no final answer")
    around = [piece for piece in pieces_of(text) if piece.start < final.end and final.start < piece.end]
    span = (around[0].start, around[-1].end) if around else (final.start, final.end)
    later = final_answers.said_beyond(text, [each for each in read(text).claims if each.start >= span[1]], question)
    parts = measured(later, trace.answer, [sample.text for sample in trace.samples], question, models)
    if any(final_answers.concludes(each.plain) and not numbers_in(each.plain) for each in later):
        return parts  # The numbers were only the way to a conclusion in words.
    stances = Stances(models.stance, question)
    votes = [_vote(text, final, sample, question, stances) for sample in trace.samples]
    surprise = Surprises(trace.answer, question, models.similarity).of_span(final.start, final.end)
    return [Part(Support.of_votes([vote() for vote in votes]), surprise, span), *parts]


def _vote(text: str, own: Final, sample: Generation, question: str, stances: Stances) -> Later:
    final = final_answers.final_answer(sample.text, question)
    if final and sample.was_cut_off and not final.is_marked:
        return lambda: 0.0  # Its last number is only a step.
    if final and _differ(_sentence_of(text, own), _sentence_of(sample.text, final), question):
        return lambda: 0.0
    said, theirs = (
        text[own.start : own.end],
        sample.text[final.start : final.end] if final else sample.text.strip()[-200:],
    )
    is_same = same_answer(said, theirs)
    return stances.agreement(theirs, said) if is_same is None else lambda: float(is_same)


def _sentence_of(text: str, final: Final) -> Piece | None:
    return next((piece for piece in pieces_of(text) if piece.start <= final.start < piece.end), None)


def _differ(own: Piece | None, theirs: Piece | None, question: str) -> bool:
    """In what stands beside the result: a negation of it, or a second result."""
    if not own or not theirs or _WORKS.search(own.plain) or _WORKS.search(theirs.plain):
        return False
    given = set(numbers_in(question))
    first, second = (set(numbers_in(each.plain)) - given for each in (own, theirs))
    if len(first) == len(second) > 1 and _JOINS.search(own.plain) and _JOINS.search(theirs.plain):
        return first != second
    are_negated = {any(term.key == NOT for term in terms_of(each.plain)) for each in (own, theirs)}
    return len(are_negated) > 1 and not first
