"""Measures calibration, the watch for drift and the report on stored traces.

FOLDER holds labelled traces, among them sciq-short.jsonl and sciq-sentence.jsonl. Each file stands for the whole
traffic, and labelled sets are drawn from it with replacement, so the true error of every threshold is known.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from scipy.stats import binom

from benchmarks.speed.quality import in_float32, labels
from benchmarks.speed.scaling import peak_megabytes
from benchmarks.speed.shared import files_of, read_traces
from sar_guard import BackgroundSink, SARGuard, calibrate
from sar_guard.offline.calibration import p_correct_curve
from sar_guard.offline.calibration.learn_then_test import certified
from sar_guard.offline.calibration.outcomes import Outcomes
from sar_guard.policy.thresholds import thresholds_at
from sar_guard.telemetry.drift import DriftWatch, spread_of

ESTIMATORS = ("sar", "pe", "sar_plus")
BOUND, LABELS, RUNS = 0.3, 500, 1000


def serving(confidences: np.ndarray, correct: np.ndarray, chance: np.random.Generator) -> str:
    found = []
    for rows in chance.integers(len(correct), size=(RUNS, LABELS)):
        outcomes = Outcomes("", correct[rows], confidences[rows])
        ours = min((each.threshold for each in certified(outcomes, BOUND, 0.1)), default=2)
        thresholds = thresholds_at(confidences[rows], np.arange(1, 51) / 50)
        served, wrong = outcomes.served_and_wrong(thresholds)
        from_the_tenth = np.cumprod(binom.cdf(wrong, served, BOUND)[4:] <= 0.1).astype(bool)
        cuts = ours, thresholds[4:][from_the_tenth].min(initial=2), thresholds[wrong <= BOUND * served].min(initial=2)
        passing = [confidences >= cut for cut in cuts]
        found.append(
            [x for passes in passing for x in (passes.mean(), (~correct[passes]).sum() > BOUND * passes.sum())]
        )
    return " | ".join(f"{served:.1%} ({broken:.1%})" for served, broken in np.mean(found, axis=0).reshape(-1, 2))


def first_alarm(watch: DriftWatch, confidences: np.ndarray) -> float:
    return next((calls for calls, each in enumerate(confidences.tolist(), 1) if watch.see(each)), np.inf)


def drift(before: np.ndarray, after: np.ndarray, runs: int, chance: np.random.Generator) -> str:
    false_alarms, delays = 0, []
    for _ in range(runs):
        watch = DriftWatch(spread_of(chance.choice(before, LABELS)))
        if first_alarm(watch, chance.choice(before, 100_000)) < np.inf:
            false_alarms += 1
        else:
            delays.append(first_alarm(watch, chance.choice(after, 5000)))
    return f"{false_alarms} of {runs} | {np.median(delays):.0f} | {np.mean(np.array(delays) <= 500):.0%}"


def million_records(traces: list[dict], work: Path) -> str:
    records, start = [], datetime(2026, 1, 1, tzinfo=UTC)
    with SARGuard(estimator="sar_plus", threshold=0.3, sinks=[BackgroundSink(records.append, texts=True)]) as guard:
        for trace in traces:
            guard.score(trace)
    calibrate(traces, coverage=0.5, estimator="sar_plus").save(work / "profile.json")
    rows = [json.loads(record.line()) for record in records]
    with (log := work / "million.jsonl").open("w") as file:
        for index in range(1_000_000):
            own = {
                "id": f"{index:032x}",
                "time": (start + timedelta(seconds=index)).isoformat(),
                "tags": [f"t{index % 7}"],
            }
            print(json.dumps(rows[index % len(rows)] | own), file=file)
    (sheet := work / "sheet.csv").unlink(missing_ok=True)
    flags = ["-o", work / "report.html", "--profile", work / "profile.json", "--export", sheet]
    began, megabytes = time.perf_counter(), 0.0
    with subprocess.Popen([sys.executable, "-m", "sar_guard", "report", log, *flags]) as process:
        while process.poll() is None:
            megabytes = max(megabytes, peak_megabytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
    said = f"{log.stat().st_size / 2**20:,.0f} MB in {time.perf_counter() - began:.0f} s and {megabytes:.0f} MB"
    log.unlink()
    return "failed" if process.returncode else said


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--work", type=Path, default=Path(".cache/speed"), help="where pairs are cached")
    parser.add_argument("--drift-runs", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=(parts := ["calibration", "drift", "report"]), default=parts)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    paths = {path.stem: path for path in files_of(arguments.folder)}

    def scored(name: str, estimator: str) -> np.ndarray:
        guard = SARGuard(estimator=estimator, similarity=in_float32(arguments.work))
        return np.array([guard.score(trace).confidence for trace in read_traces(paths[name])])

    chance = np.random.default_rng(0)
    if "calibration" in arguments.only:
        print("| Traffic | Estimator | `calibrate` | One sequence from the top tenth | The cut that just fits |")
        for name, estimator in ((name, estimator) for name in paths for estimator in ESTIMATORS):
            print(f"| {name} | `{estimator}` | {serving(scored(name, estimator), labels(paths[name]), chance)} |")
        short = [name for name in paths if name.endswith("-short")]
        correct = np.concatenate([labels(paths[name]) for name in short])
        for estimator in ESTIMATORS:
            fit = p_correct_curve.fit(np.concatenate([scored(name, estimator) for name in short]), correct)
            print(f"Calibration error of {estimator} on the {len(correct)} short answers: {fit.error:.3f}")
    if "drift" in arguments.only:
        print("| Estimator | False alarms in 100,000 calls | Calls to the alarm (median) | Within 500 |")
        for estimator in ESTIMATORS:
            found = drift(
                scored("sciq-short", estimator), scored("sciq-sentence", estimator), arguments.drift_runs, chance
            )
            print(f"| `{estimator}` | {found} |", flush=True)
    if "report" in arguments.only:
        print(f"A million records: {million_records(read_traces(paths['sciq-short']), arguments.work)}")


if __name__ == "__main__":
    main()
