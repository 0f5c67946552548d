"""Prints figures for docs/measurements.md, from what `record` wrote.

python -m benchmarks.apps.measure TRACES_FOLDER [TABLE ...]
"""

import argparse
import json
from pathlib import Path

import numpy as np
from langchain_core.messages import convert_to_messages

from benchmarks.apps import labels
from sar_guard import SARGuard, Trace, questions
from sar_guard.core.json_text import is_json
from sar_guard.offline.evaluation.metrics import auroc, interval, resampled_aurocs
from sar_guard.policy.distinct_answers import with_consensus

BASELINE = "answer's log-probability"


def read(folder, name):
    return [Trace(**json.loads(line)) for line in (folder / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]


def show(title, rows):
    """A row is its call's number, its label and its scores. The formulas were chosen on the even calls."""
    calls, correct = np.array([row[0] for row in rows]), np.array([row[1] for row in rows])
    scores = {name: np.array([row[2][name] for row in rows]) for name in rows[0][2]}
    resampled, odd = resampled_aurocs(scores, correct, seed=0), calls % 2 == 1
    print(f"\n{title}: {len(rows)} rows of {len(set(calls))} calls, {correct.mean():.0%} right")
    for name, values in scores.items():
        spread, gain = interval(resampled[name]), interval(resampled[name] - resampled[BASELINE])
        print(
            f"| {name} | {auroc(values, correct):.3f} ({spread[0]:.2f} to {spread[1]:.2f})"
            f" | odd calls {auroc(values[odd], correct[odd]):.3f} | gain {gain[0]:+.2f} to {gain[1]:+.2f} |"
        )
    for name in [name for name in scores if name != BASELINE and 0 <= scores[name].min() <= scores[name].max() <= 1]:
        passing = {level: correct[scores[name] >= level] for level in (0.1, 0.2, 0.3, 0.5, 0.7, 0.9)}
        said = (
            f"{level}: {len(kept) / len(rows):.0%} pass, {kept.mean():.0%} right"
            for level, kept in passing.items()
            if len(kept)
        )
        print(f"  {name} from {'; '.join(said)}")


def plain(trace):
    return {BASELINE: sum(trace.answer.logprobs)}


def fields(folder):
    guard, rows = SARGuard(), []
    for number, trace in enumerate(read(folder, "passages")):
        if is_json(trace.answer.text):
            found = guard.score(trace).fields
            labelled = labels.of_fields(trace).items()
            rows += [(number, right, {"field": found.get(path, 0.0)} | plain(trace)) for path, right in labelled]
    show("passages, each value", rows)


def last_user_turn(messages):
    return next(message.text for message in reversed(messages) if message.type == "human")


def question_rules(folder):
    guard = SARGuard(estimator="sar_plus")
    retrieved = [trace for trace in read(folder, "rag") if trace.passage == "right"]
    sets = {
        f"question {place}": [each for each in retrieved if each.template == place] for place in ("after", "before")
    }
    for title, traces in (sets | {"follow-ups": read(folder, "follow-ups")}).items():
        rules = (last_user_turn, questions.with_history if title == "follow-ups" else questions.in_template)
        rows = []
        for number, trace in enumerate(traces):
            asked = {rule.__name__: rule(convert_to_messages(trace.messages)) for rule in rules}
            scores = {
                rule: guard.score(trace.model_copy(update={"question": question})).confidence or 0
                for rule, question in asked.items()
            }
            rows.append((number, labels.holds(trace.answer.text, trace.answers), scores | plain(trace)))
        show(title, rows)


def consensus(folder):
    """For any files of short answers. Where the draft is greedy, the first sample also stands in as a sampled draft."""
    traces = [
        trace for path in sorted(folder.glob("*.jsonl")) if path.stem != "expected" for trace in read(folder, path.stem)
    ]
    greedy = [trace for trace in traces if trace.answers]
    sampled = [each.model_copy(update={"answer": each.samples[0], "samples": each.samples[1:]}) for each in greedy]
    for title, drafts in (("greedy", greedy), ("sampled", sampled)):
        swaps = [(trace, swapped) for trace in drafts if (swapped := with_consensus(trace))]
        changes = [
            labels.holds(new.answer.text, old.answers) - labels.holds(old.answer.text, old.answers)
            for old, new in swaps
        ]
        print(
            f"{title}: of {len(drafts)}, {len(swaps)} replaced, {changes.count(1)} mended, {changes.count(-1)} broken"
        )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (fields, question_rules, consensus)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("tables", nargs="*", help=", ".join(tables))
    given = parser.parse_args()
    for name in given.tables or tables:
        tables[name](given.traces)
