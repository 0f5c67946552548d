"""Scores the same traces on ONNX Runtime and with the torch code that it replaced, and compares time and verdicts.

    python -m benchmarks.runtimes TRACES.jsonl... [--rows 100] [--estimator sar] [--threads 1]

The sides take turns row by row, so that a busy machine slows both. It needs the `local` extra, and a clone's history.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAST_ON_TORCH = "f61917e"
REGISTRY = "sar_guard/models/similarity/registry.py"  # What the engine sees of the models.
THRESHOLDS = [tenths / 10 for tenths in range(1, 10)]


def work(estimator: str) -> None:
    """Answers each trace on standard input with its verdict and its cost."""
    from sar_guard import SARGuard

    guard = SARGuard(estimator=estimator, device="cpu", threshold=0.5, adaptive=False, timeout=600)
    guard.warm_up()
    print(json.dumps({"cpu": time.process_time()}), flush=True)
    for line in sys.stdin:
        cpu, clock = time.process_time(), time.perf_counter()
        verdict = guard.score(json.loads(line))
        cost = {"cpu": time.process_time() - cpu, "clock": time.perf_counter() - clock}
        print(json.dumps({"status": verdict.status, "confidence": verdict.confidence, **cost}), flush=True)


def with_torch_models(folder: Path) -> Path:
    """Today's package with the old `models/`, so that nothing else differs."""
    shutil.copytree(ROOT / "sar_guard", folder / "sar_guard")
    shutil.rmtree(folder / "sar_guard/models")
    archive = subprocess.check_output(["git", "archive", LAST_ON_TORCH, "sar_guard/models"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    shutil.copy(ROOT / REGISTRY, folder / REGISTRY)
    return folder


def ask(worker: subprocess.Popen, line: str) -> dict:
    print(line, file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def table_row(name: str, results: list[tuple[dict, dict]]) -> str:
    scored = [(a["confidence"], b["confidence"]) for a, b in results if None not in (a["confidence"], b["confidence"])]
    flipped = sum(any((a < threshold) != (b < threshold) for threshold in THRESHOLDS) for a, b in scored)
    times = []
    for kind in ("cpu", "clock"):
        ours, torch = (sum(result[side][kind] for result in results) / len(results) for side in (0, 1))
        times.append(f"{ours:.3f} s, {torch:.3f} s ({torch / ours:.2f}x)")
    most = max((abs(a - b) for a, b in scored), default=float("nan"))
    differing = flipped + sum(
        a["status"] != b["status"] for a, b in results if None in (a["confidence"], b["confidence"])
    )
    return f"| {name} | {len(scored)} of {len(results)} | {' | '.join(times)} | {most:.1e} | {differing} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", type=Path, nargs="*", help="files of traces")
    parser.add_argument("--rows", type=int, default=100, help="of each file, at even steps")
    parser.add_argument("--estimator", default="sar_auto")
    parser.add_argument("--threads", type=int, default=1, help="for both sides")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        return work(arguments.estimator)
    if not arguments.traces:
        parser.error("name a file of traces")

    # A thread that spins while it waits would count as work.
    env = os.environ | {"OMP_NUM_THREADS": str(arguments.threads), "OMP_WAIT_POLICY": "PASSIVE"}
    command = [sys.executable, "-P", __file__, "--worker", "--estimator", arguments.estimator]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        trees = ROOT, with_torch_models(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        workers = [
            stack.enter_context(subprocess.Popen(command, env=env | {"PYTHONPATH": str(tree)}, **pipes))
            for tree in trees
        ]
        starts = [f"{json.loads(worker.stdout.readline())['cpu']:.1f} s" for worker in workers]
        print(f"ONNX Runtime first, then torch. CPU time to start and load the models: {', '.join(starts)}.\n")
        print("| Traces | Scored | CPU time a row | Clock | Largest difference in confidence | Verdicts that differ |")
        print("| --- | --- | --- | --- | --- | --- |")
        for path in arguments.traces:
            lines = path.read_bytes().splitlines()
            chosen = lines[:: max(1, len(lines) // arguments.rows)][: arguments.rows]
            results = [tuple(ask(worker, line.decode()) for worker in workers) for line in chosen]
            print(table_row(path.stem, results), flush=True)
    return None


if __name__ == "__main__":
    main()
