"""Whether a part of an answer is right, by rule."""

import json

from sar_guard import Generation, Trace
from sar_guard.offline.evaluation.correctness import Labeller
from sar_guard.offline.evaluation.correctness_rules import Rule
from sar_guard.signals.text.sentence_spans import sentences_of


def holds(text, answers):
    trace = Trace(question="", answer=Generation(text=text), samples=[], answers=answers)
    return Labeller(Rule.CONTAINS, 0.5, None)(trace).correct


def is_close(text, answers):
    trace = Trace(question="", answer=Generation(text=text), samples=[], answers=answers)
    return Labeller(Rule.ROUGE_L, 0.5, None)(trace).correct


def of_fields(trace):
    """By path. Of a call to the wrong tool, only the choice of the tool is labelled."""
    calls = getattr(trace.answer, "tool_calls", None)
    given = {call["name"]: call["args"] for call in calls} if calls else json.loads(trace.answer.text)
    labels = {name: name in trace.truth for name in given} if calls else {}
    truth = dict(_leaves(trace.truth))
    for path, value in _leaves(given):
        if not calls or labels[path.partition(".")[0]]:
            known = truth.get(path)
            is_text = isinstance(known, str) and not path.endswith("currency")
            labels[path] = is_close(str(value), [known]) if is_text else value == known
    return labels


def of_sentences(trace):
    """By span; None unless there is one sentence for each question."""
    spans = sentences_of(trace.answer.text)
    if len(spans) != len(trace.parts):
        return None
    return {
        span: holds(trace.answer.text[slice(*span)], part["answers"])
        for span, part in zip(spans, trace.parts, strict=True)
    }


def _leaves(tree, path=""):
    if isinstance(tree, dict):
        for key, item in tree.items():
            yield from _leaves(
                item, f"{path}.{key}".removeprefix(".") if key.isidentifier() else f"{path}[{json.dumps(key)}]"
            )
    elif isinstance(tree, list):
        for index, item in enumerate(tree):
            yield from _leaves(item, f"{path}[{index}]")
    else:
        yield path, tree
