"""Measures speed, and quality beside each shortcut, and prints the tables for `docs/measurements.md`.

FOLDER holds labelled traces with `messages` and `token_ids`, in files named *-short.jsonl and *-sentence.jsonl.
Finished parts are kept in --work, so a run that was stopped goes on where it was. Delete that folder to start anew.
"""

import argparse
import json
from pathlib import Path

import torch

from benchmarks.speed import generation, overhead, quality, scaling, scoring, server, tables
from benchmarks.speed.shared import KINDS, files_of


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--work", type=Path, default=Path(".cache/speed"))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="for both sides")
    parser.add_argument("--base-url", help="a llama.cpp server; by default the one of `make servers` is started")
    two = {"type": int, "nargs": 2, "metavar": ("SHORT", "SENTENCES")}
    parser.add_argument("--rows", default=[40, 12], help="how many are timed", **two)
    parser.add_argument(
        "--large-rows", default=[0, 240], help="the first of each file, scored with RoBERTa-large", **two
    )
    parser.add_argument("--held-out", type=Path, nargs="+", default=[], help="more traces to try early stopping on")
    parser.add_argument("--only", nargs="+", metavar="PART", help="measure these parts again, and no others")
    arguments = parser.parse_args()
    folder, work = arguments.folder, arguments.work
    if missing := [pattern for kind, pattern in KINDS.items() if not files_of(folder, kind)]:
        parser.error(f"{folder} has no file {missing[0]}")
    rows, large_rows = (dict(zip(KINDS, given, strict=True)) for given in (arguments.rows, arguments.large_rows))
    stopped = {"fitted": files_of(folder)} | ({"held-out": arguments.held_out} if arguments.held_out else {})

    parts = {
        "overhead": overhead.measure,
        "scoring": lambda: scoring.measure(folder, work, rows),
        "generation": lambda: generation.measure(folder, {kind: (count + 1) // 2 for kind, count in rows.items()}),
        "server": lambda: server.measure(folder, work, rows, arguments.base_url),
        "scaling": lambda: scaling.measure(folder, work),
        "shortcuts": lambda: quality.of_shortcuts(folder, work),
        "stopping": lambda: {
            f"`{estimator}`, {name}": quality.of_early_stopping(paths, work, estimator)
            for estimator in ("sar", "sar_plus")
            for name, paths in stopped.items()
        },
        "large": lambda: quality.against_the_papers_model(folder, work, large_rows),
    }
    if unknown := set(arguments.only or ()) - parts.keys():
        parser.error(f"no part is called {unknown.pop()}; the parts are {', '.join(parts)}")
    torch.set_num_threads(arguments.threads)
    work.mkdir(parents=True, exist_ok=True)
    for part, settings in {"shortcuts": ("float32", "default", "sar_plus"), "large": ("roberta-large",)}.items():
        for setting in settings if part in (arguments.only or ()) else ():
            for rows_so_far in work.glob(f"{setting}-*.jsonl"):
                rows_so_far.unlink()
    found = {}
    for name, measure in parts.items():
        kept = work / f"{name}.json"
        if name in arguments.only if arguments.only else not kept.exists():
            kept.write_text(json.dumps(measure()))
        if kept.exists():
            found[name] = json.loads(kept.read_text())
    print(tables.render(found))


if __name__ == "__main__":
    main()
