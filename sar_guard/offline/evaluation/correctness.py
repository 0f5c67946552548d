"""Whether an answer is right."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_uppercase
from typing import NamedTuple

import snowballstemmer

from sar_guard.core.records import Trace
from sar_guard.models.similarity.protocol import PairModel
from sar_guard.offline.evaluation.correctness_rules import Rule
from sar_guard.offline.labelling.rows import judges_label_in
from sar_guard.offline.recording.prompts import SENTENCE
from sar_guard.signals.text.rouge import rouge_l, words_of
from sar_guard.signals.text.terms import terms_of

_ARTICLES = ("a", "an", "the")
_LEAST_OVERLAP = 0.5
_STEMMER = snowballstemmer.stemmer("porter")


class NoLabelError(ValueError):
    pass


class Label(NamedTuple):
    correct: bool
    rule: Rule
    closeness: float | None
    """To the closest accepted answer: by the similarity model under that rule, else by Rouge-L."""
    judge: str | None = None
    """The model whose label this is."""


@dataclass(frozen=True)
class Labeller:
    rule: Rule
    threshold: float
    similarity: Callable[[], PairModel] | None
    """Given under the rule of that name."""
    prefers_a_judge: bool = False
    """Under `auto`, to any rule that compares texts."""

    def __call__(self, trace: Trace) -> Label:
        rule = _fitting_rule(trace) if self.rule is Rule.AUTO else self.rule
        judged = judges_label_in(trace.model_extra or {})
        if self.rule is Rule.AUTO and self.prefers_a_judge and trace.correct is None and judged:
            rule = rule if judged.correct is None and trace.answers else Rule.JUDGE
        answer = trace.answer.text.strip()
        accepted = [text.strip() for text in trace.answers or [] if text.strip()]
        closeness = self._closeness(answer, accepted) if accepted else None
        if rule is Rule.LABEL:
            if trace.correct is None:
                raise NoLabelError("the row has no `correct`")
            return Label(trace.correct, rule, closeness)
        if rule is Rule.JUDGE:
            if judged is None:
                raise NoLabelError("the row has no `judge`; name one with --judge-model or --judge-url")
            if judged.correct is None:
                raise NoLabelError(f"the judge gave no label: {judged.reason}")
            return Label(judged.correct, rule, closeness, judged.model)
        if closeness is None:
            raise NoLabelError("the row has no `answers`" + (" and no `correct`" if trace.correct is None else ""))
        if rule is Rule.EXACT:
            correct = _plain(answer) in map(_plain, accepted)
        elif rule is Rule.CONTAINS:
            said = _stems(_plain(answer))
            correct = any(_holds(said, _stems(_plain(text))) for text in accepted)
        elif rule is Rule.CHOICE:
            correct = _chosen(answer, _options(trace)) in accepted
        else:
            correct = is_close(closeness, self.threshold)
        return Label(correct, rule, closeness)

    def _closeness(self, answer: str, accepted: list[str]) -> float:
        if not answer:
            return 0.0
        if self.similarity:
            return max(self.similarity()([(answer, text) for text in accepted]))
        said = _stems(words_of(answer))
        return max(rouge_l(said, _stems(words_of(text))) for text in accepted)


def is_close(closeness: float, threshold: float) -> bool:
    """Above the threshold, as in the paper. A perfect match passes a threshold of 1 too."""
    return closeness > threshold or closeness == 1


def _fitting_rule(trace: Trace) -> Rule:
    if trace.correct is not None:
        return Rule.LABEL
    if getattr(trace, "options", None):
        return Rule.CHOICE
    return Rule.CONTAINS if getattr(trace, "prompt", None) == SENTENCE else Rule.ROUGE_L


def _plain(text: str) -> list[str]:
    return [term.text for term in terms_of(text) if not (term.is_filler and term.text in _ARTICLES)] or [text]


def _holds(words: list[str], wanted: list[str]) -> bool:
    return any(words[start : start + len(wanted)] == wanted for start in range(len(words)))


def _options(trace: Trace) -> list[str]:
    options = getattr(trace, "options", None)
    if not options or not isinstance(options, list) or not all(isinstance(option, str) for option in options):
        raise NoLabelError("the row has no `options` that are a list of texts")
    return [option.strip() for option in options]


def _chosen(answer: str, options: list[str]) -> str | None:
    """Options often differ in one word or sign, so the closest counts, not each that is close. A tie is no choice."""
    if answer in options:
        return answer
    said, closeness = _content(answer), {}
    for option in options:
        words = _content(option)
        if (overlap := rouge_l(said, words)) > _LEAST_OVERLAP or _holds(said, words) or _holds(words, said):
            closeness[option] = overlap
    if not closeness:
        return dict(zip(ascii_uppercase, options, strict=False)).get(answer.strip("()."))
    best = [option for option, overlap in closeness.items() if overlap == max(closeness.values())]
    return best[0] if len(best) == 1 else None


def _content(text: str) -> list[str]:
    return _stems([term.text for term in terms_of(text) if not term.is_filler]) or _plain(text)


def _stems(words: list[str]) -> list[str]:
    return [_stem(word) for word in words]


@lru_cache(maxsize=2**16)
def _stem(word: str) -> str:
    return str(_STEMMER.stemWord(word)) if len(word) > 3 else word
