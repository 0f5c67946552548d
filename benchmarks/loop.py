"""Measures calibration, the watch for drift and the report on stored traces.

FOLDER holds labelled traces, among them sciq-short.jsonl, sciq-sentence.jsonl and triviaqa-short.jsonl. Each file
stands for the whole traffic, and labelled sets are drawn from it with replacement, so the true error
of every threshold is known.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from scipy.stats import binom

from benchmarks.speed.quality import in_float32, labels
from benchmarks.speed.scaling import peak_megabytes
from benchmarks.speed.shared import files_of, read_traces, resumed
from sar_guard import BackgroundSink, Profile, SARGuard
from sar_guard.offline.calibration import p_correct_curve
from sar_guard.offline.calibration.learn_then_test import certified
from sar_guard.offline.calibration.outcomes import Outcomes
from sar_guard.policy.spread import length_of
from sar_guard.policy.thresholds import thresholds_at
from sar_guard.telemetry.drift import spread_of
from tests.support.drift_simulation import Traffic, first_alarms

ESTIMATORS = ("sar", "pe", "sar_plus")
BOUND, LABELS, RUNS = 0.3, 500, 1000
PATIENCE = 3000
"""For how many calls after a change an alarm is waited for."""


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


def alarms(before: Traffic, after: Traffic, calm: int, runs: int, profile: int = LABELS) -> np.ndarray:
    """In calls after the change, which comes after `calm` calls. A false alarm is at 0 or below."""
    chance = np.random.default_rng(0)
    draws = (
        (before.draw(profile, chance).watch(), before.draw(calm, chance).then(after.draw(PATIENCE, chance)))
        for _ in range(runs)
    )
    return first_alarms(draws) - calm


def median_delay(found: np.ndarray) -> str:
    median = np.median(found[found > 0])
    return f"{median:,.0f}" if np.isfinite(median) else f"over {PATIENCE:,}"


def views(*traffics: Traffic) -> dict[str, list[Traffic]]:
    no_lengths = [each._replace(lengths=each.lengths * np.nan) for each in traffics]
    no_kinds = [each._replace(kinds=np.full(len(each.kinds), "")) for each in no_lengths]
    return {"all": list(traffics), "no lengths": no_lengths, "confidences alone": no_kinds}


def mixed(most: Traffic, rest: Traffic, share: float) -> Traffic:
    """Every row of each, as often as makes `rest` that share."""
    parts = ((most, round(1e5 * (1 - share))), (rest, round(1e5 * share)))
    return Traffic.then(*(each.rows(np.arange(count) % len(each.kinds)) for each, count in parts))


def drift(traffic: Callable[[str, str], Traffic], short_is_right: np.ndarray, runs: int) -> None:
    short, sentences = traffic("sciq-short", "sar_auto"), traffic("sciq-sentence", "sar_auto")
    print("| Estimator | Watched | False alarms in 100,000 calls | Calls to the alarm (median) | Within 250 |")
    others = ("sar_plus", "pe")
    rows = [("sar_auto", *view) for view in views(short, sentences).items()]
    rows += [(name, "all", [traffic("sciq-short", name), traffic("sciq-sentence", name)]) for name in others]
    for estimator, watched, (before, after) in rows:
        found = alarms(before, after, 100_000, runs)
        said = f"{(found <= 0).sum()} of {runs} | {median_delay(found)} | {np.mean(found[found > 0] <= 250):.0%}"
        print(f"| `{estimator}` | {watched} | {said} |", flush=True)

    # Nearly all the traces are facts, so other kinds are made by giving some of them another name.
    prose, code = (
        each._replace(kinds=np.full(len(each.kinds), name)) for each, name in ((sentences, "prose"), (short, "code"))
    )
    two_kinds = mixed(prose, short, 0.2)
    shifts = {
        "Short answers become sentences": (short, sentences, LABELS),
        "The same, with a profile of 5,000": (short, sentences, 5000),
        "SciQ becomes TriviaQA": (short, traffic("triviaqa-short", "sar_auto"), LABELS),
        "A fifth of the answers become sentences": (short, mixed(short, sentences, 0.2), LABELS),
        "One kind, a fifth of all, is always wrong": (
            two_kinds,
            mixed(prose, short.rows(~short_is_right), 0.2),
            LABELS,
        ),
        "A tenth are of a new kind": (short, mixed(short, code, 0.1), LABELS),
    }
    print("| Change, at once / after 5,000 calls |", " | ".join(views()), "|")
    for name, (*traffics, profile) in shifts.items():
        cells = (
            " / ".join(median_delay(alarms(before, after, calm, runs, profile)) for calm in (0, 5000))
            for before, after in views(*traffics).values()
        )
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    for profile in (LABELS, 5000):
        count = np.isfinite(alarms(two_kinds, two_kinds, 10_000 - PATIENCE, RUNS, profile)).sum()
        print(f"False alarms in 10,000 calls of two kinds, with a profile of {profile:,}: {count} of {RUNS:,}")


def million_records(traces: list[dict], work: Path) -> str:
    records, start = [], datetime(2026, 1, 1, tzinfo=UTC)
    with SARGuard(
        similarity=in_float32(work), threshold=0.3, sinks=[BackgroundSink(records.append, texts=True)]
    ) as guard:
        for trace in traces:
            guard.score(trace)
    rows = [json.loads(record.line()) for record in records]
    confidences, kinds, lengths = zip(*((e.confidence, e.kind, length_of(e.sentences)) for e in records), strict=True)
    spread = spread_of(np.array(confidences), kinds, lengths)
    Profile(threshold=0.3, estimator="sar_auto", conditions={}, p_correct=None, spread=spread).save(
        work / "profile.json"
    )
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
    began, megabytes = os.times().children_user, 0.0
    with subprocess.Popen([sys.executable, "-m", "sar_guard", "report", log, *flags]) as process:
        while process.poll() is None:
            megabytes = max(megabytes, peak_megabytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
    seconds = os.times().children_user - began
    said = f"{log.stat().st_size / 2**20:,.0f} MB in {seconds:.0f} s of a core and {megabytes:.0f} MB"
    log.unlink()
    return "failed" if process.returncode else said


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--work", type=Path, default=Path(".cache/speed"), help="where scores are cached")
    parser.add_argument("--drift-runs", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=(parts := ["calibration", "drift", "report"]), default=parts)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    paths = {path.stem: path for path in files_of(arguments.folder)}

    def scored(name: str, estimator: str) -> np.ndarray:
        guard = SARGuard(estimator=estimator, similarity=in_float32(arguments.work))
        return np.array([guard.score(trace).confidence for trace in read_traces(paths[name])])

    def traffic(name: str, estimator: str) -> Traffic:
        guard = SARGuard(estimator=estimator, similarity=in_float32(arguments.work))

        def watched(trace: dict) -> list:
            verdict = guard.score(trace)
            return [verdict.confidence, verdict.kind, length_of(verdict.sentences)]

        rows = resumed(arguments.work / f"drift-{estimator}-{name}.jsonl", read_traces(paths[name]), watched)
        confidences, kinds, lengths = zip(*(row for row in rows if row[0] is not None), strict=True)
        return Traffic(np.array(confidences), np.array([kind or "" for kind in kinds]), np.array(lengths, float))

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
        drift(traffic, labels(paths["sciq-short"]), arguments.drift_runs)
    if "report" in arguments.only:
        print(f"A million records: {million_records(read_traces(paths['sciq-short']), arguments.work)}")


if __name__ == "__main__":
    main()
