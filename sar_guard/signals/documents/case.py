"""Holds one claim against the documents: by its values and wording, by the checker, and by the words that they lack."""

import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass

from sar_guard.core.evidence import Backing
from sar_guard.core.records import Source
from sar_guard.models.similarity.protocol import Pair
from sar_guard.signals.documents.clashes import value_clash, wording_clash
from sar_guard.signals.documents.fields import field_clash
from sar_guard.signals.documents.gaps import gaps_in, values_lacking
from sar_guard.signals.documents.given import Documents
from sar_guard.signals.documents.hearing import SETTLED, Heard, Hearing
from sar_guard.signals.documents.passages import Excerpt, Library
from sar_guard.signals.documents.statements import Statement
from sar_guard.signals.documents.values import NUMBER, Value, values_in
from sar_guard.signals.text.terms import terms_of

_FORGIVEN = 0.6  # The share of its lacking words that an entailed claim is let off, as a paraphrase.
_SHORT_CLAIM, _TOPIC_WORDS = 5, 4
_OPENING_DENIED = 0.7
_RECEIPT_QUESTION = 160  # Characters.
_HAS_A_VERB = re.compile(r"\b(?:is|are|was|were|can|cannot|must|will|do|does|has|have|costs?)\b|n['\u2019]t")
_WORKING = re.compile(
    r"\b(?:let|we|first|step|calculat|comput|multipl|divid|add|subtract|sum|total|find|work|break)\w*|[=:]",
    re.IGNORECASE,
)

Inquiry = Generator[Pair, float, Backing | None]


@dataclass(frozen=True)
class Case:
    question: str
    documents: Documents
    library: Library
    derived: Sequence[Value]
    checker_decides: bool
    """The weights were fitted on the built-in model, so a function or a chat model is taken at its word."""

    def inquiry(self, statement: Statement) -> Inquiry:
        documents, span = self.documents, (statement.piece.start, statement.piece.end)
        is_code, is_a_vote = statement.piece.form == "code", statement.says_yes is not None
        is_owed = documents.are_current and not is_code and not documents.is_receipt
        if not self.library.excerpts:
            return None if statement.announces else Backing(span, {}, checker_says=0.0, is_owed=is_owed)
        if statement.opening:
            voted = yield from self.inquiry(statement.opening._replace(is_alone=True))
            if voted and (voted.checker_says or 0.0) <= -_OPENING_DENIED:
                return voted
        hearing = Hearing(statement, self.library, self.question[-_RECEIPT_QUESTION:] if documents.is_receipt else "")
        if not is_code and not is_a_vote and (clash := self._clash(statement, hearing.near)):
            return Backing(span, {}, against=self._source(clash), checker_says=-1.0)
        if statement.announces:
            return (
                Backing(span, {}, checker_says=0.0) if is_owed and self._lacks_an_amount(statement, hearing) else None
            )
        heard = Heard(0.0, 0.0, hearing.covering) if is_code else (yield from self._heard(statement, hearing))
        if heard.denial and is_owed:  # With no word in common, only documents for this very turn can be about it.
            return Backing(span, {}, against=self._source(heard.denial), checker_says=-1.0)
        features = self._features(statement, hearing, heard)
        # A lone yes or no has no words of its own to go by.
        is_by_stance = (self.checker_decides and not is_code) or (is_a_vote and statement.is_alone)
        stance = heard.entailed or -(heard.denied if self.checker_decides else features["denied"])
        is_owed |= documents.is_receipt and not is_code and bool(features["value"])
        is_remark = not any(map(str.isdigit, statement.text)) and not _WORKING.search(statement.text)
        return Backing(
            span,
            features,
            [self._source(each) for each in heard.passage],
            self._source(hearing.near[0]),
            checker_says=stance if is_by_stance else None,
            is_owed=is_owed,
            is_owed_in_a_sum=is_owed and (is_remark or self._lacks_an_amount(statement, hearing)),
        )

    def _clash(self, statement: Statement, near: Sequence[Excerpt]) -> Excerpt | None:
        text = statement.text
        # "Gift card refunds" names a topic, and does not say that there are any.
        may_be_a_topic = statement.announces or (
            statement.is_listed and len(text.split()) <= _TOPIC_WORDS and not values_in(text)
        )
        if _words(text) == _words(near[0].text) or (may_be_a_topic and not _HAS_A_VERB.search(text)):
            return None
        clash = value_clash(statement, self.question, near) or wording_clash(text, near)
        return clash or (field_clash(text, near) if self.documents.are_data else None)

    def _lacks_an_amount(self, statement: Statement, hearing: Hearing) -> bool:
        """One with a unit, which is no mere count."""
        texts = (self.question, *(each.text for each in hearing.near))
        return any(each.kind != NUMBER for each in values_lacking(statement.text, texts, self.derived))

    def _heard(self, statement: Statement, hearing: Hearing) -> Generator[Pair, float, Heard]:
        closest = hearing.near[0]
        if not self.checker_decides and not statement.lead and _words(statement.text) == _words(closest.text):
            return Heard(1.0, 0.0, (closest,))
        return (yield from hearing.hold())

    def _features(self, statement: Statement, hearing: Hearing, heard: Heard) -> dict[str, float]:
        are_data = self.documents.are_data
        # Else a reply could pass on the question's words alone.
        is_anchored = self.documents.is_receipt or hearing.shared > 0 or bool(values_in(statement.text))
        excuses = (are_data and is_anchored and statement.says_yes is None) or heard.entailed >= SETTLED
        gaps = gaps_in(statement.subject, self.question, self.library, hearing.near, self.derived, excuses=excuses)
        counted, doubt = 1 - _FORGIVEN * heard.entailed, 1 - heard.entailed
        # The checker is at its best on a short sentence, and at its worst on a list's item or on data.
        short = 0.0 if statement.is_listed or are_data else doubt * min(1.0, _SHORT_CLAIM / max(1, gaps.size)) ** 2
        return {
            "constant": 1.0,
            "words": gaps.words * counted,
            "stretch": gaps.stretch * counted,
            "links": gaps.links * counted,
            "news": gaps.news * doubt,
            "value": float(gaps.has_value),
            "name": gaps.has_name * doubt,
            "short": short,
            "pieced": short * (len(hearing.covering) > 1),
            "denied": heard.denied * hearing.shared,
        }

    def _source(self, excerpt: Excerpt) -> Source:
        name = self.documents.names[excerpt.document]
        return Source(document=excerpt.document, start=excerpt.start, end=excerpt.end, name=name)


def _words(text: str) -> Sequence[str]:
    return [term.text for term in terms_of(text)] + ["?"] * text.endswith("?")
