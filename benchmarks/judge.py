"""How often a judge, and a rule, disagree with a set of reference labels.

    python benchmarks/judge.py FOLDER OUT.jsonl --rows 150 --model HuggingFaceTB/SmolLM2-1.7B-Instruct

FOLDER holds files of traces with accepted `answers` and a rule's `correct`, and `labels.jsonl` with `file`, `id` and
`correct`. Other flags go to `sar-guard label`. The judge's prompt was chosen on even rows, so only odd ones are drawn.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from scipy.stats import binomtest

from sar_guard import Trace
from sar_guard.offline.evaluation.correctness import Labeller
from sar_guard.offline.evaluation.correctness_rules import Rule


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def odd_rows(folder):
    reference = {(row["file"], row["id"]): row["correct"] for row in read(folder / "labels.jsonl")}
    for name in sorted({name for name, _ in reference}):
        for row in read(folder / f"{name}.jsonl")[1::2]:
            yield row | {"id": f"{name} {row['id']}", "reference": reference[name, row["id"]]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", default="150")
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        traces = Path(scratch, "odd.jsonl")
        traces.write_text("".join(json.dumps(row) + "\n" for row in odd_rows(arguments.folder)))
        command = ["label", traces, "-o", arguments.out, "--sample", arguments.rows, *flags]
        subprocess.run([sys.executable, "-m", "sar_guard", *command], check=True)

    rows, rouge = read(arguments.out), Labeller(Rule.ROUGE_L, 0.5, None)
    labels = {
        "the judge": [row["judge"]["correct"] for row in rows],
        "the traces' rule": [row["correct"] for row in rows],
        "Rouge-L alone": [rouge(Trace.model_validate(row)).correct for row in rows],
    }
    print("| Labels of | Differ (95% interval) | Wrong, called right | Right, called wrong | No label |")
    print("| --- | --- | --- | --- | --- |")
    for name, given in labels.items():
        missed = [label for label, row in zip(given, rows, strict=True) if label is not row["reference"]]
        low, high = binomtest(len(missed), len(rows)).proportion_ci()
        share = f"{len(missed) / len(rows):.1%} ({low:.0%} to {high:.0%})"
        print(f"| {name} | {share} | {missed.count(True)} | {missed.count(False)} | {missed.count(None)} |")


if __name__ == "__main__":
    main()
