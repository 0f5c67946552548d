"""Prints what the further evidence adds to the answer's log-probability, and what it costs.

python -m benchmarks.evidence FOLDER WORK [--base-url URL ...]

`benchmarks/evidence/record.sh` fills WORK. A fresh trace is labelled by its `correct`, or else by its accepted answers.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.conversation.figures import paired_auroc, print_table, share
from benchmarks.conversation.sets import RECORDED, cached_engine, judged, read
from benchmarks.evidence.sets import enriched, has_second, without_second
from benchmarks.evidence.timing import timed
from sar_guard.core.evidence import SECOND_OPINION, SELF_CHECK, TOKEN_ALTERNATIVES
from sar_guard.offline.calibration.labelled_rows import read_answers
from sar_guard.offline.calibration.learning import learn
from sar_guard.offline.calibration.replay import examples_in
from sar_guard.offline.evaluation.purchases import purchase_of
from sar_guard.scoring.weights import BUILT_IN

OWN = frozenset({TOKEN_ALTERNATIVES, SELF_CHECK})
ABLATION = {
    "Samples alone, as with no further evidence": {"evidence": frozenset()},
    "Without the alternatives": {"evidence": OWN - {TOKEN_ALTERNATIVES}},
    "Without the self-check": {"evidence": OWN - {SELF_CHECK}},
    "Without the samples": {"evidence": OWN, "samples": 0},
    "Without the samples and the self-check": {"evidence": OWN - {SELF_CHECK}, "samples": 0},
}
THRESHOLDS = (0.3, 0.5, 0.7)
LABELS = 300
PASSING = 0.9


def confidence_under(engine):
    return lambda row: purchase_of(judged(engine, row)).confidence


def logprob(row):
    return sum(row["answer"]["logprobs"])


def compared(sets, ours, theirs, name):
    groups = [[[(row["correct"], ours(row), theirs(row))] for row in rows] for rows in sets]
    return sum(map(len, sets)), *paired_auroc(groups, name)


def learned(engine, design):
    """As `calibrate --learn` would from so many labels: it fits on half of them."""
    rows = [row for rows in design for row in rows]
    chosen = np.random.default_rng(0).permutation(len(rows))[: LABELS // 2]
    staged = engine.with_settings(keeps_stages=True)
    found = learn(examples_in(read_answers([rows[at] for at in chosen]), staged, iter))
    kept = "the built-in weights" if not found.weights else "with a probe" if found.weights.probe else "with no probe"
    return f"Learned from {LABELS} labels: {kept}", engine.with_settings(weights=found.weights or BUILT_IN)


def caught_among_unanimous(sets, score):
    """Each set has its own threshold, at which so many of its right, unanimous answers pass."""
    caught = []
    for rows in sets:
        same = [
            row
            for row in rows
            if len({each["text"].strip().casefold() for each in [row["answer"], *row["samples"][:5]]}) == 1
        ]
        right, wrong = ([score(row) for row in same if row["correct"] == wanted] for wanted in (True, False))
        caught += [each < np.quantile(right, 1 - PASSING, method="lower") for each in wrong if right]
    return share(caught)


def costs(engine, name, rows):
    written = sum(len(row["answer"]["tokens"]) for row in rows)
    for threshold in THRESHOLDS:
        guard = engine.with_settings(policy=engine.settings.policy.with_threshold(threshold))
        found, whole = ([judged(each, row) for row in rows] for each in (guard, guard.with_settings(stops_for=())))
        spent, most = (sum(purchase_of(each).tokens for each in side) / written for side in (found, whole))
        same = share(ours.verdict.action == theirs.verdict.action for ours, theirs in zip(found, whole, strict=True))
        free = np.mean([not purchase_of(each).tokens for each in found])
        asked = np.mean([SECOND_OPINION in each.verdict.evidence for each in found])
        yield name, threshold, f"{spent:.2f}", f"{most:.2f}", same, f"{free:.0%}", f"{asked:.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--half", choices=["report", "design"], default="report")
    parser.add_argument("--base-url", action="append", default=[], help="a server to time calls on")
    parser.add_argument("--timed-rows", type=int, default=24)
    given, engine = parser.parse_args(), cached_engine()
    whole = [enriched(given.folder, given.work, name, given.half) for name in RECORDED]
    stored, with_second = (
        [list(map(without_second, rows)) for rows in whole],
        [list(filter(has_second, rows)) for rows in whole],
    )
    design = [list(map(without_second, enriched(given.folder, given.work, name, "design"))) for name in RECORDED]
    fresh = [
        [row.answer.model_dump() | {"correct": row.labels.correct} for row in read_answers(read(path))]
        for path in sorted(given.work.glob("fresh-*.jsonl"))
    ]
    ours, (title, taught) = confidence_under(engine), learned(engine, design)
    groups = {
        name: sets for name, sets in {"Stored": stored, "Fresh": fresh, "Second": with_second}.items() if any(sets)
    }

    rows = [(name, *compared(list(filter(None, sets)), ours, logprob, "log p")) for name, sets in groups.items()]
    rows.append((title, *compared(stored, confidence_under(taught), logprob, "log p")))
    print_table(["Traces", "Rows", "AUROC", "Baseline", "Gain"], rows)

    rows = [
        (name, title, *compared(groups[name], ours, confidence_under(engine.with_settings(**less)), ""))
        for name in groups.keys() - {"Second"}
        for title, less in ABLATION.items()
    ]
    if sets := list(filter(None, with_second)):
        rows.append(("Second", "Without it", *compared(sets, ours, lambda row: ours(without_second(row)), "")))
    rows.append(("Stored", "Without learning", *compared(stored, confidence_under(taught), ours, "")))
    print_table(["Traces", "Ablation", "Rows", "With all", "With less", "Loss"], sorted(rows, key=lambda row: row[0]))

    rows = [(name, *(caught_among_unanimous(sets, each) for each in (ours, logprob))) for name, sets in groups.items()]
    print_table(["Traces", "Wrong, unanimous answers that are caught", "By log p alone"], rows)

    flat = {name: [row for rows in sets for row in rows] for name, sets in groups.items()}
    print_table(
        [
            "Traces",
            "Threshold",
            "Tokens, times the answer's",
            "With all",
            "Same action",
            "No request",
            "Second opinion",
        ],
        [each for name, rows in flat.items() for each in costs(engine, name, rows)],
    )
    print_table(
        ["Traces", "Right, among those over 0.8", "Right, among those under 0.2"],
        [
            (name, *(share(row["correct"] for row in rows if side * (ours(row) - 0.5) > 0.3) for side in (1, -1)))
            for name, rows in flat.items()
        ],
    )
    if given.base_url:
        questions = flat["Stored"][:: len(flat["Stored"]) // given.timed_rows][: given.timed_rows + 1]
        headings = ["Server", "Calls", "Guarded over unguarded", "Median", "Samples", "Evidence"]
        print_table(headings, [timed(url, questions) for url in given.base_url])


if __name__ == "__main__":
    main()
