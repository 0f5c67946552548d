"""The labelled sets, each in two halves: the even rows for design and fitting, and the odd ones for the report."""

import json
from importlib.resources import files
from pathlib import Path

from benchmarks.conversation.rewording import reworded
from sar_guard import SARGuard
from sar_guard.cli.shared import user_cache
from sar_guard.core.waiting import run
from sar_guard.guard import engine_of
from sar_guard.offline.pair_cache import Meter, PairStore, with_cached_models

RECORDED = ("sciq-short", "triviaqa-short", "sciq-sentence")
HALVES = {"design": slice(0, None, 2), "report": slice(1, None, 2), "all": slice(None)}


def read(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def rows_of(folder, name, half):
    """`folder` has `outside/` and `traces/`."""
    if name in RECORDED:
        labels = {(row["file"], row["id"]): row["correct"] for row in read(folder / "traces/labels.jsonl")}
        rows = [row | {"correct": labels[name, row["id"]]} for row in read(folder / f"traces/{name}.jsonl")]
    else:
        rows = read(folder / f"outside/{name}.jsonl")
    if name == "gsm8k-gpt3":
        for row in rows:
            for number, each in enumerate([row["answer"], *row["samples"]]):
                each["text"] = reworded(each["text"], f"{row['id']} {number}")
    return rows[HALVES[half]]


def cached_engine(**settings):
    """Its models' scores are kept on disk, so a run that is stopped goes on where it was."""
    return with_cached_models(engine_of(SARGuard(**settings)), PairStore(user_cache()), Meter())


def write_weights(weights):
    print(text := weights.model_dump_json(indent=2))
    Path(str(files("sar_guard.scoring") / "blend.json")).write_text(text + "\n")


def judged(engine, row):
    return run(engine.judge_trace(row))


def labelled_sentences(row, parts, span_of):
    """For each sentence that people labelled, whether it is accurate, and the parts that overlap it."""
    for sentence in row["sentences"]:
        own = [part for part in parts if span_of(part)[0] < sentence["end"] and sentence["start"] < span_of(part)[1]]
        yield sentence["label"] == "accurate", own
