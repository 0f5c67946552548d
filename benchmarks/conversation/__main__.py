"""Prints how well `sar_auto` judges each kind of reply, on the rows that took no part in its design.

FOLDER has `outside/` and `traces/`. The models' scores are cached, so a run that is stopped goes on where it was.
"""

import argparse
import re
import statistics
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.conversation.figures import paired_auroc, print_table, share
from benchmarks.conversation.sets import HALVES, RECORDED, cached_engine, judged, labelled_sentences, read, rows_of
from sar_guard import SARGuard, Trace
from sar_guard.engine.plan import Skip, plan
from sar_guard.guard import engine_of
from sar_guard.models.similarity.registry import LazyModel
from sar_guard.signals.text.terms import terms_of

SUPPORT_REPLIES = Path(__file__).with_name("support_replies.jsonl")
OPEN_ENDED, TO_JUDGE = ("creative", "writing", "rewriting"), ("factual", "maths")
TIMED_ROWS = {"A skipped turn": 60, "A short answer": 60, "200 words": 5}


def confidence(verdict):
    """A reply that is skipped is served, and one that fails is not."""
    return 1.0 if verdict.status == "skipped" else verdict.confidence or 0.0


def ours_and(engine, rows, theirs):
    return [[(row["correct"], confidence(judged(engine, row).verdict), theirs(row))] for row in rows]


def by(estimator):
    guard = SARGuard(estimator=estimator)
    return lambda row: guard.score(row).confidence or 0.0


def plain_votes(folder, half):
    """On the solutions' own last lines, which the guard does not get to see."""
    rows = read(folder / "outside/gsm8k-gpt3.jsonl")[HALVES[half]]
    last = {
        row["id"]: [each["text"].rpartition("A:")[2].strip() for each in (row["answer"], *row["samples"])]
        for row in rows
    }
    return lambda row: last[row["id"]][1:].count(last[row["id"]][0])


def by_sentence(engine, row):
    theirs = [{term.key for term in terms_of(sample["text"])} for sample in row["samples"][:5]]
    found = labelled_sentences(row, judged(engine, row).verdict.sentences, lambda each: (each.start, each.end))
    for sentence, (is_right, parts) in zip(row["sentences"], found, strict=True):
        words = {
            term.key
            for term in terms_of(row["answer"]["text"][sentence["start"] : sentence["end"]])
            if not term.is_filler
        }
        shared = statistics.mean(len(words & each) / (len(words) or 1) for each in theirs)
        yield is_right, min((each.confidence for each in parts), default=1.0), shared


def rankings(engine, folder, half, tool_calls):
    def rows(name):
        return rows_of(folder, name, half)

    for name in ("triviaqa-mistral-7b", "sac3-gpt35"):
        yield name, "lexical_similarity", [ours_and(engine, rows(name), by("lexical_similarity"))]
    yield "gsm8k-gpt3, reworded", "a plain vote", [ours_and(engine, rows("gsm8k-gpt3"), plain_votes(folder, half))]
    yield (
        "wikibio-gpt3, by sentence",
        "shared words",
        [[list(by_sentence(engine, row)) for row in rows("wikibio-gpt3")]],
    )
    yield (
        "Three sets with log-probabilities",
        "sar_plus",
        [ours_and(engine, rows(name), by("sar_plus")) for name in RECORDED],
    )
    if tool_calls:
        calls = read(tool_calls)[HALVES[half]]
        yield (
            "Whole tool calls",
            "log-probability",
            [ours_and(engine, calls, lambda row: sum(row["answer"]["logprobs"]))],
        )


def ablation(engine, folder, half):
    all_relevant = LazyModel("similarity", lambda pairs: [0.0] * len(pairs), "auto", "auto")
    without = {
        "SAR's relevance weights": lambda row: judged(
            replace(engine, models=engine.models._replace(similarity=all_relevant)), row
        ),
        "The samples": lambda row: judged(engine.with_settings(samples=0), row),
        "The log-probabilities": lambda row: judged(engine, row | {"answer": {"text": row["answer"]["text"]}}),
    }
    for name, judge in without.items():
        sets = [
            ours_and(engine, rows_of(folder, each, half), lambda row, judge=judge: confidence(judge(row).verdict))
            for each in RECORDED
        ]
        yield name, paired_auroc(sets, "")[2], paired_auroc(sets[-1:], "")[2]


def skipping(engine, folder, half):
    def is_skipped(row):
        return isinstance(plan(engine.settings, Trace(**row)), Skip)

    chat = rows_of(folder, "chat-llama31-8b", half)
    yield (
        "Creative work, writing and rewriting that is skipped",
        share(is_skipped(row) for row in chat if row["category"] in OPEN_ENDED),
    )
    yield (
        "Factual and maths replies that are judged",
        share(not is_skipped(row) for row in chat if row["category"] in TO_JUDGE),
    )
    support = [row for row in read(SUPPORT_REPLIES)[HALVES[half]] if not row["garbled"] and not row["refuses"]]
    served = (judged(engine, row).verdict.status in ("skipped", "confident") for row in support if not row["claims"])
    yield "Support replies with no claim that are served", share(served)
    yield "Support replies with a claim that are judged", share(not is_skipped(row) for row in support if row["claims"])


def timings(folder, half):
    """With no cache. The first rows are used, whatever they hold."""
    guard = SARGuard(threshold=0.5, adaptive=False)
    guard.warm_up()
    chat = [row for row in read(SUPPORT_REPLIES) if not row["claims"]]
    long = [
        row
        for row in rows_of(folder, "wikibio-gpt3", half)
        if 180 <= len(re.findall(r"\S+", row["answer"]["text"])) <= 220
    ]
    skipped = [row for row in chat if isinstance(plan(engine_of(guard).settings, Trace(**row)), Skip)]
    for (name, count), rows in zip(
        TIMED_ROWS.items(), (skipped, rows_of(folder, "triviaqa-short", half), long), strict=True
    ):
        spent = []
        for row in rows[:count]:
            start = time.perf_counter()
            guard.score(row)
            spent.append(1000 * (time.perf_counter() - start))
        yield (
            name,
            len(spent),
            f"{statistics.median(spent):,.0f}",
            f"{statistics.mean(spent):,.0f}",
            f"{max(spent):,.0f}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tool-calls", type=Path, help="the traces that `benchmarks.conversation.record` made")
    parser.add_argument("--half", choices=HALVES, default="report")
    given = parser.parse_args()
    folder, half = given.folder, given.half
    print_table(["Scoring", "Rows", "Median, ms", "Mean, ms", "Longest, ms"], timings(folder, half))

    engine = cached_engine(threshold=0.5, adaptive=False)
    found = list(rankings(engine, folder, half, given.tool_calls))
    print_table(
        ["Set", "AUROC", "Baseline", "Gain"], [(name, *paired_auroc(sets, baseline)) for name, baseline, sets in found]
    )
    scale = []
    for name, _, sets in found:
        for own_name, groups in zip(RECORDED if len(sets) > 1 else [name], sets, strict=True):
            rows = [row for group in groups for row in group]
            high, low = (
                [right for right, ours, _ in rows if is_in(ours)] for is_in in (lambda c: c > 0.8, lambda c: c < 0.2)
            )
            scale.append((own_name, share(high), share(low)))
    print_table(["Set", "Right, at over 0.8", "Right, at under 0.2"], scale)
    print_table(["Replies", "Share"], skipping(engine, folder, half))
    print_table(["Evidence", "The AUROC that it adds", "On sentences alone"], ablation(engine, folder, half))


if __name__ == "__main__":
    main()
