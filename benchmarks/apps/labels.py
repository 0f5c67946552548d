"""Whether a part of an answer is right, by rule."""

import json

from sar_guard import Generation, Trace
from sar_guard.offline.evaluation.correctness import Labeller
from sar_guard.offline.evaluation.correctness_rules import Rule


def holds(text, answers):
    trace = Trace(question="", answer=Generation(text=text), samples=[], answers=answers)
    return Labeller(Rule.CONTAINS, 0.5, None)(trace).correct


def is_close(text, answers):
    trace = Trace(question="", answer=Generation(text=text), samples=[], answers=answers)
    return Labeller(Rule.ROUGE_L, 0.5, None)(trace).correct


def of_fields(trace):
    """By path."""
    truth = dict(_leaves(trace.truth))
    return {
        path: is_close(str(value), [known]) if isinstance(known := truth.get(path), str) else value == known
        for path, value in _leaves(json.loads(trace.answer.text))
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
