"""Holds one claim against the samples: by what they mean, and by the words, names and numbers that they share."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np

from sar_guard.core.evidence import Support
from sar_guard.signals.stances import Later, Stances, is_fragment
from sar_guard.signals.text.claims import claims_or_all, read
from sar_guard.signals.text.code_names import defined_in, names_in, words_in
from sar_guard.signals.text.equal_answers import is_value, same_answer
from sar_guard.signals.text.markdown import Piece
from sar_guard.signals.text.roles import clauses_of, role_of
from sar_guard.signals.text.sentence_index import SentenceIndex, content_of
from sar_guard.signals.text.terms import NOT, asked_words, terms_of

_NEGATED = 0.1
_MAY_RESTATE, _RESTATES = 0.6, 0.9
_RESTATED_WORDING = 0.8
_SHORT_QUESTION_TERMS = 40
_ORS = frozenset({"or", "oder", "ou", "o", "lub", "veya", "\u0438\u043b\u0438", "\u8fd8", "\u6216"})
_SHORT_SAMPLE = 160  # In characters. Up to this the whole sample is read, as its closest sentence may share no word.


class _Sample:
    def __init__(self, text: str) -> None:
        self.refuses = read(text).refuses
        pieces = sorted({*claims_or_all(text), *read(text).titles_that_answer("")})
        self.sentences = [piece.plain for piece in pieces if piece.form != "code"] or [text.strip()]
        self.index = SentenceIndex(self.sentences)
        self.words = frozenset(term.key for term in terms_of(text))
        self.content = frozenset[str]().union(*self.index.words)
        self.code_words = words_in(text)
        self.says_yes = polarity(text)

    def closest_to(self, words: frozenset[str], place: int) -> int:
        return next(iter(self.index.closest(words, 1)), min(place, len(self.sentences) - 1))


_sample = lru_cache(maxsize=64)(_Sample)  # A stream asks again for each sentence.


class Samples:
    """No claim's result depends on another claim of the answer, so a stream can be judged as it comes."""

    def __init__(self, texts: Sequence[str], question: str, stances: Stances) -> None:
        self._samples, self._asked, self._stances = list(map(_sample, texts)), asked_words(question), stances
        added = [sample.content - self._asked or sample.content for sample in self._samples]
        # A model that knows its subject gives the same dates and amounts, however it words them.
        numbers = [frozenset(word for word in words if word[-1].isdigit()) or words for words in added]
        self._steadiness = (_overlap(added) + 2 * _overlap(numbers)) / 3
        asked = [term.text for term in terms_of(question[-2000:])]
        # A passage or a choice may hold the answer.
        self._needs_a_new_word = len(asked) <= _SHORT_QUESTION_TERMS and _ORS.isdisjoint(asked)

    def support(self, claim: Piece, place: int) -> Callable[[], Support | None]:
        """`place` is its number among the claims."""
        if not self._samples:
            return lambda: None
        if claim.form == "code":
            return lambda: self._of_code(claim)
        role = role_of(claim.plain)
        if role in ("yes_no", "assent", "courtesy") and (says_yes := polarity(claim.plain)) is not None:
            votes = [self._vote(sample, says_yes, is_polite=role != "yes_no") for sample in self._samples]
            return lambda: Support.of_votes([vote() for vote in votes])
        content = content_of(claim.plain)
        words = frozenset(term.key for term in content)
        new = words - self._asked or words
        details = {term.key for term in content if _is_detail(claim.plain, term.start)} & new or new
        closest = [sample.closest_to(words, place) for sample in self._samples]
        meanings = [self._meaning(sample, at, claim.plain) for sample, at in zip(self._samples, closest, strict=True)]

        def read_all() -> Support:
            meaning = [each() for each in meanings]
            # Shared words count for nothing in a sample that denies the claim, and in full in one that restates it.
            standing, restating = [min(1, 2 * each) for each in meaning], [max(0, 2 * each - 1) for each in meaning]
            same, wording = [], []
            for sample, at, agreement, stands in zip(self._samples, closest, meaning, standing, strict=True):
                added = sample.index.words[at] - self._asked or sample.index.words[at]
                size = max(1, len(added))
                same.append(_restated(agreement, len(words - self._asked) / size))
                wording.append(max(len(new & added) / size * stands, same[-1]))
            worded, each_sample = _mean(wording), list(zip(self._samples, standing, restating, strict=True))
            detailed = min(
                _mean([stands if word in sample.words else restates for sample, stands, restates in each_sample])
                for word in details or [""]
            )
            # Samples that agree on something else must not carry the claim.
            steadiness = self._steadiness * _mean(standing) * (1 + max(worded, detailed)) / 2
            return Support(
                wording=worded,
                details=detailed,
                steadiness=max(steadiness, _mean(same) * _mean([each > 0 for each in same])),
                echo=float(self._needs_a_new_word and bool(words) and words <= self._asked),
            )

        return read_all

    def _meaning(self, sample: _Sample, at: int, claim: str) -> Later:
        said = sample.sentences[at]
        if sample.refuses:
            return lambda: 0.0
        if _in_order(said) == _in_order(claim):
            return lambda: 1.0
        if is_value(claim) and is_value(said) and (is_same := same_answer(claim, said)) is not None:
            return lambda: float(is_same)
        own, theirs = frozenset(term.key for term in content_of(claim)), sample.index.words[at]
        added = own - self._asked
        if (
            is_fragment(said) != is_fragment(claim)
            and added
            and added == theirs - self._asked
            and NOT not in own ^ theirs
        ):
            return lambda: 1.0  # A bare answer, and the same in the question's own words.
        whole = " ".join(sample.sentences[:8])
        agreement = self._stances.agreement(whole if len(whole) <= _SHORT_SAMPLE else said, claim)
        # The model misses a negation now and then, and more often outside English.
        is_negated = NOT in own ^ theirs and max(len(own - theirs - {NOT}), len(theirs - own - {NOT})) <= (len(own) > 3)
        return (lambda: min(agreement(), _NEGATED)) if is_negated and own & theirs else agreement

    def _vote(self, sample: _Sample, says_yes: bool, *, is_polite: bool) -> Later:
        """A polite yes has many wordings, so only a denial counts against it."""
        if sample.refuses or sample.says_yes is not None:
            return lambda: float(sample.says_yes == says_yes and not sample.refuses)
        confirms = self._stances.confirms(sample.sentences[0])
        return lambda: min(1.0, (confirms() if says_yes else 1 - confirms()) * (1 + is_polite))

    def _of_code(self, claim: Piece) -> Support:
        """There are many right programs, so a sample that does without a name is silent on it, and does not deny it."""
        names = [name.text for name in names_in(claim.plain)] or [claim.plain.strip()]
        shares = np.array([[name in each.code_words for each in self._samples] for name in names]).mean(axis=1)
        own = words_in(claim.plain) - defined_in(claim.plain)
        overlap = float(np.mean([len(own & each.code_words) / (len(own) or 1) for each in self._samples]))
        return Support(overlap, float(shares.min()), float(shares.mean()))


def _restated(meaning: float, fullness: float) -> float:
    """A specific sample also entails a vague claim, so a claim that says less is restated the less."""
    share = min(1, max(0, 1 / (_RESTATES - _MAY_RESTATE) * (meaning - _MAY_RESTATE)))
    return 1 if meaning == 1 else _RESTATED_WORDING * math.sqrt(min(1, fullness)) * share


def _mean(values: Sequence[float]) -> float:
    """As `np.mean` to the last digit, and much quicker for a few values."""
    return float(np.add.reduce(values, dtype=float)) / len(values)


def _overlap(sets: Sequence[frozenset[str]]) -> float:
    shared = [2 * len(a & b) / (len(a) + len(b) or 1) for a, b in combinations(sets, 2)]
    return _mean(shared) if shared else 1.0


def _in_order(text: str) -> list[str]:
    """Small words count too: "to London" is not "from London"."""
    return [term.text for term in terms_of(text) if term.text not in ("a", "an", "the") or not term.is_filler] or [
        text.strip()
    ]


def _is_detail(text: str, start: int) -> bool:
    return text[start].isdigit() or (start > 0 and text[start].isupper())


def polarity(text: str) -> bool | None:
    """Whether it opens with a yes or with a no. None if with neither."""
    opening = next(iter(clauses_of(text.strip()[:80])), "")
    if not opening or role_of(opening) not in ("yes_no", "assent"):
        return None
    return not any(term.key == NOT or term.text in _NOES for term in terms_of(opening))


_NOES = frozenset({"nope", "false", "incorrect", "wrong", "falsch", "faux", "falso", "nie", "hay\u0131r"})
