"""Prints how well `estimator="grounding"` finds what documents do not support, and how long it takes.

python -m benchmarks.grounding FOLDER [--rows all]

FOLDER holds `outside/ragtruth-qa.jsonl` and `outside/faithbench.jsonl`. Of RAGTruth's questions, sorted, every fourth
is held out. The answers to the others were studied while the check was designed, so `all` flatters it.
"""

import argparse
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.conversation.figures import paired_auroc, print_table, share
from benchmarks.conversation.sets import cached_engine, judged, read
from benchmarks.grounding.examples import labels_within
from benchmarks.grounding.timing import times
from sar_guard.offline.evaluation.metrics import auroc, has_both
from sar_guard.signals.text.sentence_spans import sentences_of

ROWS = {"held-out": slice(3, None, 4), "all": slice(None)}
THRESHOLD = 0.5
LENGTH_GROUPS = 5


def word_count(row, text):
    """The baseline: minus the number of distinct words that the documents lack."""
    given = set(re.findall(r"\w+", " ".join(row["documents"]).lower()))
    return -len(set(re.findall(r"\w+", text.lower())) - given)


def confidence(verdict):
    """What is skipped is served, and what fails is withheld."""
    return float(verdict.status == "skipped") if verdict.confidence is None else verdict.confidence


def of_answer(row, verdict):
    yield row["correct"], confidence(verdict), word_count(row, row["answer"]["text"])


def of_sentences(row, verdict):
    """All of them: one that the guard takes for no claim is served, so it counts as sure."""
    for start, end in sentences_of(text := row["answer"]["text"]):
        own = [each.confidence for each in verdict.sentences if each.start < end and start < each.end]
        ours = min(own, default=1.0 if verdict.sentences else confidence(verdict))
        yield not labels_within(row, start, end), ours, word_count(row, text[start:end])


def beside_hhem(row, verdict):
    yield row["correct"], confidence(verdict), next(value for name, value in row["detectors"].items() if "hhem" in name)


def compared(scored, cases_of, baseline):
    """Answers from the same documents are resampled together."""
    groups = defaultdict(list)
    for row, verdict in scored:
        groups[row["documents"][0]] += cases_of(row, verdict)
    ours, theirs, gain = paired_auroc([list(groups.values())], baseline)
    return f"{ours}, of {sum(map(len, groups.values()))}", f"{theirs}; gain {gain}"


def at_equal_length(scored):
    """The mean over fifths of the answers, by their length."""
    by_length = sorted(scored, key=lambda each: len(each[0]["answer"]["text"]))
    tables = np.array_split(np.array([next(of_answer(*each)) for each in by_length], dtype=float), LENGTH_GROUPS)
    tables = [table for table in tables if has_both(table[:, 0] == 1)]
    ours, theirs = (np.mean([auroc(table[:, column], table[:, 0] == 1) for table in tables]) for column in (1, 2))
    return f"{ours:.3f}", f"word counting {theirs:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", choices=ROWS, default="held-out")
    options = parser.parse_args()
    rows = read(options.folder / "outside/ragtruth-qa.jsonl")
    questions = set(sorted({row["question"] for row in rows})[ROWS[options.rows]])
    rows = [row for row in rows if row["question"] in questions]
    timed = list(times(rows))
    engine = cached_engine(estimator="grounding", threshold=THRESHOLD)
    answers, summaries = (
        [(row, judged(engine, row).verdict) for row in each]
        for each in (rows, read(options.folder / "outside/faithbench.jsonl"))
    )
    passes = [(row["correct"], confidence(verdict) >= THRESHOLD) for row, verdict in answers]
    table = [
        ("RAGTruth, AUROC by answer", *compared(answers, of_answer, "word counting")),
        ("The same, among answers of equal length", *at_equal_length(answers)),
        ("RAGTruth, AUROC by sentence", *compared(answers, of_sentences, "word counting")),
        (f"Faithful answers that pass at {THRESHOLD}", share(does for is_right, does in passes if is_right), ""),
        ("Unfaithful answers that are caught", share(not does for is_right, does in passes if not is_right), ""),
        ("FaithBench, AUROC", *compared(summaries, beside_hhem, "HHEM-2.1")),
    ]
    print_table(("Work", "`grounding`", "Beside it"), [*table, *timed])


if __name__ == "__main__":
    main()
