"""What the alternatives to an answer's tokens add to their log-probabilities."""

import math
from bisect import bisect_left, bisect_right
from itertools import accumulate

from sar_guard.core.evidence import TOKEN_ALTERNATIVES
from sar_guard.core.records import Generation
from sar_guard.signals.text.equal_answers import is_value, same_answer
from sar_guard.signals.text.markdown import Piece
from sar_guard.signals.text.terms import asked_words, terms_of

_SHORT_CLAIM_WORDS = 4
_LONGEST_WORD = 32


class Alternatives:
    def __init__(self, answer: Generation, question: str) -> None:
        self._answer, self._asked = answer, asked_words(question)
        self._listed = (answer.token_alternatives or []) if answer.logprobs else []
        self._spelled = "".join(answer.tokens or [])
        self._starts = list(accumulate(map(len, answer.tokens or []), initial=0))
        self._shift = len(self._spelled) - len(self._spelled.lstrip()) - len(answer.text) + len(answer.text.lstrip())

    def merged(self) -> Generation:
        """The answer, where each token also has the chances of those that spell the same another way."""
        if not self._listed:
            return self._answer
        logprobs = []
        for at, own in enumerate(self._answer.logprobs or []):
            same = sum(math.exp(logprob) for token, logprob in self._listed[at] if self._is_the_same(token, at))
            logprobs.append(min(0.0, max(own, math.log(same))) if same else own)
        return self._answer.model_copy(update={"logprobs": logprobs})

    def clues(self, claim: Piece) -> dict[str, float]:
        """A model that hesitates between a few wordings knows its answer. One that guesses has hundreds in mind.

        So what tells is the chance that lies beyond the listed alternatives: the long tail of the entropy.
        """
        if not self._listed or claim.form == "code":
            return {}
        listed = [self._listed[at] for at in self._carrying(claim) if self._listed[at]]
        tails = [math.sqrt(max(0.0, 1 - sum(math.exp(logprob) for _, logprob in each))) for each in listed]
        if not tails:
            return {}
        return {TOKEN_ALTERNATIVES: 1.0, f"{TOKEN_ALTERNATIVES}.tail": (tails[0] + max(tails)) / 2}

    def _carrying(self, claim: Piece) -> list[int]:
        """The tokens of the words that it adds to the question; in a long claim, of its names and numbers."""
        source = self._answer.text[claim.start : claim.end]
        terms = terms_of(source)
        words = [term for term in terms if not term.is_filler and term.key not in self._asked] or terms
        details = [term for term in words if source[term.start].isdigit() or source[term.start].isupper()]
        if len(words) > _SHORT_CLAIM_WORDS:
            words = [term for term in details if term.start] or words[:_SHORT_CLAIM_WORDS]
        offset = claim.start + self._shift
        return [
            at
            for term in words
            for at in range(
                max(0, bisect_right(self._starts, offset + term.start) - 1),
                min(bisect_left(self._starts, offset + term.end), len(self._listed)),
            )
        ]

    def _is_the_same(self, token: str, at: int) -> bool:
        start, end = self._starts[at : at + 2]
        other, own = token.strip().casefold(), self._spelled[start:end].strip().casefold()
        ahead = self._spelled[start : end + _LONGEST_WORD].lstrip().casefold()
        if other == own or (other.startswith(own) and own and ahead.startswith(other)):
            return True
        is_whole = not ahead[len(own) :].lstrip(".,")[:1].isalnum() and not self._spelled[start - 1 : start].isdigit()
        is_a_number = own.isdigit() != other.isdigit() and is_value(own) and is_value(other)
        return is_whole and is_a_number and bool(same_answer(own, other))
