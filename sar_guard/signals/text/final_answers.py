"""Finds the final answer of a worked solution, by its mark or else by the working."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import takewhile
from typing import NamedTuple

from sar_guard.signals.text.equal_answers import LONGEST_ANSWER, is_value, same_answer
from sar_guard.signals.text.markdown import Piece
from sar_guard.signals.text.working import (
    Amount,
    Step,
    amounts_in,
    follows_from,
    is_calculation,
    is_one_plain_step,
    numbers_in,
    sources_of,
    steps_of,
)

__all__ = ["Final", "concludes", "final_answer", "is_solution", "said_beyond", "same_answer"]

_MOST_READ = 2000
"""Characters, from the end. It bounds the time."""
_MOST_NUMBERS = 150
_LAST_STEPS = 4
_LONGEST_PROBLEM = 700

_ASKS = re.compile(r"[?\uff1f]")
_INNER_NAME = re.compile(r"(?<=\w )[A-Z][A-Za-z]{2,}")
_STEP_NUMBER = re.compile(r"\b(?:step|line)s? \d+|\d+ (?:steps|lines|decimal)", re.IGNORECASE)
_BOXED = re.compile(r"\\(?:boxed|fbox) ?\{")
_TAGGED = re.compile(r"<(?:final_)?answer>|<\|begin_of_box\|>")
_ANSWER = (
    "answer|result|solution|antwort|(?:end)?ergebnis|lösung|réponse|résultat|respuesta|resultado|solución|resposta"
    "|risposta|risultato|antwoord|ответ|odpowiedź|cevap|jawaban|उत्तर|الإجابة|الجواب"
)
_IS = "is|are|would be|will be|must be|should be|ist|lautet|beträgt|est|es|é|è|adalah"
_THEREFORE = "therefore|thus|then|also|somit|daher|donc|entonces|quindi"
_LABEL = re.compile(
    rf"^#### ?(?=[-$\d][^\s]*+[ \t]*+$)|^A:|\b(?:{_ANSWER}|correct (?:option|choice))"
    r"(?: (?:finale?|correct[ea]|to (?:the|this|your) \w++))?"
    rf"(?:[* ]*+[:\uff1a]|[* ]*+$(?<!\.)| (?:{_IS})\b(?:,? (?:{_THEREFORE})\b,?)?[* ]*+:?)"
    r"|(?:答案|结果|答え|정답|답)(?:就?是|为|為|は|은|[*]*+[:\uff1a])[:\uff1a]?|答[:\uff1a]|故选",
    re.IGNORECASE | re.MULTILINE,
)
_NAMES_A_STEP = re.compile(r"result|solu|ergebnis|lösung|résultat|risultato|结果", re.IGNORECASE)
_PADDING = re.compile(r"(?:[\s*:`]|\\[(\[]|\$\$)*+")
_BOLD = re.compile(r"\*\*([^*\n]{1,80})\*\*")
_CHOICE = re.compile(r"(?<![\w)])\([A-J]\)|(?<=[Oo]ption )[A-J]\b|(?<=[Cc]hoice )[A-J]\b")
_LEADING_CHOICE = re.compile(r"\([A-Ja-j]\)|[A-J](?=[).:,*]|\s*$| [-(])")
_OPTIONS = re.compile(r"(?s)\b[Aa][).:] .{0,300}?\b[Bb][).:] ")
_ROOTS = re.compile(r"\b([a-z])_?\d? ?= ?[^=\n]{1,30}?(?:,|or|and|oder|und|ou|et|o|y|或)[ $]*+\1_?\d? ?= ?\Z")
_CHECK = re.compile(
    r"\W*+(?:(?:to|let's|let us|let me|we can|as a|quick|sanity|double|zur|pour)[ -]){0,3}"
    r"(?:check|verif|confirm|indeed|note\b|probe\b|kontroll|überprüf|vérif|comprob|验证|检验|验算)",
    re.IGNORECASE,
)
_PLEASANTRY = re.compile(
    r"[?\uff1f]\W*$|let me know|feel free|hope th|happy to|if you(?:'d| would| have| need| want| like)|ich hoffe"
    r"|n'hésite|j'espère|espero que|希望",
    re.IGNORECASE,
)
_CONCLUSION = re.compile(
    r"\W*+(?:(?:so|therefore|thus|hence|also|somit|daher|donc|ainsi|por lo tanto|así que)\b|所以|因此)", re.IGNORECASE
)
_ASIDE = re.compile(
    r"\b(?:from|after|for|in|over|across|per|with|by|on|all|the|those|these|her|his|their|step|rounded to|nach|aus|für"
    r"|avec|pour|après|con|para) \Z|\([^()]*+\Z",
    re.IGNORECASE,
)
_CODE = re.compile(
    r"```(?!math|latex|text|\s)|`=[A-Z]+\(|^\s*+(?:def|import|return|function|const|print)\b.*[(:;=]", re.MULTILINE
)


class Final(NamedTuple):
    start: int
    end: int
    is_marked: bool


def final_answer(text: str, question: str = "") -> Final | None:
    """With no mark, a number that the working produced goes before one that `question` gave."""
    return _final_among(_last_steps(text), text, question)


def is_solution(question: str, text: str) -> bool:
    """Whether `text` works towards one result, and claims little else."""
    if is_one_plain_step(text):
        return False
    steps, question = _last_steps(text), question[-_MOST_READ:]
    final = _final_among(steps, text, question)
    if not final or _CODE.search(text[-_MOST_READ:]) or _CODE.search(text[:_MOST_READ]):
        return False
    steps = [step for step in steps if not _PLEASANTRY.search(step.text)]
    sums = [step for step in steps if is_calculation(step)]
    if len(steps) < 2 and not sums:
        return False
    given, said = set(numbers_in(question)), text[final.start : final.end]
    if _LEADING_CHOICE.fullmatch(said) and _OPTIONS.search(question):
        return True
    if sum(step.start >= final.end for step in _before_check(steps)) > 1:
        return False
    if final.is_marked and not is_value(said):
        # A puzzle gives its premises, and its answer is among their words.
        return len(steps_of(question, 0, len(question))) > 2 and said.casefold() in f"{question.casefold()} yes no"
    if _BOXED.search(text, max(0, final.start - 10), final.start) and (given or sums):
        return True
    used, derived, stated = sources_of(steps, given)
    if not sums:
        # A summary of a passage also reuses its numbers, and some follow from others by chance.
        is_a_problem = len(question) <= _LONGEST_PROBLEM and _ASKS.search(question)
        if not final.is_marked and (not is_a_problem or given.issuperset(numbers_in(said))):
            return False
        return used > 1 and derived > stated and (final.is_marked or not stated) and len(steps) <= 4 * derived
    if not given:
        return final.is_marked and not stated
    return (stated < used or not stated) and len(steps) <= 4 * len(sums) + 2


def concludes(sentence: str) -> bool:
    return bool(_CONCLUSION.match(sentence))


def said_beyond(text: str, later: Sequence[Piece], question: str) -> list[Piece]:
    """Of the claims behind the result, those that say more: a conclusion in words, or a new name or number."""
    found = []
    for piece in takewhile(lambda piece: not _CHECK.match(piece.plain), later):
        if _PLEASANTRY.search(piece.plain):
            continue
        before = question + text[: piece.start]
        new_numbers = set(numbers_in(_STEP_NUMBER.sub("", piece.plain))) - set(numbers_in(before))
        has_new_number = new_numbers and "=" not in piece.plain
        has_new_name = any(name not in before for name in _INNER_NAME.findall(piece.plain))
        if has_new_number or has_new_name or (concludes(piece.plain) and not numbers_in(piece.plain)):
            found.append(piece)
    return found


def _last_steps(text: str) -> list[Step]:
    start = max(0, len(text) - _MOST_READ)
    numbers = [start + found.start() for found in re.finditer(r"\d+", text[start:])]
    return steps_of(text, numbers[-_MOST_NUMBERS] if len(numbers) > _MOST_NUMBERS else start, len(text))


def _final_among(steps: list[Step], text: str, question: str) -> Final | None:
    start, question = max(0, len(text) - _MOST_READ), question[-_MOST_READ:]
    if enclosed := max(_enclosed(text, start), default=None):
        return enclosed
    given = set(numbers_in(question))
    told = _before_check([step for step in steps if not _PLEASANTRY.search(step.text)]) or steps
    if labelled := _labelled(text, start, steps, told, given):
        return labelled
    for step in reversed(told[-_LAST_STEPS:]):
        for bold in reversed(list(_BOLD.finditer(text, max(0, step.start - 2), step.start + len(step.text)))):
            if final := _in_bold(text, bold, step, told, given):
                return final
        choices = list(_CHOICE.finditer(step.text))
        if choices and (_OPTIONS.search(question) or not step.amounts):
            return Final(step.start + choices[0].start(), step.start + choices[0].end(), False)
        if any(amount.is_result for amount in step.amounts) or (step.amounts and _CONCLUSION.match(step.text)):
            break
    return _unmarked(text, told, given)


def _enclosed(text: str, start: int) -> Iterator[Final]:
    for box in list(_BOXED.finditer(text, start))[-2:]:
        depth = 1
        for at in range(box.end(), min(len(text), box.end() + LONGEST_ANSWER)):
            depth += (text[at] == "{") - (text[at] == "}")
            if not depth:
                yield from _trimmed(text, box.end(), at)
                break
    for tag in list(_TAGGED.finditer(text, start))[-1:]:
        closing = re.compile(r"</|<\||\Z").search(text, tag.end())
        for final in _trimmed(text, tag.end(), closing.start() if closing else len(text)):
            inner = text[final.start : final.end]
            found = None if is_value(inner) or _TAGGED.search(inner) else final_answer(inner)
            yield Final(final.start + found.start, final.start + found.end, True) if found else final


def _trimmed(text: str, start: int, end: int) -> Iterator[Final]:
    inner = text[start:end]
    start, inner = end - len(inner.lstrip()), inner.strip().rstrip(".。*` ")
    inner = inner.removesuffix("\\]").removesuffix("\\)").removesuffix("$$").rstrip()
    if inner:
        yield Final(start, start + len(inner), True)


def _labelled(text: str, start: int, steps: list[Step], told: list[Step], given: set[Decimal]) -> Final | None:
    for label in list(_LABEL.finditer(text, start))[: -_LAST_STEPS - 1 : -1]:
        padding = _PADDING.match(text, label.end())
        first = padding.end() if padding else label.end()
        step = next((step for step in steps if step.start + len(step.text) > first), None)
        if not step:
            continue
        is_heading = "\n" in text[label.end() : first] or label[0] == "A:"
        works_on = any(each.start > first and is_calculation(each) for each in told)
        if works_on and (is_heading or _NAMES_A_STEP.match(label[0])):
            continue
        end = step.start + len(step.text)
        if choice := _LEADING_CHOICE.match(text, first, end):
            return Final(*choice.span(), True)
        for whole in _trimmed(text, first, end):
            amounts = amounts_in(text, first, end)
            said = text[whole.start : whole.end]
            if is_value(said) and "=" not in said[4:] and (len(amounts) > 1 or len(said.split()) < 3):
                return whole
            if amounts and (
                len(said.split()) > 3 or amounts[0].start <= first + 1 or "=" in said or not said.isascii()
            ):
                return _best_in(text, Step(first, said, amounts), told, given)[1]._replace(is_marked=True)
            is_remark = step not in told or (_NAMES_A_STEP.match(label[0]) and len(said.split()) > 3)
            if not is_remark and not re.match("correct|right|richtig", said) and len(said) <= LONGEST_ANSWER:
                return whole
    return None


def _in_bold(text: str, bold: re.Match[str], step: Step, told: list[Step], given: set[Decimal]) -> Final | None:
    if bold[1].endswith(":") or text.startswith(":", bold.end()) or re.match(r"(?i)step \d", bold[1]):
        return None
    if choice := _LEADING_CHOICE.match(text, *bold.span(1)):
        return Final(*choice.span(), True)
    if amounts := amounts_in(text, *bold.span(1)):
        score, final = _best_in(text, Step(bold.start(1), bold[1], amounts), told, given)
        return final._replace(is_marked=True) if score > 0 or len(step.amounts) <= len(amounts) else None
    return Final(*bold.span(1), True) if not step.amounts and _CONCLUSION.match(step.text) else None


def _before_check(steps: list[Step]) -> list[Step]:
    """A check works back to the question's numbers. A conclusion may follow it."""
    for at, step in enumerate(steps):
        is_late = at >= len(steps) - 2 * _LAST_STEPS and any(each.amounts for each in steps[:at])
        if is_late and _CHECK.match(step.text):
            concluded = [each for each in steps[at + 1 :] if _CONCLUSION.match(each.text) and not is_calculation(each)]
            return steps[:at] + concluded
    return steps


def _unmarked(text: str, steps: list[Step], given: set[Decimal]) -> Final | None:
    with_amounts = [step for step in steps[-2 * _LAST_STEPS :] if step.amounts][-_LAST_STEPS:]
    found = [_best_in(text, step, steps, given) for step in reversed(with_amounts)]
    if (
        len(found) > 1
        and found[0][0] < 4 <= found[1][0]
        and _is_afterthought(with_amounts[-1], with_amounts[-2], given)
    ):
        return found[1][1]
    return next((final for score, final in found if score >= 2), found[0][1] if found else None)


def _is_afterthought(step: Step, before: Step, given: set[Decimal]) -> bool:
    """The result has been stated, and these numbers do not follow from it."""
    if is_calculation(before) or is_calculation(step) or _CONCLUSION.match(step.text):
        return False
    known = [*numbers_in(before.text)[-4:], *sorted(given)[-8:]]
    return not any(isinstance(each.value, Decimal) and follows_from(each.value, known) for each in step.amounts[:4])


def _carries_on(amount: Amount, result: Amount, step: Step, given: set[Decimal]) -> bool:
    """A further step in words, as in "4 * 12 = 48, plus 2 gives 50"."""
    between = [each.value for each in step.amounts if result.start <= each.start < amount.start]
    known = [value for value in between[:4] if isinstance(value, Decimal)]
    if not isinstance(amount.value, Decimal) or amount.value in {*given, *known}:
        return False
    return len(known) > 1 and follows_from(amount.value, known)


def _best_in(text: str, step: Step, steps: list[Step], given: set[Decimal]) -> tuple[float, Final]:
    results = [
        each.value for earlier in steps if earlier.start < step.start for each in earlier.amounts if each.is_result
    ]
    own_results = [amount for amount in step.amounts if amount.is_result]

    def score(amount: Amount) -> float:
        is_aside = bool(_ASIDE.search(text, max(step.start, amount.start - 30), amount.start))
        if amount in own_results[-1:]:
            return 3.5 if is_aside else 6
        if own_results and not is_aside and _carries_on(amount, own_results[-1], step, given):
            return 7
        if amount.value in results[-1:]:
            return 5 - is_aside
        if amount.value in given and amount.value not in results:
            return 1 - is_aside
        is_pronoun = text[amount.start : amount.end].lower() in ("one", "一", "uno")
        return (2.5 if amount.value in results else 3) - 1.5 * (is_aside or is_pronoun)

    best = max(step.amounts, key=score)
    roots = _ROOTS.search(text, max(step.start, best.start - 60), best.start)
    if roots and is_value(text[roots.start() : best.end]):
        return score(best), Final(roots.start(), best.end, False)
    return score(best), Final(best.start, best.end, False)
